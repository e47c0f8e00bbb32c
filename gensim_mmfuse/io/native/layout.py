"""Constants, header types and checksums of the native format. docs/formats.md describes the layout."""

import math
import pickle
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import xxhash

from gensim_mmfuse.utils.types import Array

FORMAT_VERSION = 2
ALIGNMENT = 64
MATRIX_TAG = "vectors"

# The header is a pickled string, preceded by these opcodes and its uint32 size.
HEADER_OPCODES = pickle.PROTO + b"\x05" + pickle.BINUNICODE
HEADER_OFFSET = len(HEADER_OPCODES) + 4
HEADER_PREFIX = b'{"format": "gensim_mmfuse"'
MIN_HEADER_SIZE = 1024
# Discards the header, and pushes an empty gensim `KeyedVectors`.
NEW_MODEL_OPCODES = (
    pickle.POP + pickle.GLOBAL + b"gensim.models.keyedvectors\nKeyedVectors\n" + pickle.EMPTY_TUPLE + pickle.NEWOBJ
)
# The only header field that changes in place, when the file is first loaded with mmap="r+".
SEALED_FLAG = b'"editable": 0'
EDITABLE_FLAG = b'"editable": 1'

CHECKSUM_SIZE = 8
CHECKSUM_BLOCK_SIZE = 1 << 20


class Section(NamedTuple):
    """Tag, shape, dtype string and file offset of one stored array."""

    tag: str
    shape: tuple[int, ...]
    dtype: str
    offset: int

    @property
    def size(self) -> int:
        """Size in bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def to_json(self) -> dict[str, object]:
        """Return the section's header entry."""
        return {"tag": self.tag, "shape": self.shape, "dtype": self.dtype, "offset": self.offset}

    @classmethod
    def from_json(cls, entry: dict[str, object]) -> Self:
        """Parse a header entry. Raise `ValueError` unless it describes a numeric array."""
        match entry:
            case {"tag": str(tag), "shape": list(shape), "dtype": str(dtype), "offset": int(offset)} if (
                all(isinstance(length, int) and length >= 0 for length in shape) and np.dtype(dtype).kind in "biufc"
            ):
                return cls(tag, tuple(shape), dtype, offset)
        raise ValueError(f"invalid section {entry}")


def get_byte_view(array: Array) -> memoryview:
    """Return the bytes of `array` in C order. Only an array that is not contiguous is copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def hash_block(block: bytes | memoryview) -> bytes:
    """Return the XXH3 digest of `block`."""
    return xxhash.xxh3_64_digest(block)


def combine_digests(digests: Iterable[bytes]) -> bytes:
    """Return a section's checksum from the digests of its blocks, which threads compute independently."""
    return hash_block(b"".join(digests))
