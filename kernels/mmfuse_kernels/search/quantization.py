"""Encoding a matrix's rows into an `Index`."""

import functools
import math

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_norm
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.search.layout import (
    ERROR,
    MEAN,
    RECORD_CENTER,
    RECORD_STEP,
    ROWS_PER_BLOCK,
    ROWS_PER_GROUP,
    SCALE,
    SECOND_ERROR,
    SECOND_SCALE,
    TERM_UNIT,
    Index,
    get_rotated_dim,
)
from mmfuse_kernels.search.rotation import (
    ROWS_PER_ROTATION,
    allocate_rotation_workspace,
    build_rotation,
    generate_fixed_random,
    remove_direction,
    rotate_rows,
)
from mmfuse_kernels.simd.intrinsics import to_bits, to_float

_GROUPS_PER_TASK = 256
_MAX_TERM = 0x7FFF


@functools.lru_cache(maxsize=16)
def _generate_hash_keys(column_count: int) -> Array:
    return generate_fixed_random(b"hash", 2, column_count) | np.uint32(1)


@jit_function
def _quantize(rotated: Array, level_count: np.float32, step: np.float32, levels: Array) -> tuple[int, int]:
    """Write the index of each column's nearest level, and return the scale and the error norm in TERM_UNITs.

    The levels are centered on zero and `step` standard deviations apart.
    """
    squared_norm = np.float32(0)
    for column in range(len(rotated)):
        squared_norm += rotated[column] * rotated[column]
    levels_per_unit = np.float32(math.sqrt(len(rotated) / max(np.float64(squared_norm), 1e-20)) / step)
    middle = level_count * np.float32(0.5)
    product = np.float32(0)
    squared_code_norm = np.float32(0)
    for column in range(len(rotated)):
        position = min(max(rotated[column] * levels_per_unit + middle, np.float32(0)), level_count - np.float32(1))
        level = np.int32(position)
        levels[column] = level
        code = (np.float32(level) + np.float32(0.5) - middle) * step
        product += code * rotated[column]
        squared_code_norm += code * code
    scale = np.float64(squared_norm) / max(np.float64(product), 1e-20)
    error = math.sqrt(max(scale * scale * squared_code_norm - squared_norm, 0.0))
    # Both are below 4 unless the rotation maps a row almost onto an axis, which is far less likely than a violation.
    scale_term = int(scale * math.sqrt(len(rotated)) / TERM_UNIT + 0.5)
    return min(scale_term, _MAX_TERM), min(int(error / TERM_UNIT) + 2, _MAX_TERM)


@jit_function
def _write_plane(levels: Array, block: Array, lane: int) -> None:
    """Write the lowest bit of each of `levels` to the bytes of row `lane` in a plane's `block`."""
    line_count = len(block)
    packed = levels[:line_count]
    for line in range(line_count):
        packed[line] &= 1
    for bit in range(1, 8):
        columns = levels[bit * line_count :]
        for line in range(line_count):
            packed[line] |= (columns[line] & 1) << bit
    for line in range(line_count):
        block[line, 2 * (lane % 32) + lane // 32] = packed[line]


@jit_function
def _encode_row(rotated: Array, row: int, index: Index, levels: Array) -> None:
    block, lane = divmod(row, ROWS_PER_BLOCK)
    terms = index.terms[block, :, lane]
    # Steps of 1 and 1/3 standard deviations minimize the error of 4 and 16 uniform levels on a Gaussian.
    terms[SCALE], terms[ERROR] = _quantize(rotated, np.float32(2), np.float32(2), levels)
    _write_plane(levels, index.sign_plane[block], lane)
    terms[SECOND_SCALE], terms[SECOND_ERROR] = _quantize(rotated, np.float32(4), np.float32(1), levels)
    _write_plane(levels, index.second_plane[block], lane)

    scale, error = _quantize(rotated, np.float32(2 * RECORD_CENTER + 1), np.float32(RECORD_STEP), levels)
    record = index.records[row]
    half = len(rotated) // 2
    high_levels = levels[half:]
    for byte in range(half):
        record[byte] = levels[byte] | high_levels[byte] << 4
    for field, term in (MEAN, np.int64(terms[MEAN])), (SCALE, scale), (ERROR, error):
        record[half + 2 * field] = term & 255
        record[half + 2 * field + 1] = term >> 8 & 255


@jit_function
def _encode_rows(
    matrix: Array, column_offset: int, rows: Array, index: Index, rotation: Array, workspace: Array, levels: Array
) -> None:
    residuals = workspace[0, : len(rows)]
    for position in range(len(rows)):
        row = rows[position]
        vector = matrix[row, column_offset : column_offset + len(index.direction)]
        residual = residuals[position]
        norm = compute_norm(vector)
        if 0 < norm < math.inf:
            for column in range(len(vector)):
                residual[column] = to_float(vector[column]) / norm
        else:  # the row scores NaN, which ranks below any bound
            residual.fill(0)
        projection = remove_direction(residual, index.direction)
        index.terms[row // ROWS_PER_BLOCK, MEAN, row % ROWS_PER_BLOCK] = math.floor(projection / TERM_UNIT + 0.5)
    rotate_rows(residuals, rotation, workspace[1])
    for position in range(len(rows)):
        _encode_row(workspace[1, position, : rotation.shape[1]], rows[position], index, levels)


@jit_function
def _hash_row(row: Array, keys: Array) -> np.uint64:
    """Compute NH, the universal hash of UMAC. It runs at memory speed, and misses a change with probability 2^-32."""
    low_keys = keys[0]
    high_keys = keys[1]
    total = np.uint64(0)
    for column in range(len(row)):
        pattern = to_bits(row[column])
        low = np.uint32(np.uint32(pattern) + low_keys[column])
        high = np.uint32(np.uint32(pattern >> np.uint64(32)) + high_keys[column])
        total += np.uint64(low) * np.uint64(high)
    return total


@kernel
def _update_groups(
    matrix: Array,
    column_offset: int,
    index: Index,
    groups: Array,
    keys: Array,
    rotation: Array,
    workspace: Array,
    levels: Array,
    changed_rows: Array,
) -> None:
    changed_count = 0
    for position in range(len(groups)):
        group = groups[position]
        rows = range(ROWS_PER_GROUP * group, min(ROWS_PER_GROUP * (group + 1), len(matrix)))
        digest = np.uint64(0)
        for row in rows:
            vector = matrix[row, column_offset : column_offset + len(index.direction)]
            digest = (digest + _hash_row(vector, keys)) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(32)
        digest |= np.uint64(1)
        if digest != index.hashes[group]:
            index.hashes[group] = digest
            for row in rows:
                changed_rows[changed_count] = row
                changed_count += 1
        if changed_count > len(changed_rows) - ROWS_PER_GROUP or position == len(groups) - 1:
            _encode_rows(matrix, column_offset, changed_rows[:changed_count], index, rotation, workspace, levels)
            changed_count = 0


def update_index(matrix: Array, column_offset: int, index: Index, groups: Array) -> None:
    """Encode those of `groups` whose rows no longer match their hash."""
    dim = get_rotated_dim(len(index.direction))
    keys = _generate_hash_keys(len(index.direction))
    rotation = build_rotation(dim)

    def update_groups(start: int, stop: int) -> None:
        workspace = allocate_rotation_workspace(rotation)
        levels = np.empty(dim, np.int32)
        changed_rows = np.empty(ROWS_PER_ROTATION, np.int64)
        _update_groups(
            matrix, column_offset, index, groups[start:stop], keys, rotation, workspace, levels, changed_rows
        )

    parallel_for(update_groups, len(groups), _GROUPS_PER_TASK)
