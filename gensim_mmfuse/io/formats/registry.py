"""The table of formats. A module is imported on first use, so that `mmfuse --help` imports no library.

A module that reads has `matches(input_file)` and `read(input_file, config)`. One that writes has `write(model, path)`.
"""

import enum
import os
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig, ReadResult

type _FilePath = str | os.PathLike[str]


class Format(enum.StrEnum):
    """The output formats: the values of `--format`."""

    native = enum.auto()
    text = enum.auto()
    binary = enum.auto()
    glove = enum.auto()
    npz = enum.auto()
    safetensors = enum.auto()
    projector = enum.auto()
    model2vec = enum.auto()
    zip = enum.auto()


class _Writer(NamedTuple):
    module: str
    suffixes: tuple[str, ...] = ()
    keeps_dtype: bool = False  # whether float16 and int8 vectors are stored as such
    function: str = "write"


_WRITERS = {
    Format.native: _Writer("native", (".kv",), keeps_dtype=True),
    Format.text: _Writer("word2vec", (".txt", ".vec"), function="write_text"),
    Format.binary: _Writer("word2vec", (".bin",), function="write_binary"),
    Format.glove: _Writer("word2vec", function="write_glove"),
    Format.npz: _Writer("npz", (".npz",), keeps_dtype=True),
    Format.safetensors: _Writer("safetensors", (".safetensors",), keeps_dtype=True),
    Format.projector: _Writer("projector", (".tsv",)),
    Format.model2vec: _Writer("model2vec", keeps_dtype=True),
    Format.zip: _Writer("zip_archive", (".zip",)),
}
# In the order of detection. word2vec files have no signature, so that module matches any file.
_READERS = ("native", "model2vec", "npz", "zip_archive", "safetensors", "fasttext", "projector", "word2vec")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
# Suffixes of other formats. Any further suffix, such as .model or .pkl, selects the native format.
_FOREIGN_SUFFIXES = frozenset(
    ".7z .ann .annoy .arrow .avro .br .cbor .ckpt .csv .db .faiss .feather .ftz .gguf .h5 .hdf .hdf5 .htm .html "  # noqa: SIM905
    ".json .jsonl .keras .magnitude .mat .msgpack .mtx .ndjson .npy .ods .onnx .orc .parquet .pb .pdf .pt .pth .rar "
    ".rdata .rds .sqlite .sqlite3 .tab .tar .tflite .tfrecord .tgz .usearch .xls .xlsx .xml .yaml .yml .zarr".split()
)


def _import_format(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")


def infer_format(path: _FilePath) -> Format:
    """Return the format that an output path denotes.

    Parameters
    ----------
    path : str or path
        Its last suffix decides, apart from a compression suffix. A trailing slash, or an existing model2vec
        directory, denotes model2vec.

    Returns
    -------
    Format

    Raises
    ------
    ValueError
        If the suffix names a format that this package does not write.
    """
    from gensim_mmfuse.io.streams import split_compression_suffix

    if os.fspath(path).endswith(("/", os.sep)) or is_model2vec_directory(path):
        return Format.model2vec
    suffix = Path(split_compression_suffix(path)[0]).suffix.lower()
    if suffix in _FOREIGN_SUFFIXES or suffix in IMAGE_SUFFIXES:
        supported = ", ".join(suffix for writer in _WRITERS.values() for suffix in writer.suffixes)
        raise ValueError(f"cannot write {path}: the format {suffix} is not supported; use one of {supported}")
    return next((name for name, writer in _WRITERS.items() if suffix in writer.suffixes), Format.native)


def resolve_format(path: _FilePath, file_format: str | None) -> Format:
    """Return `file_format` if it is given and valid, and otherwise `infer_format(path)`."""
    if file_format is None:
        return infer_format(path)
    if file_format not in Format:
        raise ValueError(f"format must be one of {', '.join(Format)}, got {file_format!r}")
    return Format(file_format)


def get_content_format(path: _FilePath, file_format: Format) -> Format:
    """Return `file_format`, or for a zip archive the format of its member."""
    return _import_format("zip_archive").get_member(path)[1] if file_format == Format.zip else file_format


def list_dtype_preserving_formats() -> list[Format]:
    """Return the formats that store float16 and int8 vectors as such."""
    return [name for name, writer in _WRITERS.items() if writer.keeps_dtype]


def is_model2vec_directory(path: _FilePath) -> bool:
    """Return whether `path` is a directory with static vectors in model2vec's layout."""
    directory = Path(path).expanduser()
    return directory.is_dir() and _import_format("model2vec").find_model_directory(directory) is not None


def check_output(path: _FilePath, file_format: Format, inputs: Iterable[object] = ()) -> None:
    """Raise if a file of this output cannot be written, or is one of `inputs`. See `streams.check_writable`."""
    from gensim_mmfuse.io.streams import check_writable

    module = _import_format(_WRITERS[file_format].module)
    getattr(module, "check_output", check_writable)(path, inputs=list(inputs))


def write_vectors(model: "ExportableModel", path: _FilePath, file_format: Format) -> None:
    """Write `model` to `path` in `file_format`."""
    check_output(path, file_format)
    writer = _WRITERS[file_format]
    getattr(_import_format(writer.module), writer.function)(model, path)


def read_vectors(input_file: "InputFile", config: "ReadConfig") -> "ReadResult":
    """Read `input_file` in the format that its content has."""
    module = next(module for module in map(_import_format, _READERS) if module.matches(input_file))
    return module.read(input_file, config)
