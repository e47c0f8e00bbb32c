"""A dense, uniformly random rotation, and the concentration bound that it gives."""

import functools
import hashlib
import math

import numpy as np
from scipy import special

from mmfuse_kernels.runtime.jit import Array, jit_function
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.simd.float32x16 import WIDTH, add, load, multiply_add, splat, store

# The probability that one bound is violated. A row meets at most three, which keeps a miss below 1e-11.
BOUND_FAILURE_PROBABILITY = 3e-12
ROWS_PER_ROTATION = 32  # that share each panel while it is in the level-1 cache


def generate_fixed_random(seed: bytes, *shape: int) -> Array:
    """Generate random uint32s that do not depend on a library's version, as stored indexes depend on them."""
    return np.frombuffer(hashlib.shake_128(seed).digest(4 * math.prod(shape)), "<u4").reshape(shape)


@functools.lru_cache(maxsize=16)
def build_rotation(dim: int) -> Array:
    """Build a Haar-distributed orthogonal matrix, as zero-padded panels of 16 columns: (panels, dim, 16)."""
    orthogonal, triangular = np.linalg.qr(special.ndtri((generate_fixed_random(b"rotation", dim, dim) + 0.5) / 2**32))
    orthogonal *= np.sign(triangular.diagonal())  # makes the factorization unique
    padded = np.pad(orthogonal, [(0, 0), (0, -dim % WIDTH)])
    panels = allocate_aligned((padded.shape[1] // WIDTH, dim, WIDTH), np.float32)
    panels[:] = padded.reshape(dim, -1, WIDTH).transpose(1, 0, 2)
    return panels


@functools.lru_cache(maxsize=64)
def compute_quantile(dim: int, probability: float = BOUND_FAILURE_PROBABILITY) -> float:
    """Compute the value that a coordinate of a random unit (dim - 1)-vector exceeds with `probability`."""
    return math.sqrt(special.betainccinv(0.5, (dim - 2) / 2, 2 * probability))


def allocate_rotation_workspace(rotation: Array, row_count: int = ROWS_PER_ROTATION) -> Array:
    """Allocate the input and the output of `rotate_rows`."""
    return np.zeros((2, row_count, WIDTH * len(rotation)), np.float32)


@jit_function
def remove_direction(vector: Array, direction: Array) -> float:
    """Subtract from `vector` its projection on `direction`, and return the projection's coefficient."""
    projection = np.float32(0)
    for column in range(len(direction)):
        projection += vector[column] * direction[column]
    for column in range(len(direction)):
        vector[column] -= projection * direction[column]
    return float(projection)


@jit_function
def rotate_rows(source: Array, rotation: Array, target: Array) -> None:
    """Write the product of the rows of `source` with `rotation` to `target`."""
    tiled_count = len(source) // 4 * 4
    dim = rotation.shape[1]
    for panel_index in range(len(rotation)):
        panel = rotation[panel_index]
        for row in range(0, tiled_count, 4):
            tile = source[row:]
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for column in range(dim):
                weights = load(panel, WIDTH * column)
                sum0 = multiply_add(splat(tile[0, column]), weights, sum0)
                sum1 = multiply_add(splat(tile[1, column]), weights, sum1)
                sum2 = multiply_add(splat(tile[2, column]), weights, sum2)
                sum3 = multiply_add(splat(tile[3, column]), weights, sum3)
            store(target[row], WIDTH * panel_index, sum0)
            store(target[row + 1], WIDTH * panel_index, sum1)
            store(target[row + 2], WIDTH * panel_index, sum2)
            store(target[row + 3], WIDTH * panel_index, sum3)
        for row in range(tiled_count, len(source)):
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for quad in range(dim // 4):
                values = source[row, 4 * quad :]
                offset = 4 * WIDTH * quad
                sum0 = multiply_add(splat(values[0]), load(panel, offset), sum0)
                sum1 = multiply_add(splat(values[1]), load(panel, offset + WIDTH), sum1)
                sum2 = multiply_add(splat(values[2]), load(panel, offset + 2 * WIDTH), sum2)
                sum3 = multiply_add(splat(values[3]), load(panel, offset + 3 * WIDTH), sum3)
            store(target[row], WIDTH * panel_index, add(add(sum0, sum1), add(sum2, sum3)))
