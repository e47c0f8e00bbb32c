"""Keys and their matrix: the content of every format but a saved model."""

import logging
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.utils.types import Array, Float32Array

logger = logging.getLogger(__name__)


class VectorTable(NamedTuple):
    """Each key's row index in row order, the matrix, and the scale of each row if the matrix is int8."""

    key_to_index: dict[str, int]
    vectors: Array
    row_scales: Float32Array | None = None


def warn_duplicate_keys(name: str, duplicates: list[str]) -> None:
    """Log that the file `name` had further rows for the keys `duplicates`, if any."""
    if duplicates:
        logger.warning("%s: ignored %d rows with a duplicate key, such as %r", name, len(duplicates), duplicates[0])


def build_vector_table(name: str, keys: list[str], vectors: Array, row_scales: Array | None = None) -> VectorTable:
    """Validate the arrays of a file, and keep the first row of each key.

    Parameters
    ----------
    name : str
        The file, for messages.
    keys : list of str
        The key of each row.
    vectors : ndarray of shape (len(keys), dim)
        Floats or integers. Of the integer dtypes, only int8 is kept.
    row_scales : ndarray of shape (len(keys),), optional
        A factor for each row.

    Returns
    -------
    VectorTable
    """
    if vectors.ndim != 2 or len(vectors) != len(keys) or vectors.dtype.kind not in "fiu":
        raise ValueError(
            f"{name}: expected a numeric matrix with a row for each of {len(keys)} keys, "
            f"got {vectors.dtype} of shape {vectors.shape}"
        )
    if row_scales is not None and row_scales.shape != (len(keys),):
        raise ValueError(f"{name}: expected {len(keys)} row scales, got shape {row_scales.shape}")
    if vectors.dtype == np.int8:
        row_scales = np.ones(len(keys), np.float32) if row_scales is None else row_scales.astype(np.float32)
    # The search ranks int8 codes without their scales, which must therefore preserve each row's direction.
    if row_scales is not None and (vectors.dtype != np.int8 or vectors[~(row_scales > 0)].any()):
        vectors = np.multiply(vectors, row_scales[:, None], dtype=np.float32)
        row_scales = None
    is_kept_dtype = vectors.dtype.kind == "f" or row_scales is not None
    vectors = np.require(vectors, vectors.dtype.newbyteorder("=") if is_kept_dtype else np.float32, ["C", "W", "O"])

    key_to_index = dict(zip(keys, range(len(keys)), strict=True))
    if len(key_to_index) == len(keys):
        return VectorTable(key_to_index, vectors, row_scales)
    first_rows: dict[str, int] = {}
    warn_duplicate_keys(name, [key for row, key in enumerate(keys) if first_rows.setdefault(key, row) != row])
    rows = list(first_rows.values())
    return build_vector_table(name, list(first_rows), vectors[rows], None if row_scales is None else row_scales[rows])
