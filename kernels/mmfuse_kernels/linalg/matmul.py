"""Matrix products of a few indexed rows of large tables, in register tiles of 2 x 3 rows.

Tables are C-contiguous float32, with a multiple of `WIDTH` columns. A partial tile repeats its last row.
"""

from mmfuse_kernels.runtime.jit import Array, jit_function
from mmfuse_kernels.simd.float32x16 import WIDTH, load, multiply_add, reduce_sum, splat, store
from mmfuse_kernels.simd.intrinsics import prefetch


@jit_function
def prefetch_rows(table: Array, rows: Array) -> None:
    """Prefetch ``table[rows]`` into the cache."""
    for index in range(len(rows)):
        for column in range(0, table.shape[1], WIDTH):
            prefetch(table, 4 * (rows[index] * table.shape[1] + column))


@jit_function
def dot_rows(left: Array, left_rows: Array, right: Array, right_rows: Array, out: Array) -> None:
    """Write ``left[left_rows] @ right[right_rows].T`` to `out`."""
    for i0 in range(0, len(left_rows), 2):
        i1 = min(i0 + 1, len(left_rows) - 1)
        a0 = left[left_rows[i0]]
        a1 = left[left_rows[i1]]
        for j0 in range(0, len(right_rows), 3):
            j1 = min(j0 + 1, len(right_rows) - 1)
            j2 = min(j0 + 2, len(right_rows) - 1)
            b0 = right[right_rows[j0]]
            b1 = right[right_rows[j1]]
            b2 = right[right_rows[j2]]
            s00 = s01 = s02 = s10 = s11 = s12 = splat(0.0)
            for offset in range(0, len(a0), WIDTH):
                x0 = load(a0, offset)
                x1 = load(a1, offset)
                y0 = load(b0, offset)
                y1 = load(b1, offset)
                y2 = load(b2, offset)
                s00 = multiply_add(x0, y0, s00)
                s01 = multiply_add(x0, y1, s01)
                s02 = multiply_add(x0, y2, s02)
                s10 = multiply_add(x1, y0, s10)
                s11 = multiply_add(x1, y1, s11)
                s12 = multiply_add(x1, y2, s12)
            out[i0, j0] = reduce_sum(s00)
            out[i0, j1] = reduce_sum(s01)
            out[i0, j2] = reduce_sum(s02)
            out[i1, j0] = reduce_sum(s10)
            out[i1, j1] = reduce_sum(s11)
            out[i1, j2] = reduce_sum(s12)


@jit_function
def _splat_weight(weights: Array, i: int, j: int) -> object:
    """Broadcast ``weights[i, j]`` to all lanes, or 0 outside `weights`."""
    return splat(weights[i, j] if i < weights.shape[0] and j < weights.shape[1] else 0.0)


@jit_function
def add_weighted_rows(target: Array, target_rows: Array, weights: Array, source: Array, source_rows: Array) -> None:
    """Add ``weights @ source[source_rows]`` to ``target[target_rows]``. Repeated `target_rows` accumulate."""
    for i in range(0, len(target_rows), 2):
        a0 = target[target_rows[i]]
        a1 = target[target_rows[min(i + 1, len(target_rows) - 1)]]
        for j in range(0, len(source_rows), 3):
            b0 = source[source_rows[j]]
            b1 = source[source_rows[min(j + 1, len(source_rows) - 1)]]
            b2 = source[source_rows[min(j + 2, len(source_rows) - 1)]]
            w00 = _splat_weight(weights, i, j)
            w01 = _splat_weight(weights, i, j + 1)
            w02 = _splat_weight(weights, i, j + 2)
            w10 = _splat_weight(weights, i + 1, j)
            w11 = _splat_weight(weights, i + 1, j + 1)
            w12 = _splat_weight(weights, i + 1, j + 2)
            for offset in range(0, len(a0), WIDTH):
                y0 = load(b0, offset)
                y1 = load(b1, offset)
                y2 = load(b2, offset)
                store(a0, offset, multiply_add(w02, y2, multiply_add(w01, y1, multiply_add(w00, y0, load(a0, offset)))))
                store(a1, offset, multiply_add(w12, y2, multiply_add(w11, y1, multiply_add(w10, y0, load(a1, offset)))))
