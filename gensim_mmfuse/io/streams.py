"""Opening inputs and outputs: compression by suffix, errors that name the file, and atomic replacement."""

import contextlib
import io
import os
import sys
from collections.abc import Buffer, Iterable, Iterator
from pathlib import Path
from typing import IO, Literal, cast

import smart_open
from smart_open.compression import compression_wrapper, get_supported_extensions

from gensim_mmfuse.io.replacement import find_descriptor, open_replacement
from gensim_mmfuse.utils.types import FilePath

type PathOrFile = FilePath | IO[bytes]
type MmapMode = Literal["r", "r+", "c"]

PICKLE_START = b"\x80"
ZIP_SIGNATURE = b"PK\x03\x04"
_COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_HINTS = {
    _COMPRESSION_SIGNATURES: "It is compressed, and compression goes by suffix: add .gz, .bz2, .xz or .zst to its name",
    (ZIP_SIGNATURE,): "It is a zip archive or an Excel workbook: unpack it, or save it as CSV. "
    "load_vectors opens an archive of vectors",
    (b"\xba\x16\x4f\x2f",): "It is a fastText model: open it with load_vectors",
    (b"\xff\xfe", b"\xfe\xff"): "It is UTF-16: save it as UTF-8",
    (PICKLE_START,): "It is a saved model: open it with load or load_vectors",
}
_ZSTD_CHECKSUM_FLAG = 201  # ZSTD_c_checksumFlag. Unlike gzip, bzip2 and xz, Zstandard has no checksum by default.


def get_display_name(source: object) -> str:
    """Return the path of `source`, or the name of a file object, for messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "<stream>"


def make_format_error(path: object, expected: str, start: bytes, advice: str = "") -> ValueError:
    """Return the error for a file that begins with the bytes `start` and is not in the `expected` format."""
    hint = next((hint for signatures, hint in _HINTS.items() if start.startswith(signatures)), advice)
    content = f"it begins {start[:40]!r}" if start else "it is empty"
    return ValueError(
        f"{get_display_name(path)} is not {expected}: {content}" + (f". {hint}" if hint and start else "")
    )


def split_compression_suffix(path: FilePath) -> tuple[str, str]:
    """Return `path` without its compression suffix, and that suffix or an empty string."""
    name = os.fspath(path)
    suffix = Path(name).suffix
    return (name.removesuffix(suffix), suffix) if suffix.lower() in get_supported_extensions() else (name, "")


def is_url(path: object) -> bool:
    """Return whether `path` is a URL."""
    return isinstance(path, str) and "://" in path


def is_uncompressed_file(path: object) -> bool:
    """Return whether `path` names a regular local file without a compression suffix."""
    if not isinstance(path, str | os.PathLike):
        return False
    return not split_compression_suffix(path)[1] and Path(path).expanduser().is_file()


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes from a buffered stream, or raise `EOFError`."""
    content = stream.read(size)
    if len(content) != size:
        raise EOFError(f"end of file after {len(content)} of {size} bytes")
    return content


class _PrefixedStream(io.RawIOBase):
    """`prefix`, then the remainder of `stream`. Closing it leaves `stream` open."""

    def __init__(self, prefix: bytes, stream: IO[bytes], name: str) -> None:
        self._prefix = io.BytesIO(prefix)
        self._stream = stream
        self.name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        content = self._prefix.read(len(view)) or self._stream.read(len(view))
        view[: len(content)] = content
        return len(content)


def peek_prefix(stream: IO[bytes], size: int, name: str) -> tuple[bytes, IO[bytes]]:
    """Return the next `size` bytes of `stream`, and a stream called `name` that still begins with them."""
    prefix = b""
    while len(prefix) < size and (content := stream.read(size - len(prefix))):
        prefix += content
    return prefix, io.BufferedReader(_PrefixedStream(prefix, stream, name))


def _get_binary_stream(stream: IO[bytes]) -> IO[bytes]:
    if not isinstance(stream, io.TextIOBase):
        return stream
    if not hasattr(stream, "buffer"):
        raise TypeError(f"expected a path or a binary file object, got {type(stream).__name__}")
    stream.flush()
    return cast(IO[bytes], stream.buffer)


def _wrap_file_object(file: IO[bytes]) -> IO[bytes]:
    name = get_display_name(file)
    if isinstance(file, io.TextIOWrapper) and file.newlines is not None:  # its buffer is ahead of its position
        raise ValueError(f"cannot read {name} from a text-mode file that is partly read; open it in binary mode")
    prefix, stream = peek_prefix(_get_binary_stream(file), 8, name)
    # The result of gzip.open has the name of the compressed file too.
    return compression_wrapper(stream, "rb", filename=name) if prefix.startswith(_COMPRESSION_SIGNATURES) else stream


