"""Reading the native format."""

import contextlib
import io
import json
import logging
import os
import pickle
import struct
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gensim_mmfuse.io import unpickle
from gensim_mmfuse.io.native import layout, version1
from gensim_mmfuse.io.native.layout import MATRIX_TAG, Section
from gensim_mmfuse.io.native.sections import read_section
from gensim_mmfuse.io.replacement import lock_mapped_file
from gensim_mmfuse.io.streams import MmapMode, read_exactly
from gensim_mmfuse.io.unpickle import ModelState, UnreadableModelError
from gensim_mmfuse.search import index as search_index
from gensim_mmfuse.utils.types import Array
from mmfuse_kernels.search.layout import Index

logger = logging.getLogger(__name__)

_MAX_HEADER_SIZE = 1 << 24
_MAX_GAP_SIZE = 1 << 16  # opcodes and padding between two sections


class LoadConfig(NamedTuple):
    """The options of `MultimodalKeyedVectors.load`."""

    mmap: MmapMode | None = None
    trusted: bool = False
    verify: bool = True


class SavedModel(NamedTuple):
    """A model's attributes, including "vectors", and its stored search index if that is usable."""

    state: ModelState
    stored_index: Index | None


def has_native_signature(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is in the native format."""
    return prefix.startswith(layout.HEADER_OPCODES) and prefix.startswith(layout.HEADER_PREFIX, layout.HEADER_OFFSET)


def _is_current_index(version: int, sections: list[Section], matrix_shape: tuple[int, ...]) -> bool:
    """Return whether the search kernels of this release can use the stored index."""
    if version != search_index.INDEX_VERSION:
        return False
    expected = search_index.get_index_layout(*matrix_shape)
    return [section[:3] for section in sections] == [
        (tag, tuple(shape), np.dtype(dtype).str) for tag, (shape, dtype) in expected.items()
    ]


class _NativeReader:
    """One sequential pass over a file, so that pipes and compressed files need no seek."""

    def __init__(self, stream: IO[bytes], name: str, config: LoadConfig, is_regular_file: bool) -> None:
        self._stream = stream
        self._name = name
        self._config = config
        self._is_regular_file = is_regular_file
        self._position = 0
        self._metadata: list[bytes] = []  # all bytes outside the sections
        self.pickled_state = b""
        self.arrays: dict[str, Array] = {}
        self.index: Index | None = None

    def _read_metadata(self, size: int) -> bytes:
        self._metadata.append(read_exactly(self._stream, size))
        self._position += size
        return self._metadata[-1]

    def _read_section(self, section: Section, mmap: MmapMode | None, *, verify: bool) -> tuple[Array, bytes | None]:
        if not 0 <= section.offset - self._position < _MAX_GAP_SIZE or section.offset + section.size > self._file_size:
            raise ValueError(f"section {section.tag!r} does not fit offset {section.offset}")
        self._read_metadata(section.offset - self._position)
        self._position += section.size
        aligned = section.tag != MATRIX_TAG
        return read_section(
            self._stream, section, mmap, is_regular_file=self._is_regular_file, verify=verify, aligned=aligned
        )

    def read(self) -> None:
        """Set `pickled_state`, `arrays` and `index`."""
        (header_size,) = struct.unpack("<I", self._read_metadata(layout.HEADER_OFFSET)[-4:])
        if header_size > _MAX_HEADER_SIZE:
            raise ValueError(f"header of {header_size} bytes")
        self._encoded_header = self._read_metadata(header_size)
        self._header = header = json.loads(self._encoded_header)
        if header["version"] > layout.FORMAT_VERSION:
            raise UnreadableModelError(
                f"cannot load {self._name}: it has format version {header['version']}, and this release reads up to "
                f"{layout.FORMAT_VERSION}; upgrade gensim_mmfuse"
            )
        self._file_size = header["size"]
        if self._is_regular_file and (actual_size := os.fstat(self._stream.fileno()).st_size) != self._file_size:
            raise ValueError(f"{actual_size} bytes, expected {self._file_size}")
        if not 0 <= header["state_size"] < self._file_size:
            raise ValueError(f"state of {header['state_size']} bytes")
        self._read_metadata(len(layout.NEW_MODEL_OPCODES))
        self.pickled_state = self._read_metadata(header["state_size"])
        if header["version"] == 1:
            matrix = version1.get_matrix_section(header)
            self.arrays[MATRIX_TAG], _ = self._read_section(matrix, self._config.mmap, verify=False)
            version1.verify_checksum(self._stream, header, self.pickled_state)
        else:
            self._read_sections()

    def _read_sections(self) -> None:
        mmap, _, verify = self._config
        sections = list(map(Section.from_json, self._header["sections"]))
        index_entry = self._header["index"] or {"version": None, "sections": []}
        index_sections = list(map(Section.from_json, index_entry["sections"]))
        checksums = []
        for section in sections:
            mode = "c" if mmap == "r" and section.tag != MATRIX_TAG else mmap  # other attributes stay writable
            self.arrays[section.tag], checksum = self._read_section(section, mode, verify=verify)
            checksums.append(checksum)
        is_current = _is_current_index(index_entry["version"], index_sections, self.arrays[MATRIX_TAG].shape)
        index_arrays = []
        for section in index_sections:  # copy-on-write, so that the index can follow edits
            array, checksum = self._read_section(section, "c" if mmap else None, verify=verify and is_current)
            index_arrays.append(np.asarray(array))
            checksums.append(checksum)

        corrupt_indices = self._find_checksum_mismatches(checksums)
        changed_tags = [sections[index].tag for index in corrupt_indices if index < len(sections)]
        is_editable = self._is_editable()
        if changed_tags and not is_editable:
            raise ValueError(f"checksum mismatch in {changed_tags[0]!r}; verify=False loads it regardless")
        if corrupt_indices and not changed_tags:
            logger.warning("%s: the stored search index is corrupt, and will be rebuilt", self._name)
        if is_current and not corrupt_indices and (verify or not is_editable):
            self.index = Index(*index_arrays)
        if mmap == "r+" and not is_editable:
            self._stream.seek(layout.HEADER_OFFSET + self._encoded_header.index(layout.SEALED_FLAG))
            self._stream.write(layout.EDITABLE_FLAG)
            self._stream.flush()
            os.fsync(self._stream.fileno())  # the flag must reach the disk before any edit

    def _find_checksum_mismatches(self, checksums: list[bytes | None]) -> list[int]:
        """Read the stored checksums, verify the metadata's, and return the indices of the sections that differ."""
        trailer_size = layout.CHECKSUM_SIZE * (len(checksums) + 1)
        if not 0 <= (gap_size := self._file_size - trailer_size - self._position) < _MAX_GAP_SIZE:
            raise ValueError(f"sections end at offset {self._position} of {self._file_size}")
        self._read_metadata(gap_size)
        metadata_checksum, *stored = (read_exactly(self._stream, layout.CHECKSUM_SIZE) for _ in [None, *checksums])
        self._metadata[1] = self._encoded_header.replace(layout.EDITABLE_FLAG, layout.SEALED_FLAG, 1)
        if layout.hash_block(b"".join(self._metadata)) != metadata_checksum:
            raise ValueError("checksum mismatch in the header or the keys")
        return [index for index, checksum in enumerate(checksums) if checksum not in (None, stored[index])]

    def _is_editable(self) -> bool:
        if not self._is_regular_file:
            return layout.EDITABLE_FLAG in self._encoded_header
        self._stream.seek(layout.HEADER_OFFSET)  # another process may have set the flag since the header was read
        return layout.EDITABLE_FLAG in self._stream.read(len(self._encoded_header))


def read_native(stream: IO[bytes], name: str, config: LoadConfig, *, is_regular_file: bool) -> SavedModel:
    """Read a model, without calling any kernel.

    Parameters
    ----------
    stream : binary file object
        Positioned at the start of the model.
    name : str
        The path, or a description of `stream` for error messages.
    config : LoadConfig
        `config.mmap` requires `is_regular_file`.
    is_regular_file : bool
        Whether `stream` is the uncompressed local file `name`.

    Returns
    -------
    SavedModel
        `stored_index` is None unless it is intact, has the current version, and was built for the stored matrix.
    """
    with Path(name).expanduser().open("r+b") if config.mmap == "r+" else contextlib.nullcontext(stream) as stream:
        if config.mmap:
            lock_mapped_file(stream)
        reader = _NativeReader(stream, name, config, is_regular_file)
        try:
            reader.read()
        except UnreadableModelError:
            raise
        except (ValueError, LookupError, TypeError, EOFError, MemoryError, OverflowError, SyntaxError) as error:
            raise UnreadableModelError(f"cannot load {name}: it is truncated or corrupt ({error})") from error
    pickled_state = io.BufferedReader(io.BytesIO(reader.pickled_state + pickle.STOP))  # `peek` speeds up unpickling
    with unpickle.report_unpickling_errors(name):
        state = unpickle.load_pickle(pickled_state, trusted=config.trusted)
        state = state if config.trusted else unpickle.resolve_values(state)
        return SavedModel(state | reader.arrays, reader.index)
