"""NumPy's `.npz` archive, with the arrays `keys`, `vectors` and, for int8, `row_scales`."""

import zipfile
from collections.abc import Callable

import numpy as np

from gensim_mmfuse.io.formats.base import (
    ExportableModel,
    InputFile,
    ReadConfig,
    get_stored_arrays,
    get_string_keys,
    open_archive_output,
)
from gensim_mmfuse.io.streams import ZIP_SIGNATURE, get_display_name
from gensim_mmfuse.io.vector_table import VectorTable, build_vector_table
from gensim_mmfuse.utils.types import Array, FilePath

_MAX_KEY_ARRAY_SIZE = 1 << 31
_NAME_SIZE_OFFSET = 26  # in a zip member's local header
_NAME_OFFSET = 30


def matches(input_file: InputFile) -> bool:
    """Return whether the file is a zip archive whose first member is a `.npy` file."""
    prefix = input_file.prefix
    name_size = int.from_bytes(prefix[_NAME_SIZE_OFFSET : _NAME_SIZE_OFFSET + 2], "little")
    return prefix.startswith(ZIP_SIGNATURE) and prefix[_NAME_OFFSET : _NAME_OFFSET + name_size].endswith(b".npy")


def _select_array(name: str, arrays: dict[str, Array], tag: str, is_candidate: Callable[[Array], bool]) -> Array:
    """Return the candidate called `tag`, or the only candidate."""
    candidates = {array_name: array for array_name, array in arrays.items() if is_candidate(array)}
    if tag not in candidates and len(candidates) != 1:
        contents = ", ".join(f"{array_name} ({array.dtype}, {array.shape})" for array_name, array in arrays.items())
        raise ValueError(f"{name}: expected a 1-D string array 'keys' and a 2-D array 'vectors', got {contents}")
    return candidates.get(tag, next(iter(candidates.values())))


def read(input_file: InputFile, config: ReadConfig) -> VectorTable:
    """Read an archive with one matrix and one array of strings. Object arrays, which are pickles, must be trusted."""
    name = input_file.name
    try:
        with (
            input_file.open_seekable() as path,
            path.open("rb") as file,
            np.load(file, allow_pickle=config.saved_model.trusted) as archive,
        ):
            arrays = {tag: np.asarray(array) for tag, array in archive.items()}
    except (ValueError, zipfile.BadZipFile) as error:
        advice = "; pass trusted=True if you trust the file" if "allow_pickle" in str(error) else ""
        raise ValueError(f"cannot load {name}: {error}{advice}") from error
    keys = _select_array(name, arrays, "keys", lambda array: array.ndim == 1 and array.dtype.kind in "USOT")
    vectors = _select_array(name, arrays, "vectors", lambda array: array.ndim == 2)
    if keys.dtype.kind == "S":
        keys = np.strings.decode(keys, config.vector_file.encoding, config.vector_file.unicode_errors)
    return build_vector_table(name, keys.tolist(), vectors, arrays.get("row_scales"))


def write(model: ExportableModel, path: FilePath) -> None:
    """Write an archive that `np.load` opens without `allow_pickle`."""
    keys = get_string_keys(model)
    name = get_display_name(path)
    max_length = max(map(len, keys), default=0)
    if 4 * max_length * len(keys) > _MAX_KEY_ARRAY_SIZE:
        raise ValueError(
            f"cannot write {name}: NumPy pads all {len(keys):,} keys to the longest, of {max_length:,} characters, "
            "which exceeds 2 GiB; use .safetensors"
        )
    if (key := next((key for key in keys if key.endswith("\0")), None)) is not None:
        raise ValueError(f"cannot write {name}: NumPy would drop the last character of {key!r}; use .safetensors")
    arrays = {"keys": np.array(keys, np.str_), **get_stored_arrays(model)}
    with open_archive_output(path) as archive:
        for tag, array in arrays.items():
            member = zipfile.ZipInfo(f"{tag}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED if tag == "keys" else zipfile.ZIP_STORED  # mostly padding
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