def _is_decompression_error(error: Exception) -> bool:
    return type(error).__module__.endswith(("zlib", "lzma", "zstd", "zipfile"))


@contextlib.contextmanager
def open_input(path: PathOrFile) -> Iterator[IO[bytes]]:
    """Open an input for buffered reading, and decompress it by suffix.

    Parameters
    ----------
    path : path, URL or binary file object
        A file object is read from its current position, and left open.

    Yields
    ------
    binary file object
    """
    name = get_display_name(path)
    with smart_open.open(name, "rb") if isinstance(path, str | os.PathLike) else _wrap_file_object(path) as stream:
        try:
            yield stream
        except Exception as error:  # decompressors do not name the file
            if name in str(error) or not (isinstance(error, OSError | EOFError) or _is_decompression_error(error)):
                raise
            raise (EOFError if isinstance(error, EOFError) else OSError)(f"{name}: {error}") from error


def _iter_input_paths(inputs: object) -> Iterator[Path]:
    """Yield the existing local paths among `inputs`, with or without a source prefix such as `images:`."""
    if isinstance(inputs, list | tuple | set):
        for item in inputs:
            yield from _iter_input_paths(item)
    elif isinstance(inputs, str | os.PathLike):
        for name in filter(None, (os.fspath(inputs), os.fspath(inputs).partition(":")[2])):
            if os.path.exists(path := os.path.expanduser(name)):  # noqa: PTH110, PTH111 (never raise)
                yield Path(path)


def _check_not_input(path: FilePath, target: Path, inputs: Iterable[object]) -> None:
    for input_path in _iter_input_paths(list(inputs)):
        if input_path.samefile(target):
            raise ValueError(f"cannot write {path}: it is also the input {input_path}; choose another output path")
        if target.is_relative_to(input_path.resolve()):
            with open_input(target) as stream:
                if stream.read(1) not in (b"", PICKLE_START):  # a saved model is the output of an earlier run
                    raise ValueError(
                        f"cannot write {path}: it is an existing file in the input directory {input_path}; "
                        "choose another output path"
                    )


def check_writable(path: FilePath, *, inputs: Iterable[object] = ()) -> None:
    """Raise before a long computation if its output cannot be written, or would overwrite one of its inputs.

    Parameters
    ----------
    path : path or URL
        The output file.
    inputs : iterable, optional
        The input files, directories and sources, or lists of them. Other items, such as None, are ignored. Links and
        different spellings of a path count as the same file.
    """
    if is_url(path) or find_descriptor(Path(path).expanduser()) is not None:
        return
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no directory {target.parent}")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: permission denied")
    if target.is_file():
        _check_not_input(path, target, inputs)


def _open_uncompressed_output(path: FilePath, append: bool) -> contextlib.AbstractContextManager[IO[bytes]]:
    mode = "ab" if append else "wb"
    if is_url(path):
        return cast(IO[bytes], smart_open.open(os.fspath(path), mode, compression="disable"))
    local_path = Path(path).expanduser()
    if (descriptor := find_descriptor(local_path)) is not None:  # reopening would truncate a file behind `>>`
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
        return os.fdopen(os.dup(descriptor), "wb")
    if local_path.is_fifo() or local_path.is_char_device():
        return local_path.open(mode)
    check_writable(path)
    return open_replacement(local_path, append=append)


@contextlib.contextmanager
def open_atomic_output(path: PathOrFile, *, append: bool = False) -> Iterator[IO[bytes]]:
    """Open an output, compressed by suffix, that replaces `path` only once it is complete.

    Parameters
    ----------
    path : path, URL or binary file object
        A file object, a pipe or a device is written directly. A file object is left open.
    append : bool, default=False
        Whether the new content follows the existing content.

    Yields
    ------
    binary file object
    """
    if not isinstance(path, str | os.PathLike):
        yield _get_binary_stream(path)
        return
    suffix = split_compression_suffix(path)[1].lower()
    arguments = {"options": {_ZSTD_CHECKSUM_FLAG: 1}} if suffix == ".zst" else None
    with _open_uncompressed_output(path, append) as file:
        if not suffix:
            yield file
            return
        with compression_wrapper(file, "wb", suffix, compression_kwargs=arguments) as stream:
            yield stream
