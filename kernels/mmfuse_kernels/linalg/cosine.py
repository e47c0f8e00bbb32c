"""Norms and cosines of the stored rows. Every score that a kernel returns comes from here."""

import math

import numpy as np

from mmfuse_kernels.runtime.jit import Array, ieee_function, ieee_kernel, jit_function, kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.simd.float32x16 import WIDTH, keep_last_lanes, load, multiply_add, reduce_sum, splat
from mmfuse_kernels.simd.intrinsics import prefetch, to_float

_VALUES_PER_TASK = 1 << 20  # enough work to pay for waking a thread
_PREFETCH_DISTANCE = 8


@jit_function
def prefetch_row(row: Array) -> None:
    """Prefetch every cache line of `row`."""
    for byte_offset in range(0, len(row) * row.itemsize + 63, 64):
        prefetch(row, byte_offset)


@ieee_function
def _compute_scaled_norm(row: Array) -> float:
    peak = 0.0
    for column in range(len(row)):
        peak = max(peak, abs(to_float(row[column])))
    squared_norm = 0.0
    for column in range(len(row) if peak else 0):
        element = to_float(row[column]) / peak
        squared_norm += element * element
    return peak * math.sqrt(squared_norm)


@jit_function
def _finish_norm(row: Array, squared_norm: float) -> float:
    """Take the root of `squared_norm`, or compute the norm of `row` again if its squares overflowed or underflowed."""
    return _compute_scaled_norm(row) if squared_norm < 1e-280 or squared_norm > 1e280 else math.sqrt(squared_norm)


@kernel
def compute_norm(row: Array) -> float:
    """Compute the Euclidean norm in float64."""
    squared_norm = 0.0
    for column in range(len(row)):
        element = np.float64(to_float(row[column]))
        squared_norm += element * element
    return _finish_norm(row, squared_norm)


@jit_function
def compute_precise_cosine(row: Array, unit_query: Array) -> float:
    """Compute the cosine in float64. It is NaN for a zero or non-finite row."""
    dot = 0.0
    squared_norm = 0.0
    for column in range(len(row)):
        element = np.float64(to_float(row[column]))
        dot += element * unit_query[column]
        squared_norm += element * element
    return dot / _finish_norm(row, squared_norm)


@jit_function
def _compute_cosine(row: Array, unit_query: Array) -> float:
    """Compute the cosine in the precision of `unit_query`."""
    if unit_query.itemsize == 4 and len(row) >= WIDTH and row.strides[0] == row.itemsize:
        # The last, partial vector overlaps the one before it. The compiler's own loop would end with scalar steps.
        last_offset = len(row) - WIDTH
        lanes = keep_last_lanes(load(row, last_offset), (len(row) - 1) % WIDTH + 1)
        dots = multiply_add(lanes, load(unit_query, last_offset), splat(0.0))
        squares = multiply_add(lanes, lanes, splat(0.0))
        for offset in range(0, last_offset, WIDTH):
            lanes = load(row, offset)
            dots = multiply_add(lanes, load(unit_query, offset), dots)
            squares = multiply_add(lanes, lanes, squares)
        squared_norm = reduce_sum(squares)
        if 1e-30 < squared_norm < 1e30:
            return reduce_sum(dots) / math.sqrt(squared_norm)
    return compute_precise_cosine(row, unit_query)


@ieee_kernel
def compute_pair_cosine(a: Array, b: Array) -> float:
    """Compute the cosine of two rows. It is 0 if one is zero, as in gensim's `similarity`."""
    a_scale = 1.0 / (compute_norm(a) or 1.0)
    b_scale = 1.0 / (compute_norm(b) or 1.0)
    dot = 0.0
    for column in range(len(a)):
        dot += (to_float(a[column]) * a_scale) * (to_float(b[column]) * b_scale)
    return dot


@kernel
def _compute_cosines(matrix: Array, column_offset: int, queries: Array, start: int, stop: int, out: Array) -> None:
    column_stop = column_offset + queries.shape[1]
    for row in range(start, stop):
        prefetch_row(matrix[min(row + _PREFETCH_DISTANCE, stop - 1), column_offset:column_stop])
        for query in range(len(queries)):
            out[query, row] = _compute_cosine(matrix[row, column_offset:column_stop], queries[query])


def compute_cosines(matrix: Array, queries: Array, column_offset: int = 0) -> Array:
    """Compute the cosine of each normalized query with every row, in one pass over `matrix`."""
    cosines = np.empty((len(queries), len(matrix)), queries.dtype)
    parallel_for(
        lambda start, stop: _compute_cosines(matrix, column_offset, queries, start, stop, cosines),
        len(matrix),
        _VALUES_PER_TASK // max(queries.size, 1) + 1,
    )
    return cosines


@kernel
def _compute_row_norms(matrix: Array, out: Array) -> None:
    for row in range(len(matrix)):
        out[row] = compute_norm(matrix[row])


def compute_row_norms(matrix: Array) -> Array:
    """Compute the norm of every row, as float64."""
    norms = np.empty(len(matrix))
    parallel_for(
        lambda start, stop: _compute_row_norms(matrix[start:stop], norms[start:stop]),
        len(matrix),
        _VALUES_PER_TASK // max(matrix.shape[1], 1) + 1,
    )
    return norms
