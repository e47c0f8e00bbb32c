"""Exact search in NumPy alone, for queries that come before an index pays. It returns the index's results."""

import math

import numpy as np

from gensim_mmfuse.threads import parallel_for_blas
from gensim_mmfuse.utils.types import Array, Float64Array, FloatArray
from mmfuse_kernels.search.candidates import SearchFilter
from mmfuse_kernels.search.heap import TopKHeap

_VALUES_PER_TASK = 1 << 18  # they stay in the cache between the dot products and the norms
_SCORES_PER_BATCH = 1 << 24


def normalize_precisely(vectors: Array) -> Float64Array:
    """Normalize along the last axis in float64, at any magnitude. A zero or non-finite vector becomes NaN."""
    with np.errstate(all="ignore"):
        scaled = np.array(vectors, np.float64)
        scaled /= np.abs(scaled).max(axis=-1, keepdims=True, initial=0)
        scaled /= np.sqrt(np.vecdot(scaled, scaled))[..., None]
    return scaled


def _estimate_cosines(matrix: Array, units: Float64Array) -> FloatArray:
    """Compute all cosines with float32 error. NaN becomes minus infinity."""
    cosines = np.empty((len(units), len(matrix)), np.float32)
    queries = units.astype(np.float32)

    def score_rows(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):
            block = matrix[start:stop].astype(np.float32, copy=False)
            squared_norms = np.vecdot(block, block)
            scores = queries @ block.T / np.sqrt(squared_norms)
            if (is_extreme := ~((squared_norms > 1e-30) & (squared_norms < 1e30))).any():
                scores[:, is_extreme] = units @ normalize_precisely(matrix[start:stop][is_extreme]).T
        np.fmax(scores, -np.inf, out=cosines[:, start:stop])

    parallel_for_blas(score_rows, len(matrix), _VALUES_PER_TASK // max(matrix.shape[1], 1) + 1)
    return cosines


def _score_rows(matrix: Array, rows: Array, unit: Float64Array) -> Float64Array:
    blocks = np.array_split(rows, len(rows) * matrix.shape[1] // _VALUES_PER_TASK + 1)
    return np.concatenate([(normalize_precisely(matrix[block]) * unit).sum(axis=1) for block in blocks])


def search_brute_force(
    matrix: Array, precision: np.dtype, vectors: Float64Array, search_filter: SearchFilter, heaps: TopKHeap
) -> None:
    """Fill `heaps`, sorted, with the rows of `matrix` nearest to `vectors`. Scores are rounded to `precision`."""
    start, stop, allowed, min_score = search_filter
    rows = np.arange(start, stop)
    if len(allowed):
        rows = rows[np.unpackbits(allowed.view(np.uint8), bitorder="little")[start:stop] > 0]
    k = min(heaps.scores.shape[1], len(rows))
    units = normalize_precisely(vectors)
    units[~vectors.any(axis=1)] = 0
    tolerance = 4 * (matrix.shape[1] + 4) * np.finfo(np.float32).eps  # exceeds twice the error of an estimate
    batch_size = _SCORES_PER_BATCH // (stop - start) + 1
    for offset in range(0, len(units) if k else 0, batch_size):
        for query, estimates in enumerate(_estimate_cosines(matrix[start:stop], units[offset:][:batch_size]), offset):
            estimates = estimates[rows - start] if len(allowed) else estimates
            candidates = rows[estimates >= max(np.partition(estimates, -k)[-k], min_score) - tolerance]
            scores = np.fmax(_score_rows(matrix, candidates, units[query]).astype(precision), -np.inf, dtype=float)
            order = np.argsort(-scores, kind="stable")[: min(k, np.count_nonzero(scores >= min_score))]
            heaps.sizes[query] = len(order)
            heaps.rows[query, : len(order)] = candidates[order]
            heaps.scores[query, : len(order)] = np.where(scores[order] > -math.inf, scores[order], math.nan)
