"""The float16 encoding of unit vectors on a torch device, its error bound, and the cached copy of a matrix.

An encoded vector has a bias column after its values. It is 1 in a query, so the matrix product itself gives special
rows a score below every cosine, and no pass over the scores is needed to mask them.
"""

import threading
import weakref

import numpy as np
import torch
from torch import Tensor

from gensim_mmfuse.utils.devices import get_workspace_bytes
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray
from mmfuse_kernels.search.layout import ROWS_PER_GROUP, Index

UNDEFINED_SCORE = -4.0  # of a zero or non-finite row, whose cosine is NaN and ranks last
PADDING_SCORE = -16.0  # of a row that only pads a block

_COLUMN_ALIGNMENT = 16  # tensor cores need aligned rows
_ENCODING_BYTES_PER_VALUE = 32  # the uploaded value and its float64 temporaries
_MAX_VALUES_PER_UPLOAD = 1 << 24


def compute_error_bound(dim: int) -> float:
    """Bound the difference between a float16 product of encoded vectors and the exact cosine.

    By the Cauchy-Schwarz inequality, the absolute products of two unit vectors sum to at most 1. The terms are:

    - rounding the row, the query and the result to float16, each with relative error 2**-11;
    - rounding values in float16's subnormal range, each with absolute error 2**-25, in the row and in the query;
    - `dim` float32 additions, which tensor cores may truncate (2**-22 each).

    The factor 1.01 covers the products of these terms and the float32 rounding of unit vectors, scores and thresholds.
    """
    return 1.01 * (3 * 2.0**-11 + 2 * dim**0.5 * 2.0**-25 + dim * 2.0**-22)


def get_encoded_dim(dim: int) -> int:
    """Return the column count of encoded vectors: `dim` values, the bias, and zeros for alignment."""
    return (dim // _COLUMN_ALIGNMENT + 1) * _COLUMN_ALIGNMENT


def encode_queries(queries: FloatArray, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the encoding of unit `queries` and a mask of the finite ones. The others are encoded as zero vectors."""
    values = torch.from_numpy(queries).to(device)
    is_finite = values.isfinite().all(dim=1)
    encoded = values.new_zeros((len(values), get_encoded_dim(values.shape[1])), dtype=torch.float16)
    encoded[:, : values.shape[1]] = values.where(is_finite[:, None], 0)
    encoded[:, values.shape[1]] = 1
    return encoded, is_finite


def encode_rows(rows: Array, device: torch.device) -> Tensor:
    """Upload `rows` of any scale, in the kernels' dtypes, and return their encoding."""
    rows = np.ascontiguousarray(rows.view(np.float16) if rows.dtype == np.uint16 else rows)
    values = torch.tensor(rows, device=device).double()
    values /= values.abs().amax(dim=1, keepdim=True)  # so that no square overflows or underflows
    values /= torch.linalg.vector_norm(values, dim=1, keepdim=True)
    is_undefined = values.isnan().any(dim=1)
    encoded = values.new_zeros((len(values), get_encoded_dim(values.shape[1])), dtype=torch.float16)
    encoded[:, : values.shape[1]] = values.masked_fill_(is_undefined[:, None], 0)
    encoded[:, values.shape[1]] = is_undefined * UNDEFINED_SCORE
    return encoded


class DeviceMatrix:
    """Encoded rows of a matrix. They stay on the device if they fit, and are otherwise uploaded for every block.

    Parameters
    ----------
    device : torch.device
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._rows: Tensor | None = None
        self._hashes: Array = np.empty(0, np.uint64)  # of each group of rows, as of its upload
        self._lock = threading.Lock()

    @torch.inference_mode()  # so that a copy made in a caller's inference mode can be updated outside it
    def update_rows(self, matrix: Array, hashes: Array) -> None:
        """Upload the groups of rows of `matrix` whose entry in the index's `hashes` changed since the last call."""
        hashes = hashes[: -(-len(matrix) // ROWS_PER_GROUP)].copy()
        shape = len(matrix), get_encoded_dim(matrix.shape[1])
        with self._lock:
            rows, self._rows = self._rows, None  # an interrupt must not leave a partly updated copy
            if rows is not None and rows.shape == shape:
                stale_groups = np.flatnonzero(hashes != self._hashes)
            else:
                del rows
                if 2 * shape[0] * shape[1] > get_workspace_bytes(self.device):
                    return
                rows = torch.empty(shape, dtype=torch.float16, device=self.device)
                stale_groups = np.arange(len(hashes))
            stale_rows = (ROWS_PER_GROUP * stale_groups[:, None] + np.arange(ROWS_PER_GROUP)).ravel()
            for indices in self._split_indices(stale_rows[stale_rows < len(matrix)], matrix.shape[1]):
                rows[torch.from_numpy(indices)] = encode_rows(_take_rows(matrix, indices), self.device)
            self._hashes = hashes
            self._rows = rows

    def gather_rows(self, matrix: Array, indices: IntArray, padded_count: int) -> Tensor:
        """Return the encoding of ``matrix[indices]``, for sorted `indices`, padded to `padded_count` rows."""
        dim = matrix.shape[1]
        block = torch.empty((padded_count, get_encoded_dim(dim)), dtype=torch.float16, device=self.device)
        block[len(indices) :] = 0
        block[len(indices) :, dim] = PADDING_SCORE
        with self._lock:
            if self._rows is not None:
                torch.index_select(self._rows, 0, torch.from_numpy(indices).to(self.device), out=block[: len(indices)])
                return block
        offset = 0
        for chunk in self._split_indices(indices, dim):
            block[offset : offset + len(chunk)] = encode_rows(_take_rows(matrix, chunk), self.device)
            offset += len(chunk)
        return block

    def _split_indices(self, indices: IntArray, dim: int) -> list[IntArray]:
        if not len(indices):
            return []
        value_count = min(get_workspace_bytes(self.device) // _ENCODING_BYTES_PER_VALUE, _MAX_VALUES_PER_UPLOAD)
        chunk_size = value_count // dim + 1
        return [indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)]


def _take_rows(matrix: Array, indices: IntArray) -> Array:
    """Return ``matrix[indices]`` for sorted, distinct `indices`, as a view if they are consecutive."""
    return matrix[indices[0] : indices[-1] + 1] if indices[-1] - indices[0] < len(indices) else matrix[indices]


_device_matrices: dict[int, dict[torch.device, DeviceMatrix]] = {}


def get_device_matrix(matrix: Array, index: Index, device: torch.device) -> DeviceMatrix:
    """Return the up-to-date device copy of `matrix`, which is cached for the lifetime of `index`.

    Parameters
    ----------
    matrix : ndarray of shape (row_count, dim)
        The columns that `index` covers.
    index : Index
        Up-to-date index of `matrix`. Its hashes identify the rows that changed.
    device : torch.device

    Returns
    -------
    DeviceMatrix
    """
    key = id(index.hashes)
    if key not in _device_matrices:
        weakref.finalize(index.hashes, _device_matrices.pop, key, None)
    device_matrix = _device_matrices.setdefault(key, {}).setdefault(device, DeviceMatrix(device))
    device_matrix.update_rows(matrix, index.hashes)
    return device_matrix
