"""Reading or mapping the arrays of a native file, and computing their checksums."""

import os
from typing import IO

import numpy as np

from gensim_mmfuse.io.native import layout
from gensim_mmfuse.io.native.layout import Section
from gensim_mmfuse.io.streams import MmapMode
from gensim_mmfuse.utils.types import Array
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.runtime.thread_pool import parallel_for

_BLOCKS_PER_TASK = 16


def _read_block_at(descriptor: int, block: memoryview, offset: int) -> None:
    while len(block):
        if not (size := os.preadv(descriptor, [block], offset)):
            raise EOFError(f"end of file at offset {offset}")
        block = block[size:]
        offset += size


def _read_next_block(stream: IO[bytes], block: memoryview) -> None:
    while len(block):
        if not (size := stream.readinto(block)):  # type: ignore[attr-defined]
            raise EOFError("end of file within an array")
        block = block[size:]


def read_section(
    stream: IO[bytes], section: Section, mmap: MmapMode | None, *, is_regular_file: bool, verify: bool, aligned: bool
) -> tuple[Array, bytes | None]:
    """Read or map the array at the position of `stream`, and advance the position past it.

    Parameters
    ----------
    stream : binary file object
        Positioned at `section.offset`.
    section : Section
        The array's location.
    mmap : {"r", "r+", "c"} or None
        The mapping mode, or None to read into memory.
    is_regular_file : bool
        Whether several threads may read the descriptor of `stream`.
    verify : bool
        Whether to compute the checksum. Each block is hashed while it is still in the CPU cache.
    aligned : bool
        Whether an array in memory must start on a cache line. Otherwise it owns its memory.

    Returns
    -------
    array : ndarray
    checksum : bytes or None
        None unless `verify`.
    """
    block_size = layout.CHECKSUM_BLOCK_SIZE
    array: Array
    if mmap and section.size:
        array = np.memmap(stream, section.dtype, mmap, section.offset, section.shape)
    else:
        array = (allocate_aligned if aligned else np.empty)(section.shape, np.dtype(section.dtype))
    content = layout.get_byte_view(array)
    digests = [b""] * -(-section.size // block_size)
    is_parallel = bool(mmap) or (is_regular_file and hasattr(os, "preadv"))

    def load_blocks(start: int, stop: int) -> None:
        for index in range(start, stop):
            block = content[index * block_size : (index + 1) * block_size]
            if not is_parallel:
                _read_next_block(stream, block)
            elif not mmap:
                _read_block_at(stream.fileno(), block, section.offset + index * block_size)
            if verify:
                digests[index] = layout.hash_block(block)

    if is_parallel:
        parallel_for(load_blocks, len(digests), _BLOCKS_PER_TASK)
        stream.seek(section.offset + section.size)
    else:
        load_blocks(0, len(digests))
    return array, layout.combine_digests(digests) if verify else None
