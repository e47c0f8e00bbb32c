"""Rank correlation, its confidence interval, and a paired test between two models."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from gensim_mmfuse.utils.types import Array, FloatArray

_RESAMPLE_COUNT = 1000
_VALUES_PER_BATCH = 1 << 18


def compute_paired_cosines(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the cosine of each row of `a` with the same row of `b`; 0 for a zero vector, as in gensim."""
    norm_products = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return np.einsum("ij,ij->i", a, b) / np.where(norm_products == 0, 1, norm_products)


def compute_spearman(a: Array, b: Array) -> float | None:
    """Return Spearman's correlation, or None if either sample is constant."""
    if len(a) < 2 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    return float(stats.spearmanr(a, b).statistic)


def _compute_centered_ranks(codes: Array) -> FloatArray:
    """Rank each row of `codes`, whose values are integers below the row length, by counting instead of sorting."""
    size = codes.shape[-1]
    indices = codes.astype(np.intp).reshape(-1, size) + np.arange(0, codes.size, size)[:, None]
    counts = np.bincount(indices.ravel(), minlength=codes.size).reshape(-1, size)
    return (counts.cumsum(axis=1) - counts / 2 - size / 2).ravel()[indices]


def _correlate_codes(a: Array, b: Array, axis: int) -> FloatArray:
    """Return each resample's Spearman correlation, or 0 if it is constant. SciPy always passes `axis=-1`."""
    return compute_paired_cosines(_compute_centered_ranks(a), _compute_centered_ranks(b)).reshape(a.shape[:-1])


def compute_spearman_interval(a: Array, b: Array) -> list[float] | None:
    """Return the 95% percentile bootstrap interval of `compute_spearman(a, b)`, resampling the pairs."""
    if compute_spearman(a, b) is None:
        return None
    result = stats.bootstrap(
        [np.unique(values, return_inverse=True)[1] for values in (a, b)],
        _correlate_codes,
        paired=True,
        vectorized=True,
        n_resamples=_RESAMPLE_COUNT,
        batch=_VALUES_PER_BATCH // len(a) + 1,
        method="percentile",
        rng=0,
    )
    return list(map(float, result.confidence_interval))


def compute_wilcoxon_p_value(a: Sequence[float | None], b: Sequence[float | None]) -> float | None:
    """Return the two-sided p-value of the signed-rank test on the paired scores that are both defined."""
    differences = [x - y for x, y in zip(a, b, strict=True) if x is not None and y is not None]
    if not differences:
        return None
    return float(stats.wilcoxon(differences).pvalue) if any(differences) else 1.0
