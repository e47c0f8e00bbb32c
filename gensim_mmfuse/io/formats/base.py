"""The types that the format modules share."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from gensim_mmfuse.io.native.reader import LoadConfig, SavedModel
from gensim_mmfuse.io.streams import (
    PathOrFile,
    get_display_name,
    is_uncompressed_file,
    open_atomic_output,
    open_input,
    peek_prefix,
    split_compression_suffix,
)
from gensim_mmfuse.io.vector_table import VectorTable
from gensim_mmfuse.io.word2vec.row_parser import ReaderConfig
from gensim_mmfuse.utils.types import Array, FilePath, Float32Array, IntArray, Key

_PREFIX_SIZE = 1024

type ReadResult = VectorTable | SavedModel


class ReadConfig(NamedTuple):
    """The options for saved models, and those for vector files."""

    saved_model: LoadConfig
    vector_file: ReaderConfig


class InputFile(NamedTuple):
    """An input, with its first decompressed bytes. A directory has an empty `prefix`."""

    name: str
    prefix: bytes
    source: PathOrFile  # the path of a directory or a regular file; otherwise a stream that can be read once

    @contextlib.contextmanager
    def open_seekable(self) -> Iterator[Path]:
        """Yield the path of the file, or of a temporary copy if it is compressed, remote or a stream."""
        if is_uncompressed_file(self.source):
            yield Path(self.name).expanduser()
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "input")
            with open_input(self.source) as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield path


@contextlib.contextmanager
def open_input_file(source: PathOrFile, name: str | None = None) -> Iterator[InputFile]:
    """Open `source` for format detection, without consuming any byte of a pipe. Messages call it `name`."""
    name = name or get_display_name(source)
    if not hasattr(source, "read") and Path(name).expanduser().is_dir():
        yield InputFile(name, b"", source)
        return
    with open_input(source) as stream:
        prefix, complete_stream = peek_prefix(stream, _PREFIX_SIZE, name)
        yield InputFile(name, prefix, source if is_uncompressed_file(source) else complete_stream)


@contextlib.contextmanager
def open_archive_output(path: FilePath) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive that replaces `path` once it is complete."""
    if suffix := split_compression_suffix(path)[1]:
        raise ValueError(f"cannot write {path}: an archive cannot be compressed again; remove {suffix}")
    with open_atomic_output(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        yield archive


class ExportableModel(Protocol):
    """The members of `MultimodalKeyedVectors` that the writers use."""

    @property
    def index_to_key(self) -> list[Key | None]:
        """The key of each row, or None for a preallocated row."""

    @property
    def readonly_vectors(self) -> Array:
        """The matrix as stored."""

    @property
    def row_scales(self) -> Float32Array | None:
        """The scale of each row of an int8 matrix."""

    @property
    def has_custom_vectors(self) -> bool:
        """Whether a subclass overrides `get_vector`."""

    def decode_rows(self, rows: IntArray, /) -> Array:
        """Return the float values of `rows`."""

    def save(self, path: PathOrFile, /) -> None:
        """Write the native format."""

    def save_word2vec_format(self, path: PathOrFile, /, *, binary: bool, write_header: bool) -> None:
        """Write the word2vec format."""


def get_keyed_rows(model: ExportableModel) -> IntArray:
    """Return the indices of the rows that have a key."""
    keys = model.index_to_key
    if len(keys) != len(model.readonly_vectors):
        raise ValueError(f"the model has {len(keys)} keys but {len(model.readonly_vectors)} vectors")
    return np.flatnonzero([key is not None for key in keys])


def get_string_keys(model: ExportableModel) -> list[str]:
    """Return the key of each of `get_keyed_rows(model)` as a string."""
    keys = [str(key) for key in model.index_to_key if key is not None]
    if len(set(keys)) < len(keys):
        raise ValueError("two keys are equal as strings, such as 7 and '7'; only the native format can hold both")
    return keys


def get_stored_arrays(model: ExportableModel) -> dict[str, Array]:
    """Return the contiguous "vectors" of the rows that have a key, and for int8 their "row_scales"."""
    rows = get_keyed_rows(model)
    if model.has_custom_vectors:
        return {"vectors": model.decode_rows(rows)}
    selection = slice(None) if len(rows) == len(model.index_to_key) else rows
    arrays = {"vectors": model.readonly_vectors, "row_scales": model.row_scales}
    return {tag: np.ascontiguousarray(array[selection]) for tag, array in arrays.items() if array is not None}
