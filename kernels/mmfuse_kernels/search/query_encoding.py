"""Encoding query vectors into `Queries` and lookup tables."""

import math

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_norm
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.search.layout import (
    CODE_L1_NORM,
    CODE_SUM,
    COLUMNS_PER_WIDENING,
    CONSTANT,
    MEAN,
    OVERREAD_BYTES,
    QUERY_TERM_COUNT,
    RESIDUAL_NORM,
    ROUNDING_ERROR,
    SCALE,
    TERM_UNIT,
    Queries,
    get_rotated_dim,
)
from mmfuse_kernels.search.rotation import allocate_rotation_workspace, build_rotation, remove_direction, rotate_rows

# Added to every bound. They cover the rounding of a row's scale and mean terms to half a TERM_UNIT, and float32 error.
_SLACK_PER_RESIDUAL_NORM = 2e-4
_SLACK = 8e-5


def allocate_queries(query_count: int, column_count: int) -> Queries:
    """Allocate the output of `encode_queries_into`."""
    return Queries(
        np.empty((query_count, column_count)),
        np.zeros((query_count, get_rotated_dim(column_count) + OVERREAD_BYTES), np.int8),
        np.empty((query_count, QUERY_TERM_COUNT), np.float32),
    )


@jit_function
def _choose_step(rotated: Array) -> np.float32:
    """Choose the smallest quantization step at which no integer type overflows. Rounding adds 0.5 to each code."""
    dim = len(rotated)
    step = 1e-20
    total_l1_norm = 0.0
    for start in range(0, dim, COLUMNS_PER_WIDENING):
        segment = rotated[start : start + COLUMNS_PER_WIDENING]
        l1_norm = np.float32(0)
        signed_sum = np.float32(0)
        for column in range(len(segment)):
            l1_norm += abs(segment[column])
            signed_sum += segment[column]
        # An int16 lane sums the products of half of these columns with levels of up to 15.
        step = max(step, np.float64(l1_norm + abs(signed_sum)) / 2 / (0x7FFF // 15 - COLUMNS_PER_WIDENING / 4))
        total_l1_norm += np.float64(l1_norm)
    step = max(step, total_l1_norm / (0xFFFF - dim / 2))  # the uint16 sum of a row's table entries
    for table in range(dim // 4):
        entry = np.float32(0)
        peak = np.float32(0)
        for bit in range(4):
            magnitude = abs(rotated[table // 2 + (4 * (table % 2) + bit) * (dim // 8)])
            entry += magnitude
            peak = max(peak, magnitude)
        step = max(step, max(np.float64(peak) * (1 / 127), np.float64(entry) * (1 / 253)))  # int8, uint8
    return np.float32(step)


@jit_function
def _quantize_query(rotated: Array, codes: Array, terms: Array) -> None:
    step = _choose_step(rotated)
    codes_per_unit = np.float32(1) / step
    squared_norm = np.float32(0)
    squared_error = np.float32(0)
    code_sum = np.float32(0)
    code_l1_norm = np.float32(0)
    for column in range(len(rotated)):
        code = np.rint(rotated[column] * codes_per_unit)
        codes[column] = np.int32(code)
        error = rotated[column] - step * code
        squared_norm += rotated[column] * rotated[column]
        squared_error += error * error
        code_sum += code
        code_l1_norm += abs(code)
    terms[SCALE] = step * TERM_UNIT / math.sqrt(len(rotated))
    terms[RESIDUAL_NORM] = math.sqrt(squared_norm)
    terms[ROUNDING_ERROR] = math.sqrt(squared_error)
    terms[CONSTANT] += terms[ROUNDING_ERROR] + _SLACK_PER_RESIDUAL_NORM * terms[RESIDUAL_NORM]
    terms[CODE_SUM] = code_sum
    terms[CODE_L1_NORM] = code_l1_norm


@kernel
def encode_queries_into(vectors: Array, direction: Array, rotation: Array, queries: Queries, workspace: Array) -> None:
    """Normalize, rotate and quantize the float64 `vectors`."""
    for start in range(0, len(vectors), workspace.shape[1]):
        count = min(workspace.shape[1], len(vectors) - start)
        for position in range(count):
            vector = vectors[start + position]
            unit = queries.units[start + position]
            terms = queries.terms[start + position]
            residual = workspace[0, position]
            norm = compute_norm(vector) or 1.0
            for column in range(len(vector)):
                unit[column] = vector[column] / norm
                residual[column] = unit[column]
            terms[CONSTANT] = _SLACK
            if not norm < math.inf:  # every score is NaN, and infinite bounds send every row to rescoring
                terms[CONSTANT] = math.inf
                residual.fill(0)
            terms[MEAN] = remove_direction(residual, direction) * TERM_UNIT
        rotate_rows(workspace[0, :count], rotation, workspace[1])
        for position in range(count):
            rotated = workspace[1, position, : rotation.shape[1]]
            _quantize_query(rotated, queries.codes[start + position], queries.terms[start + position])


def encode_queries(vectors: Array, direction: Array) -> Queries:
    """Encode float64 `vectors` for an index with the mean `direction`."""
    queries = allocate_queries(*vectors.shape)
    rotation = build_rotation(get_rotated_dim(len(direction)))
    encode_queries_into(vectors, direction, rotation, queries, allocate_rotation_workspace(rotation))
    return queries


@jit_function
def fill_tables(codes: Array, tables: Array) -> None:
    """Fill the uint8 (dim / 8, 2, 16) `tables` of one query, for `sum_lookups`.

    An entry is the sum of |code| over the four columns whose bit agrees with the code's sign. A row's sum of entries,
    minus half of the codes' L1 norm, is thus the dot product of the codes with the row's bits minus 0.5.
    """
    line_count = len(tables)
    for line in range(line_count):
        for half in range(2):
            offset = line + 4 * half * line_count
            code0 = codes[offset]
            code1 = codes[offset + line_count]
            code2 = codes[offset + 2 * line_count]
            code3 = codes[offset + 3 * line_count]
            negative_sum = min(code0, 0) + min(code1, 0) + min(code2, 0) + min(code3, 0)
            for nibble in range(16):
                selected_sum = (nibble & 1) * code0 + (nibble >> 1 & 1) * code1
                selected_sum += (nibble >> 2 & 1) * code2 + (nibble >> 3) * code3
                tables[line, half, nibble] = selected_sum - negative_sum
