"""The quantized index over a range of a matrix's columns."""

import math

import numpy as np
import numpy.typing as npt

from gensim_mmfuse.utils.types import Array, Float64Array, IntArray
from mmfuse_kernels.linalg.cosine import compute_row_norms
from mmfuse_kernels.linalg.pooling import sum_segments
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.search import quantization
from mmfuse_kernels.search.layout import (
    OVERREAD_BYTES,
    PLANE_TERM_COUNT,
    RECORD_TERM_COUNT,
    ROWS_PER_BLOCK,
    ROWS_PER_GROUP,
    Index,
    get_rotated_dim,
)

# Version of the index encoding. A stored index of another version is discarded and rebuilt.
INDEX_VERSION = 2
_MAX_SAMPLED_ROWS = 2048


def is_indexable(row_count: int, column_count: int) -> bool:
    """Return whether an index can pay for its dense rotation, which has `column_count` squared elements."""
    return column_count <= 1024 or column_count <= min(row_count, 8192)


def get_index_layout(row_count: int, column_count: int) -> dict[str, tuple[tuple[int, ...], npt.DTypeLike]]:
    """Return the shape and dtype of each array of an index, by its tag in a file, in the order of `Index`'s fields."""
    block_count = math.ceil(row_count / ROWS_PER_BLOCK)
    dim = get_rotated_dim(column_count)
    record_size = dim // 2 + 2 * RECORD_TERM_COUNT
    return {
        "sign_plane": ((block_count, dim // 8, ROWS_PER_BLOCK), np.uint8),
        "second_plane": ((block_count, dim // 8, ROWS_PER_BLOCK), np.uint8),
        "terms": ((block_count, PLANE_TERM_COUNT, ROWS_PER_BLOCK), np.int16),
        "records": ((ROWS_PER_BLOCK * block_count + math.ceil(OVERREAD_BYTES / record_size), record_size), np.uint8),
        "hashes": ((ROWS_PER_BLOCK * block_count // ROWS_PER_GROUP,), np.uint64),
        "direction": ((column_count,), np.float32),
    }


def build_row_mask(rows: IntArray, row_count: int) -> IntArray:
    """Build the `allowed` mask of a `SearchFilter`: a bit for each of `row_count` rows, set for `rows`."""
    is_listed = np.zeros(ROWS_PER_BLOCK * math.ceil(row_count / ROWS_PER_BLOCK), bool)
    is_listed[rows] = True
    return np.packbits(is_listed, bitorder="little").view("<i8")


def _allocate_index(row_count: int, column_count: int) -> Index:
    return Index(*(allocate_aligned(*form) for form in get_index_layout(row_count, column_count).values()))


def _compute_mean_direction(matrix: Array, columns: range) -> Float64Array:
    sample = np.ascontiguousarray(matrix[:: len(matrix) // _MAX_SAMPLED_ROWS + 1, columns.start : columns.stop])
    sample.flags.writeable = False  # like the matrix, which avoids compiling the kernels twice
    norms = compute_row_norms(sample)
    rows = np.flatnonzero((norms > 1e-300) & np.isfinite(norms))
    total = np.zeros((1, len(columns)))
    sum_segments(sample, 0, rows, np.array([0, len(rows)]), np.ones(len(rows)), True, 0.0, total)
    return total[0] / (np.linalg.norm(total) or 1.0)


class ColumnIndex:
    """An index, and the groups of rows that were edited since its last update.

    Parameters
    ----------
    columns : range
        The indexed columns of the matrix.
    arrays : Index, optional
        A stored index. By default the first update builds one.
    """

    def __init__(self, columns: range, arrays: Index | None = None) -> None:
        self.columns = columns
        self.arrays = arrays or _allocate_index(0, len(columns))
        self.edited_groups: set[int] = set()
        self._centered_row_count = ROWS_PER_BLOCK * len(self.arrays.terms)

    def mark_edited(self, rows: IntArray | list[int]) -> None:
        """Record that `rows` may have changed or were appended."""
        if isinstance(rows, list):
            self.edited_groups.update(row // ROWS_PER_GROUP for row in rows)
        else:
            self.edited_groups.update(np.unique(rows // ROWS_PER_GROUP).tolist())

    def update(self, matrix: Array, *, check_all: bool) -> None:
        """Encode the changed rows among the marked ones or, with `check_all`, among all.

        After an exception at any point, the same call completes the update.
        """
        arrays = self.arrays
        is_rebuilt = len(matrix) > 2 * self._centered_row_count  # the old rows' mean may no longer be typical
        if is_rebuilt:
            arrays = _allocate_index(len(matrix), len(self.columns))
            arrays.direction[:] = _compute_mean_direction(matrix, self.columns)
        elif len(matrix) > ROWS_PER_BLOCK * len(arrays.terms):
            arrays = _allocate_index(len(matrix) + len(matrix) // 16, len(self.columns))
            for grown, previous in zip(arrays, self.arrays, strict=True):
                grown[: len(previous)] = previous
        if check_all or is_rebuilt:
            groups = np.arange(math.ceil(len(matrix) / ROWS_PER_GROUP))
        else:
            groups = np.fromiter(self.edited_groups, np.int64)
        quantization.update_index(matrix, self.columns.start, arrays, groups)
        self.arrays = arrays
        if is_rebuilt:
            self._centered_row_count = len(matrix)
        self.edited_groups.clear()
