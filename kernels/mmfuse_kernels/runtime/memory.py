"""Allocating arrays for vector loads."""

import math

import numpy as np
import numpy.typing as npt

from mmfuse_kernels.runtime.jit import Array

CACHE_LINE = 64


def allocate_aligned(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """Allocate zeros that start on a cache line, so that no 64-byte load straddles two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + CACHE_LINE, np.uint8)
    offset = -memory.ctypes.data % CACHE_LINE
    return memory[offset : offset + byte_count].view(dtype).reshape(shape)
