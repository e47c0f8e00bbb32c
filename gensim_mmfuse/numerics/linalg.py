"""Row normalization, quantization and principal axes."""

import numpy as np

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace
from gensim_mmfuse.utils.types import Array, Float32Array, FloatArray
from mmfuse_kernels.linalg.gates import normalize_rows_into

_MIN_RELATIVE_MOMENT = 1e-6


def normalize_rows(rows: NDArrayOrTensor) -> NDArrayOrTensor:
    """Scale each row to unit norm.

    Parameters
    ----------
    rows : ndarray or tensor of shape (row_count, dim)
        Any real dtype.

    Returns
    -------
    ndarray or tensor of shape (row_count, dim)
        float32, on the device of `rows`. A zero row stays zero.
    """
    if not isinstance(rows, np.ndarray):
        torch = get_namespace(rows)
        rows = rows.float()
        norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64).float()
        return rows / norms.masked_fill(norms == 0, 1)
    source = np.ascontiguousarray(rows, np.promote_types(rows.dtype, np.float32)).view()
    source.flags.writeable = False  # so that all callers share one compiled signature
    out = np.empty(rows.shape, np.float32)
    normalize_rows_into(source, out)
    return out


def quantize_int8(rows: FloatArray) -> Array:
    """Scale each row to a maximum magnitude of 127 and round it to int8, which keeps its direction but not its norm."""
    return np.rint(127 * rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-12)).astype(np.int8)


def compute_principal_axes(rows: FloatArray, max_count: int) -> tuple[Float32Array, Float32Array]:
    """Compute the leading eigenpairs of the second-moment matrix of `rows`, which is not centered.

    Parameters
    ----------
    rows : ndarray of shape (row_count, dim)
        The samples.
    max_count : int
        Maximum number of axes. Axes with a negligible moment are omitted.

    Returns
    -------
    moments : ndarray of shape (axis_count,)
        In descending order.
    axes : ndarray of shape (dim, axis_count)
        Orthonormal columns.
    """
    moments, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    selected = np.flatnonzero(moments > _MIN_RELATIVE_MOMENT * moments[-1])[::-1][:max_count]
    if not len(selected):
        raise ValueError(f"cannot compute principal axes: rows of shape {rows.shape} have zero variance")
    return moments[selected].astype(np.float32), np.ascontiguousarray(axes[:, selected], np.float32)
