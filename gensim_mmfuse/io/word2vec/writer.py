"""Writing the word2vec text and binary formats."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import IO

import numpy as np

from gensim_mmfuse.utils.types import Array, IntArray
from mmfuse_kernels.runtime.thread_pool import run_concurrently

_VALUES_PER_BLOCK = 1 << 20


def encode_keys(keys: list[str]) -> list[bytes]:
    """Return the keys as UTF-8. Raise `ValueError` for a key that contains a field separator."""
    for key in keys:
        if " " in key or "\n" in key:
            raise ValueError(
                f"the word2vec format cannot hold the key {key!r}, as spaces and line ends separate its fields: "
                "replace them (with '_', say), or use save, whose format holds any key"
            )
    return [key.encode() for key in keys]


def split_rows(rows: IntArray, dim: int) -> list[slice]:
    """Return the slices of `rows` that are encoded together."""
    step = _VALUES_PER_BLOCK // max(dim, 1) + 1
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def format_text_rows(vectors: Array) -> Sequence[bytes | memoryview]:
    """Return each row as ` value value ...` and a newline, in decimals that parse to the same floats."""
    if vectors.dtype in (np.float16, np.float32):
        from mmfuse_kernels.text.format import format_rows  # only a text export needs this kernel

        return format_rows(np.ascontiguousarray(vectors, np.float32))
    return [f" {' '.join(map(repr, row))}\n".encode() for row in vectors.tolist()]


def _format_binary_rows(vectors: Array) -> Sequence[bytes | memoryview]:
    return [b" " + row.tobytes() for row in vectors.astype("<f4", copy=False)]


def write_rows(
    stream: IO[bytes], keys: list[bytes], rows: IntArray, decode_rows: Callable[[IntArray], Array], *, binary: bool
) -> None:
    """Write each key with its vector.

    Parameters
    ----------
    stream : binary file object
        The output.
    keys : list of bytes
        The result of `encode_keys`.
    rows : ndarray of shape (len(keys),)
        The row index of each key.
    decode_rows : callable
        Returns the vectors of the given row indices.
    binary : bool
        Whether to write float32 bytes instead of text.
    """
    encoded_blocks = [b""]

    def encode_block(block: slice) -> None:
        vectors = decode_rows(rows[block])
        parts: list[bytes | memoryview] = [b""] * (2 * len(vectors))
        parts[::2] = keys[block]
        parts[1::2] = _format_binary_rows(vectors) if binary else format_text_rows(vectors)
        encoded_blocks.append(b"".join(parts))

    for block in split_rows(rows, decode_rows(rows[:0]).shape[1]):  # encode a block while the previous one is written
        run_concurrently(partial(encode_block, block), partial(stream.write, encoded_blocks.pop()))
    stream.write(encoded_blocks.pop())
