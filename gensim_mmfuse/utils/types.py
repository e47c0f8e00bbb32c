"""Type aliases shared by all packages."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]  # any dtype, such as a stored matrix (float or int8)
FloatArray = npt.NDArray[np.floating]
Float32Array = npt.NDArray[np.float32]
Float64Array = npt.NDArray[np.float64]
IntArray = npt.NDArray[np.integer]
BoolArray = npt.NDArray[np.bool_]
ByteArray = npt.NDArray[np.uint8]

FilePath = str | os.PathLike[str]
Paths = FilePath | Iterable[FilePath]
Key = str | int | np.integer

type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None


def to_path_list(paths: Paths) -> list[FilePath]:
    """Return `paths` as a list; a single path becomes a list of one element."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
