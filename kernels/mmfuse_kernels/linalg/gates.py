"""Row normalization and gating. Each kernel processes one block of rows; the caller parallelizes over blocks."""

import math

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_norm
from mmfuse_kernels.runtime.jit import Array, kernel


@kernel
def normalize_rows_into(rows: Array, out: Array) -> None:
    """Write each of `rows` to `out` at unit norm. A zero row stays zero."""
    for row in range(len(rows)):
        source = rows[row]
        target = out[row]
        scale = 1.0 / (compute_norm(source) or 1.0)
        for column in range(len(source)):
            target[column] = source[column] * scale


@kernel
def gate_rows(part: Array, gates: Array, indices: Array, out: Array, column_offset: int, weights: Array) -> None:
    """Write `part[row] * gates[indices[row]]` to `out[row, column_offset:]`, and the gate's RMS to `weights[row]`.

    `gates` has one column, or as many as `part`.
    """
    for row in range(len(part)):
        source = part[row]
        gate = gates[indices[row]]
        target = out[row, column_offset:]
        if len(gate) == 1:
            weight = gate[0]
            for column in range(len(source)):
                target[column] = source[column] * weight
            weights[row] = abs(weight)
        else:
            squared_norm = np.float32(0)
            for column in range(len(source)):
                target[column] = source[column] * gate[column]
                squared_norm += gate[column] * gate[column]
            weights[row] = math.sqrt(squared_norm / len(gate))
