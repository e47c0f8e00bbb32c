"""Weighted sums and means of listed rows."""

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_norm, prefetch_row
from mmfuse_kernels.runtime.jit import Array, ieee_kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.simd.intrinsics import to_float

_SEGMENTS_PER_TASK = 128
_PREFETCH_DISTANCE = 4


@ieee_kernel  # a fused multiply-add would keep a row and its negative from cancelling
def sum_segments(
    matrix: Array,
    column_offset: int,
    rows: Array,
    offsets: Array,
    weights: Array,
    normalize: bool,
    zero_norm: float,
    sums: Array,
) -> None:
    """Add the weighted `rows` from `offsets[i]` to `offsets[i + 1]` to the float64 `sums[i]`.

    With `normalize`, each row is divided by its norm, and a zero row by `zero_norm`.
    """
    column_stop = column_offset + sums.shape[1]
    for segment in range(len(sums)):
        total = sums[segment]
        for term in range(offsets[segment], offsets[segment + 1]):
            prefetch_row(matrix[rows[min(term + _PREFETCH_DISTANCE, len(rows) - 1)], column_offset:column_stop])
            row = matrix[rows[term], column_offset:column_stop]
            weight = weights[term] / (compute_norm(row) or zero_norm) if normalize else weights[term]
            for column in range(len(row)):
                total[column] += weight * to_float(row[column])


def compute_weighted_means(matrix: Array, rows: Array, offsets: Array, weights: Array, normalize: bool) -> Array:
    """Compute the float32 mean of each segment of `rows` between two `offsets`. An empty segment gives zeros."""
    means = np.empty((len(offsets) - 1, matrix.shape[1]), np.float32)
    segments = np.repeat(np.arange(len(means)), np.diff(offsets))
    weight_sums = np.bincount(segments, weights, len(means))
    weights = weights / np.where(weight_sums, weight_sums, 1)[segments]

    def average_segments(start: int, stop: int) -> None:
        sums = np.zeros((stop - start, matrix.shape[1]))
        sum_segments(matrix, 0, rows, offsets[start : stop + 1], weights, normalize, 1.0, sums)
        means[start:stop] = sums

    parallel_for(average_segments, len(means), _SEGMENTS_PER_TASK)
    return means
