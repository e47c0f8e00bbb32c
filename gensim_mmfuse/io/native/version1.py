"""Version 1 of the native format, whose CRC-32 covers the state and the index but not the matrix."""

import itertools
import json
import zlib
from typing import IO, NotRequired, TypedDict

from gensim_mmfuse.io.native.layout import ALIGNMENT, MATRIX_TAG, Section
from gensim_mmfuse.io.streams import read_exactly

_ROWS_PER_GROUP = 16
# The sections that are followed by padding, with their size per group of rows. The CRC excludes the padding.
_BYTES_PER_GROUP = {"terms": 96, "hashes": 8}
_READ_SIZE = 1 << 22


class Header(TypedDict):
    """The fields of a version 1 header that the reader uses."""

    size: int
    shape: list[int]
    dtype: str
    offsets: dict[str, int]
    crc32: NotRequired[int]


def get_matrix_section(header: Header) -> Section:
    """Return the location of the matrix."""
    offset = header["offsets"][MATRIX_TAG]
    return Section.from_json({"tag": MATRIX_TAG, "shape": header["shape"], "dtype": header["dtype"], "offset": offset})


def verify_checksum(stream: IO[bytes], header: Header, pickled_state: bytes) -> None:
    """Read `stream` from the end of the matrix to the end of the file. Raise `ValueError` if the CRC differs."""
    matrix = get_matrix_section(header)
    group_count = -(-matrix.shape[0] // _ROWS_PER_GROUP)
    tags = [tag for tag in header["offsets"] if tag != MATRIX_TAG]
    offsets = [*(header["offsets"][tag] for tag in tags), header["size"]]
    padding_size = offsets[0] - matrix.offset - matrix.size
    checksum = zlib.crc32(pickled_state)
    for tag, (start, stop) in zip(tags, itertools.pairwise(offsets), strict=True):
        if not 0 <= padding_size < 2 * ALIGNMENT:
            raise ValueError(f"invalid offset {start} of section {tag!r}")
        read_exactly(stream, padding_size)
        size = group_count * _BYTES_PER_GROUP[tag] if tag in _BYTES_PER_GROUP else stop - start
        for offset in range(0, size, _READ_SIZE):
            checksum = zlib.crc32(read_exactly(stream, min(_READ_SIZE, size - offset)), checksum)
        padding_size = stop - start - size
    fields = {name: value for name, value in header.items() if name != "crc32"}
    if header["crc32"] != zlib.crc32(json.dumps(fields).encode(), checksum):
        raise ValueError("checksum mismatch")
