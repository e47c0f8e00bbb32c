"""TensorBoard's embedding projector: `NAME.tsv` with the vectors, and `NAME.metadata.tsv` with the keys."""

import io
import re
from pathlib import Path

import numpy as np

from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig, get_keyed_rows, get_string_keys
from gensim_mmfuse.io.streams import check_writable, is_url, open_atomic_output, open_input, split_compression_suffix
from gensim_mmfuse.io.vector_table import VectorTable, build_vector_table
from gensim_mmfuse.io.word2vec.row_parser import ReaderConfig
from gensim_mmfuse.io.word2vec.writer import format_text_rows, split_rows
from gensim_mmfuse.utils.types import Array, FilePath

# A first field that is a number, and is no integer key.
_STARTS_WITH_VALUE = re.compile(rb"(\xef\xbb\xbf)?\s*[-+]?(\d*\.\d+|\d+e|nan|inf)[-+e\d]*[\t\r\n]", re.IGNORECASE)
_UNREPRESENTABLE_KEY = re.compile(r"[\t\r\n]|\A\ufeff|\A\s*\Z")


def get_metadata_path(path: FilePath) -> str:
    """Return the path of the keys that belong to the vectors at `path`."""
    name, compression_suffix = split_compression_suffix(path)
    return f"{name.removesuffix(Path(name).suffix)}.metadata.tsv{compression_suffix}"


def _find_metadata_path(name: str) -> Path | None:
    """Return the metadata file under the name that this package, gensim, or torch and TensorFlow give it."""
    path = Path(name).expanduser()
    candidates = [Path(get_metadata_path(path))]
    if path.name.endswith("_tensor.tsv"):
        candidates.append(path.with_name(path.name.removesuffix("tensor.tsv") + "metadata.tsv"))
    if path.name in ("tensors.tsv", "vectors.tsv"):
        candidates.append(path.with_name("metadata.tsv"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def matches(input_file: InputFile) -> bool:
    """Return whether the file has a metadata file, and begins with a value instead of a key."""
    if is_url(input_file.name) or _find_metadata_path(input_file.name) is None:
        return False
    return not input_file.prefix or bool(_STARTS_WITH_VALUE.match(input_file.prefix))


def _read_keys(path: Path, config: ReaderConfig) -> list[str]:
    """Return the first column. As in the projector, blank lines are skipped and only several columns have a header."""
    with open_input(path) as stream:
        try:
            text = io.TextIOWrapper(stream, config.encoding, config.unicode_errors).read()
        except UnicodeDecodeError as error:
            error.reason += f" in {path}; set encoding= or unicode_errors="
            raise
    lines = [line for line in text.removeprefix("\ufeff").split("\n") if line.strip()]
    return [line.partition("\t")[0] for line in (lines[1:] if lines and "\t" in lines[0] else lines)]


def _read_matrix(input_file: InputFile) -> Array:
    rows: list[Array] = []
    with open_input(input_file.source) as stream:
        for line_number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig", "replace"), 1):
            if not (fields := line.split()):
                continue
            try:
                if rows and len(fields) != len(rows[0]):
                    raise ValueError(f"has {len(fields)} values, {len(rows[0])} expected")
                rows.append(np.array(fields, np.float32))
            except ValueError as error:
                raise ValueError(f"{input_file.name}, line {line_number}: {error}") from error
    return np.array(rows) if rows else np.empty((0, 0), np.float32)


def read(input_file: InputFile, config: ReadConfig) -> VectorTable:
    """Read the vectors, and the keys from the first column of the metadata file."""
    metadata_path = _find_metadata_path(input_file.name)
    assert metadata_path is not None
    keys = _read_keys(metadata_path, config.vector_file)
    return build_vector_table(f"{input_file.name} and {metadata_path}", keys, _read_matrix(input_file))


def check_output(path: FilePath, *, inputs: list[object]) -> None:
    """Apply `check_writable` to both files."""
    if Path(path).expanduser().absolute().parent == Path("/dev") or Path(path).expanduser().is_fifo():
        raise ValueError(f"cannot write {path}: the projector's format has two files, so it needs a regular path")
    for file_path in path, get_metadata_path(path):
        check_writable(file_path, inputs=inputs)


def write(model: ExportableModel, path: FilePath) -> None:
    """Write both files, and replace the existing ones once both are complete."""
    keys = get_string_keys(model)
    if (key := next(filter(_UNREPRESENTABLE_KEY.search, keys), None)) is not None:
        raise ValueError(
            f"the projector's format cannot hold the key {key!r}, which is blank or has a tab or a line end; "
            "remove it, or use .safetensors"
        )
    rows = get_keyed_rows(model)
    with open_atomic_output(get_metadata_path(path)) as metadata, open_atomic_output(path) as stream:
        metadata.write("".join(f"{key}\n" for key in keys).encode())
        metadata.flush()  # a full disk must fail before either file is replaced
        for block in split_rows(rows, model.readonly_vectors.shape[1]):
            lines = format_text_rows(model.decode_rows(rows[block]))
            stream.write(b"".join(line[1:] for line in lines).replace(b" ", b"\t"))
