"""A `.safetensors` file, with the tensors `vectors` and, for int8, `row_scales`. The keys are JSON in its metadata."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig, get_stored_arrays, get_string_keys
from gensim_mmfuse.io.streams import PathOrFile, get_display_name, open_atomic_output
from gensim_mmfuse.io.vector_table import VectorTable, build_vector_table
from gensim_mmfuse.utils.types import Array

FORMAT_TAG = "gensim_mmfuse.vectors"
_VERSION = "1"
_MAX_KEY_BYTES = 99_000_000  # the library limits the header to 100 MB


def matches(input_file: InputFile) -> bool:
    """Return whether the file begins with a uint64 header size and a JSON object."""
    return input_file.prefix[4:9] == b"\0\0\0\0{"


@contextlib.contextmanager
def open_tensors(path: Path, name: str) -> Iterator[Any]:
    """Yield the `safe_open` handle of `path`, and convert the library's errors to a `ValueError` that has `name`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, TypeError, json.JSONDecodeError) as error:  # TypeError: a dtype that NumPy lacks
        raise ValueError(f"cannot load {name}: {error}") from error


def read_tensors(file: Any, *tags: str) -> dict[str, Array]:
    """Return those of the tensors `tags` that the result of `open_tensors` has."""
    return {tag: file.get_tensor(tag) for tag in set(tags).intersection(file.keys())}


def read(input_file: InputFile, config: ReadConfig) -> VectorTable:
    """Read a file that `write` wrote."""
    name = input_file.name
    with input_file.open_seekable() as path, open_tensors(path, name) as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT_TAG or "keys" not in metadata:
            raise ValueError(
                f"{name} is a safetensors file without keys. For a model2vec model, pass its directory; "
                "for a text encoder, hf:DIRECTORY"
            )
        if metadata.get("version") != _VERSION:
            raise ValueError(f"cannot load {name}: it has version {metadata.get('version')}; upgrade gensim_mmfuse")
        keys = json.loads(metadata["keys"])
        return build_vector_table(
            name, keys, file.get_tensor("vectors"), read_tensors(file, "row_scales").get("row_scales")
        )


def write(model: ExportableModel, path: PathOrFile) -> None:
    """Write the matrix in its stored dtype."""
    from safetensors.numpy import save

    keys = json.dumps(get_string_keys(model), ensure_ascii=False, separators=(",", ":"))
    if len(json.dumps(keys, ensure_ascii=False).encode()) > _MAX_KEY_BYTES:
        raise ValueError(f"cannot write {get_display_name(path)}: the keys exceed a safetensors header's 100 MB")
    with open_atomic_output(path) as stream:
        stream.write(save(get_stored_arrays(model), {"format": FORMAT_TAG, "version": _VERSION, "keys": keys}))
