"""Casting vectors to a storage dtype without overflow or truncation."""

import numpy as np
import numpy.typing as npt

from gensim_mmfuse.utils.types import Array, Float32Array

_MAX_CODE = 127


def encode_vectors(vectors: Array, dtype: npt.DTypeLike) -> tuple[Array, Float32Array | None]:
    """Convert `vectors` to `dtype`, quantizing each row with its own scale for int8.

    Parameters
    ----------
    vectors : ndarray of shape (row_count, dim)
        Real values.
    dtype : dtype
        The storage dtype.

    Returns
    -------
    stored : ndarray of shape (row_count, dim)
        The values in `dtype`. This is `vectors` itself if it has that dtype.
    scales : ndarray of shape (row_count,) or None
        For int8, the factors that restore the rows. None if `stored` holds the values themselves.

    Raises
    ------
    ValueError
        If a value overflows a float dtype, or an integer dtype cannot represent it.
    """
    dtype = np.dtype(dtype)
    if vectors.dtype == dtype:
        return vectors, None
    if dtype.kind == "f":
        try:
            with np.errstate(over="raise"):
                return vectors.astype(dtype), None
        except FloatingPointError:
            raise ValueError(f"{dtype} cannot hold the vectors' values beyond {np.finfo(dtype.str).max:g}") from None
    with np.errstate(invalid="ignore"):
        stored = vectors.astype(dtype)
    if np.array_equal(stored, vectors):
        return stored, None
    if dtype != np.int8:
        raise ValueError(f"{dtype} cannot hold the vectors' values exactly; convert the model to float32 first")
    values = vectors.astype(np.float32, copy=False)
    scales = np.abs(values).max(axis=1) / np.float32(_MAX_CODE)
    if not np.isfinite(scales).all():
        raise ValueError("int8 cannot hold NaN or infinity, which the vectors contain")
    scales[scales == 0] = 1
    return np.rint(values / scales[:, None]).clip(-_MAX_CODE, _MAX_CODE).astype(np.int8), scales


def decode_vectors(stored: Array, scales: Array | None) -> Array:
    """Invert `encode_vectors` for a row or a matrix: int8 gives float32, and any other dtype is returned as it is."""
    if stored.dtype != np.int8:
        return stored
    return stored.astype(np.float32) if scales is None else np.multiply(stored, scales[..., None], dtype=np.float32)
