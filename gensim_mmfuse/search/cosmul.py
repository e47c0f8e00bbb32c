"""Levy and Goldberg's multiplicative objective (3CosMul): all scores, or the best rows through the index."""

import math

import numpy as np

from gensim_mmfuse.search.planner import should_use_index
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.utils.types import Float64Array, FloatArray, IntArray
from mmfuse_kernels.linalg.cosine import compute_cosines
from mmfuse_kernels.search.cosmul import EPSILON, bound_all_rows, bound_listed_rows, encode_objective

_MIN_INDEXED_ROWS = 8192
_SEEDS_PER_RESULT = 8
_MAX_RESCORED_FRACTION = 0.25  # gathering more rows costs as much as scoring all


def _combine_cosines(cosines: FloatArray, positive_count: int) -> FloatArray:
    cosines += 1
    cosines *= 0.5
    return np.divide(math.prod(cosines[:positive_count]), math.prod(cosines[positive_count:]) + EPSILON)


def score_all_rows(matrix: TrackedMatrix, terms: Float64Array, positive_count: int, row_count: int) -> FloatArray:
    """Compute the objective for the first `row_count` rows. The first `positive_count` of `terms` are positive."""
    cosines = matrix.cosines(terms.astype(matrix.precision), slice(row_count), matrix.columns)
    return _combine_cosines(cosines, positive_count)


def _score_listed_rows(matrix: TrackedMatrix, terms: Float64Array, positive_count: int, rows: IntArray) -> FloatArray:
    vectors = matrix.data.take(rows, axis=0)
    vectors.flags.writeable = False  # like the matrix, which avoids compiling the kernel twice
    return _combine_cosines(compute_cosines(vectors, terms.astype(matrix.precision)), positive_count)


def _select_top(scores: FloatArray, k: int) -> IntArray:
    """Return the indices of the `k` highest scores, best first, with ties in index order and NaN last."""
    losses = -scores
    cutoff = np.partition(losses, k)[k] if k < len(losses) else np.nan
    indices = np.flatnonzero(~(losses > cutoff))
    return indices[np.argsort(losses[indices], kind="stable")[:k]]


def _find_candidates(
    matrix: TrackedMatrix, terms: Float64Array, positive_count: int, k: int, row_count: int
) -> IntArray | None:
    """Find the rows whose bound reaches the `k`-th best score of some seeds, or `None` if they are too many."""
    index = matrix.index(matrix.columns)
    objective = encode_objective(index, terms, positive_count)
    bounds = bound_all_rows(index, objective, row_count)
    # The seeds are the rows with the highest bounds, selected from the maxima of stripes to avoid a full partition.
    stripe_count = 4 * _SEEDS_PER_RESULT * k
    maxima = bounds[: row_count - row_count % stripe_count].reshape(-1, stripe_count).max(axis=0)
    seeds = np.flatnonzero(bounds >= np.partition(maxima, -_SEEDS_PER_RESULT * k)[-_SEEDS_PER_RESULT * k])
    if len(seeds) > _MAX_RESCORED_FRACTION * row_count:
        return None
    threshold = -np.sort(-_score_listed_rows(matrix, terms, positive_count, seeds))[k - 1] * (1 - 1e-5)
    rows = np.flatnonzero(bounds >= threshold)
    rows = rows[bound_listed_rows(index, objective, rows) >= threshold]
    return rows if k <= len(rows) <= _MAX_RESCORED_FRACTION * row_count else None


def find_best_rows(
    matrix: TrackedMatrix, terms: Float64Array, positive_count: int, k: int, row_count: int
) -> tuple[IntArray, FloatArray]:
    """Return the `k` best of the first `row_count` rows, best first, and their scores."""
    rows = None
    # gensim does not normalize a term that is an array, and the bounds hold for cosines only.
    if (
        row_count >= max(_MIN_INDEXED_ROWS, 16 * _SEEDS_PER_RESULT * k)
        and (np.abs(np.vecdot(terms, terms) - 1) < 1e-6).all()
        and should_use_index(matrix, matrix.columns, len(terms))
    ):
        rows = _find_candidates(matrix, terms, positive_count, k, row_count)
    if rows is None:
        scores = score_all_rows(matrix, terms, positive_count, row_count)
    else:
        scores = _score_listed_rows(matrix, terms, positive_count, rows)
    best = _select_top(scores, k)
    return best if rows is None else rows[best], scores[best]
