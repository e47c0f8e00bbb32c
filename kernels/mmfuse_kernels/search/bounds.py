"""Upper bounds on one query's cosines, from the 1-bit, 2-bit and 4-bit codes.

cosine <= scale * dot + mean * query mean + error * error weight + constant
"""

import math

import numpy as np

from mmfuse_kernels.runtime.jit import Array, jit_function
from mmfuse_kernels.search.layout import (
    CODE_L1_NORM,
    CODE_SUM,
    CONSTANT,
    ERROR,
    MEAN,
    RECORD_CENTER,
    RECORD_STEP,
    RECORD_TERM_COUNT,
    RESIDUAL_NORM,
    ROUNDING_ERROR,
    ROWS_PER_BLOCK,
    SCALE,
    SECOND_ERROR,
    SECOND_SCALE,
    TERM_UNIT,
)
from mmfuse_kernels.search.tile import compute_record_dot
from mmfuse_kernels.simd.float32x16 import Vector, add, load, multiply, multiply_add, splat


@jit_function
def compute_error_weight(query_terms: Array, quantile: float, threshold: float) -> np.float32:
    """Compute the weight of a row's error term that makes the bound hold for rows that score at least `threshold`."""
    # Only the query's component orthogonal to the row meets the error, and it is small if their cosine is large.
    min_cosine = min(max(threshold - 1e-5, 0.0), 1.0)
    orthogonal_norm = min(query_terms[RESIDUAL_NORM], math.sqrt(1 - min_cosine * min_cosine))
    return np.float32((quantile * orthogonal_norm + query_terms[ROUNDING_ERROR]) * TERM_UNIT)


@jit_function
def _estimate_cosines(dots: Vector, terms: Array, scale_field: int, lane: int, query_terms: Array) -> Vector:
    scales = multiply(load(terms, ROWS_PER_BLOCK * scale_field + lane), splat(query_terms[SCALE]))
    return multiply_add(dots, scales, multiply(load(terms, ROWS_PER_BLOCK * MEAN + lane), splat(query_terms[MEAN])))


@jit_function
def _add_margins(estimates: Vector, errors: Vector, query_terms: Array, error_weight: np.float32) -> Vector:
    return multiply_add(errors, splat(error_weight), add(splat(query_terms[CONSTANT]), estimates))


@jit_function
def estimate_from_signs(sign_sums: Array, terms: Array, lane: int, query_terms: Array) -> Vector:
    """Estimate the cosines of 16 rows of a block, from `lane` on, given their `sum_lookups` on the sign plane."""
    dots = multiply_add(load(sign_sums, lane), splat(2.0), splat(-query_terms[CODE_L1_NORM]))
    return _estimate_cosines(dots, terms, SCALE, lane, query_terms)


@jit_function
def bound_from_signs(sign_sums: Array, terms: Array, lane: int, query_terms: Array, error_weight: np.float32) -> Vector:
    """Bound the cosines that `estimate_from_signs` estimates."""
    estimates = estimate_from_signs(sign_sums, terms, lane, query_terms)
    return _add_margins(estimates, load(terms, ROWS_PER_BLOCK * ERROR + lane), query_terms, error_weight)


@jit_function
def bound_from_planes(
    sign_sums: Array, second_sums: Array, terms: Array, lane: int, query_terms: Array, error_weight: np.float32
) -> Vector:
    """Bound the cosines of 16 rows of a block, from `lane` on, given their `sum_lookups` on both planes."""
    sums = multiply_add(load(sign_sums, lane), splat(2.0), load(second_sums, lane))
    dots = multiply_add(splat(-1.5), splat(query_terms[CODE_L1_NORM]), sums)
    estimates = _estimate_cosines(dots, terms, SECOND_SCALE, lane, query_terms)
    return _add_margins(estimates, load(terms, ROWS_PER_BLOCK * SECOND_ERROR + lane), query_terms, error_weight)


@jit_function
def get_record_term(record: Array, field: int) -> np.float32:
    """Return the little-endian int16 term `field` of `record`."""
    offset = np.uint64(len(record) - 2 * (RECORD_TERM_COUNT - field))
    return np.float32(np.int16(record[offset] | record[offset + np.uint64(1)] << 8))


@jit_function
def bound_from_record(record: Array, query_codes: Array, query_terms: Array, error_weight: np.float32) -> np.float32:
    """Bound one row's cosine from its 4-bit `record`."""
    level_dot = compute_record_dot(record, query_codes, len(record) - 2 * RECORD_TERM_COUNT)
    dot = (np.float32(level_dot) - np.float32(RECORD_CENTER) * query_terms[CODE_SUM]) * np.float32(RECORD_STEP)
    estimate = dot * get_record_term(record, SCALE) * query_terms[SCALE]
    estimate += get_record_term(record, MEAN) * query_terms[MEAN]
    return estimate + get_record_term(record, ERROR) * error_weight + query_terms[CONSTANT]
