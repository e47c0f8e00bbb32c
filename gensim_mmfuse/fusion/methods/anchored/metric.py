"""Closed-form metric learning: a linear map that whitens a space and stretches what related words share."""

import dataclasses

import numpy as np

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace, to_device_of, to_numpy
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, Float64Array, FloatArray, IntArray

_MIN_RELATIVE_VARIANCE = 1e-6
_DEGREE_POWER = 0.25  # a pair's weight falls with the number of pairs that its words are in
_MIN_CORRELATION = 0.02
_PAIRS_PER_BLOCK = 16_384


@dataclasses.dataclass(frozen=True)
class MetricConfig:
    """The hyperparameters of `fit_metric`."""

    whitening_power: float  # each principal axis is divided by its variance to this power; 0.5 whitens fully
    correlation_power: float  # each canonical axis is multiplied by its pair correlation to this power
    token_fraction: float  # of the covariance that is weighted by word frequency; the rest weights words equally
    max_axes: int  # principal axes that are considered
    dim: int


def _compute_covariance(rows: NDArrayOrTensor, weights: FloatArray) -> Float64Array:
    """Return the covariance of `rows` under `weights`, which sum to 1."""
    column = to_device_of(rows, weights[:, None])
    scaled = (rows - (column * rows).sum(axis=0)) * column**0.5
    return to_numpy(scaled.T @ scaled).astype(np.float64)


def _compute_whitening_axes(covariance: Float64Array, row_count: int, max_axes: int) -> tuple[Array, Array]:
    """Return the leading variances and axes. The variances are regularized for few rows per dimension."""
    variances, axes = np.linalg.eigh(covariance)
    selected = np.flatnonzero(variances > max(_MIN_RELATIVE_VARIANCE * variances[-1], 1e-12))[::-1][:max_axes]
    if not len(selected):
        raise ValueError(f"cannot fuse {row_count} vectors that all have the same direction")
    return variances[selected] + variances.sum() / row_count, axes[:, selected]


def _compute_pair_correlations(rows: NDArrayOrTensor, pairs: IntArray) -> tuple[Array, Array]:
    """Return the canonical correlations between paired whitened `rows`, and their orthonormal axes.

    The correlations are raised by their sampling error, so with few pairs they are nearly equal.
    """
    dim = rows.shape[1]
    if not len(pairs):
        return np.ones(dim), np.eye(dim)
    degrees = np.bincount(pairs.ravel(), minlength=len(rows))
    pair_weights = degrees[pairs].prod(axis=1) ** -_DEGREE_POWER
    pair_weights /= pair_weights.sum()
    word_weights = np.bincount(pairs.ravel(), np.repeat(pair_weights / 2, 2), len(rows))
    centered = rows - to_device_of(rows, word_weights) @ rows
    cross = np.zeros((dim, dim))
    for start in range(0, len(pairs), _PAIRS_PER_BLOCK):
        block = slice(start, start + _PAIRS_PER_BLOCK)
        left = centered[pairs[block, 0]] * to_device_of(rows, pair_weights[block, None])
        cross += to_numpy(left.T @ centered[pairs[block, 1]])
    paired_rows = np.flatnonzero(degrees)
    variances, axes = np.linalg.eigh(_compute_covariance(rows[paired_rows], word_weights[paired_rows]))
    inverse_root = (axes / np.sqrt(variances + dim / len(paired_rows))) @ axes.T
    correlations, axes = np.linalg.eigh(inverse_root @ (cross + cross.T) @ inverse_root / 2)
    return correlations.clip(0) + _MIN_CORRELATION + dim / len(paired_rows), axes


def fit_metric(rows: NDArrayOrTensor, frequencies: FloatArray, pairs: IntArray, config: MetricConfig) -> Layer:
    """Fit a linear map under which the cosine of two rows predicts whether their words are related.

    Parameters
    ----------
    rows : ndarray or tensor of shape (row_count, input_dim)
        Normalized vectors.
    frequencies : ndarray of shape (row_count,)
        Each word's frequency; 0 if unknown.
    pairs : ndarray of shape (pair_count, 2)
        Indices into `rows` of related words. May be empty.
    config : MetricConfig
        The hyperparameters.

    Returns
    -------
    Layer
        Centers and maps a row to at most `config.dim` columns.
    """
    uniform = np.full(len(rows), 1 / len(rows))
    # Words without a frequency keep their uniform weight, so a few known words cannot dominate.
    token_fraction = config.token_fraction * np.mean(frequencies > 0)
    weights = (1 - token_fraction) * uniform + token_fraction * frequencies / max(float(frequencies.sum()), 1e-30)
    variances, axes = _compute_whitening_axes(_compute_covariance(rows, weights), len(rows), config.max_axes)
    whitened = rows @ to_device_of(rows, axes / np.sqrt(variances))
    correlations, canonical_axes = _compute_pair_correlations(whitened, pairs)
    weight = (axes / variances**config.whitening_power) @ (canonical_axes * correlations**config.correlation_power)
    _, output_axes = np.linalg.eigh(weight.T @ _compute_covariance(rows, uniform) @ weight)
    weight = (weight @ output_axes[:, ::-1][:, : config.dim]).astype(np.float32)
    return Layer(weight, -to_numpy(get_namespace(rows).mean(rows, axis=0)) @ weight)
