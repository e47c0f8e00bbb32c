"""Writing the native format."""

import json
import pickle
import struct
from collections.abc import Mapping
from typing import IO

import numpy as np

from gensim_mmfuse.io.native import layout
from gensim_mmfuse.io.native.layout import ALIGNMENT, MATRIX_TAG, Section
from gensim_mmfuse.search import index as search_index
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.utils.types import Array

# A smaller matrix is stored without an index, and a smaller array attribute inside the pickled state.
MIN_SECTION_SIZE = 1 << 20

# state[tag] = numpy.ndarray(shape, dtype, bytearray)
_SET_ARRAY_OPCODES = pickle.TUPLE3 + pickle.REDUCE + pickle.SETITEM


def _get_opcodes(value: object) -> bytes:
    """Return the opcodes that push `value`. Protocol 3 has no frames, so they can be spliced into another pickle."""
    return pickle.dumps(value, protocol=3)[2:-1]


def _is_large_array(value: object) -> bool:
    return (
        isinstance(value, np.ndarray)
        and type(value) in (np.ndarray, np.memmap)
        and value.dtype.kind in "biufc"
        and value.nbytes >= MIN_SECTION_SIZE
    )


def _get_index_arrays(matrix: TrackedMatrix) -> dict[str, Array]:
    """Return the index's arrays by tag, or no arrays if the file is to have no index."""
    index = matrix.index_to_store() if matrix.view.nbytes >= MIN_SECTION_SIZE else None
    return {} if index is None else dict(zip(search_index.get_index_layout(*matrix.view.shape), index, strict=True))


class _Body:
    """The content after the header: alternating metadata and aligned arrays, with offsets from its start."""

    def __init__(self) -> None:
        self.parts: list[bytes | Array] = []
        self.size = 0

    def _get_padding_size(self, following_size: int) -> int:
        # The header's size is a multiple of ALIGNMENT.
        return -(layout.HEADER_OFFSET + self.size + following_size) % ALIGNMENT

    def add_metadata(self, content: bytes) -> None:
        self.parts.append(content)
        self.size += len(content)

    def add_array(self, tag: str, array: Array) -> Section:
        self.add_metadata(bytes(self._get_padding_size(0)))
        section = Section(tag, array.shape, array.dtype.str, self.size)
        self.parts.append(array)
        self.size += array.nbytes
        return section

    def add_pickled_array(self, tag: str, array: Array) -> Section:
        """Add `array` as the content of a pickled bytearray, aligned by a discarded bytes object."""
        self.add_metadata(_get_opcodes(tag) + pickle.GLOBAL + b"numpy\nndarray\n")
        self.add_metadata(_get_opcodes(array.shape) + _get_opcodes(array.dtype.str) + pickle.SHORT_BINBYTES)
        suffix = pickle.POP + pickle.BYTEARRAY8 + struct.pack("<Q", array.nbytes)
        padding_size = self._get_padding_size(1 + len(suffix))
        self.add_metadata(bytes([padding_size]) + bytes(padding_size) + suffix)
        section = self.add_array(tag, array)
        self.add_metadata(_SET_ARRAY_OPCODES)
        return section


def _encode_header(body_size: int, state_size: int, sections: list[Section], index_sections: list[Section]) -> bytes:
    header_size = layout.MIN_HEADER_SIZE
    while True:
        body_offset = layout.HEADER_OFFSET + header_size
        entries = [
            section._replace(offset=body_offset + section.offset).to_json() for section in sections + index_sections
        ]
        index_entry = {"version": search_index.INDEX_VERSION, "sections": entries[len(sections) :]}
        header = {
            "format": "gensim_mmfuse",
            "version": layout.FORMAT_VERSION,
            "editable": 0,
            "size": body_offset + body_size + layout.CHECKSUM_SIZE * (len(entries) + 1),
            "state_size": state_size,
            "sections": entries[: len(sections)],
            "index": index_entry if index_sections else None,
        }
        if len(content := json.dumps(header).encode()) <= header_size:
            return layout.HEADER_OPCODES + struct.pack("<I", header_size) + content.ljust(header_size)
        header_size *= 2


def _write_array(stream: IO[bytes], array: Array) -> bytes:
    """Write `array`, and return the checksum of the written bytes."""
    content = layout.get_byte_view(array)
    digests = []
    for start in range(0, len(content), layout.CHECKSUM_BLOCK_SIZE):
        # The copy keeps the checksum valid while another thread trains the model.
        block = bytes(content[start : start + layout.CHECKSUM_BLOCK_SIZE])
        digests.append(layout.hash_block(block))
        stream.write(block)
    return layout.combine_digests(digests)


def write_native(stream: IO[bytes], state: Mapping[str, object], matrix: TrackedMatrix) -> None:
    """Write a model sequentially.

    Parameters
    ----------
    stream : binary file object
        The output, which need not be seekable.
    state : mapping
        Every attribute but the matrix. Each large numeric array becomes a mappable section.
    matrix : TrackedMatrix
        The vectors and their search index.
    """
    arrays = {name: np.asarray(value) for name, value in state.items() if _is_large_array(value)}
    pickled_state = _get_opcodes({name: value for name, value in state.items() if name not in arrays})
    body = _Body()
    body.add_metadata(layout.NEW_MODEL_OPCODES)
    body.add_metadata(pickled_state)
    sections = [body.add_pickled_array(tag, array) for tag, array in ({MATRIX_TAG: matrix.view} | arrays).items()]
    body.add_metadata(pickle.BUILD + pickle.STOP)
    index_sections = [body.add_array(tag, array) for tag, array in _get_index_arrays(matrix).items()]

    parts = [_encode_header(body.size, len(pickled_state), sections, index_sections), *body.parts]
    checksums = [layout.hash_block(b"".join(part for part in parts if isinstance(part, bytes)))]
    for part in parts:
        if isinstance(part, bytes):
            stream.write(part)
        else:
            checksums.append(_write_array(stream, part))
    stream.write(b"".join(checksums))
