"""A matrix that keeps its search indexes and row norms consistent with writes by outside code."""

from typing import NamedTuple

import numpy as np

from gensim_mmfuse.search.index import ColumnIndex, get_index_layout, is_indexable
from gensim_mmfuse.search.locking import synchronized
from gensim_mmfuse.search.matrix_buffer import MIN_PAGE_TRACKING_BYTES, MatrixBuffer, Version, get_buffer_owner
from gensim_mmfuse.utils.types import Array, FloatArray
from mmfuse_kernels.linalg.cosine import compute_cosines, compute_row_norms
from mmfuse_kernels.search.quantization import Index

__all__ = ["TrackedMatrix", "get_buffer_owner", "to_kernel_array"]

_MAX_BLAS_VALUES = 1 << 21
_KERNEL_DTYPES = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int8)


def to_kernel_array(array: Array) -> Array:
    """Return `array` in a dtype that the kernels read. float16 is passed as its bits."""
    if array.dtype in _KERNEL_DTYPES:
        return array
    return array.view(np.uint16) if array.dtype == np.float16 else array.astype(np.float64)


class _Norms(NamedTuple):
    values: FloatArray
    version: Version | None
    training_export_count: int | None  # None if gensim was training
    are_moderate: bool  # no dot product can overflow or underflow


class TrackedMatrix:
    """The rows of a model. `view` reads them; `export_array` and `edit` are the only ways to write.

    Parameters
    ----------
    array : ndarray of shape (row_count, dim)
        Used without a copy.
    index : Index, optional
        A stored index of all columns. It must match `array`, and the caller must not write to `array` afterward.
    """

    def __init__(self, array: Array, index: Index | None = None) -> None:
        if array.ndim != 2:
            raise ValueError(f"vectors must be a 2-D array, got shape {array.shape}")
        self.columns = range(array.shape[1])
        # The dtype of scores: float16 is too coarse to rank by.
        self.precision: np.dtype[np.floating] = np.dtype(
            np.float32 if array.dtype in (np.int8, np.float16, np.float32) else np.float64
        )
        self._buffer = MatrixBuffer(array, len(array))
        self._indexes: dict[range, ColumnIndex] = {}
        self._index_versions: dict[range, Version | None] = {}
        self._norms: _Norms | None = None
        if index is not None:
            self._buffer.start_page_tracking()
            self._indexes[self.columns] = ColumnIndex(self.columns, index)
            self._index_versions[self.columns] = self._buffer.poll_version(ignore_references=True)

    @property
    def view(self) -> Array:
        """The rows, read-only."""
        return self._buffer.view

    @property
    def data(self) -> Array:
        """`view` in a dtype that the kernels read."""
        return to_kernel_array(self._buffer.view)

    def holds(self, array: Array) -> bool:
        """Return whether `array` is the array that `export_array` returns."""
        return array is self._buffer.array and array.shape == self.view.shape

    def export_array(self) -> Array:
        """Return the writable rows, for code that may write to them now or later."""
        return self._buffer.export_array()

    def is_exported(self) -> bool:
        """Return whether outside code in this process may hold a writable reference to the rows."""
        return self._buffer.is_exported()

    def has_index(self, columns: range) -> bool:
        """Return whether an index of `columns` has been built or loaded."""
        return columns in self._indexes

    def index(self, columns: range) -> Index:
        """Return the index of `columns`, built or updated as necessary."""
        version = self._buffer.poll_version()
        # `edited_groups` is read first: an update discards the version before it clears the groups.
        index = self._indexes.get(columns)
        if index is None or index.edited_groups or version is None or version != self._index_versions.get(columns):
            return self._update_index(columns)
        return index.arrays

    @synchronized
    def _update_index(self, columns: range) -> Index:
        self._buffer.start_page_tracking()
        version = self._buffer.poll_version()
        # Until the update completes, other threads wait for it, and an interrupt causes a check of all rows.
        rows = self._buffer.get_written_rows(self._index_versions.pop(columns, None), version)
        index = self._indexes.get(columns) or ColumnIndex(columns)
        if rows is not None:
            index.mark_edited(rows)
        if rows is None or index.edited_groups:
            index.update(self.data, check_all=rows is None)
        self._indexes[columns] = index
        self._index_versions[columns] = version
        return index.arrays

    def index_to_store(self) -> Index | None:
        """Return the index of all columns without extra capacity, or `None` if the matrix is stored without one."""
        if self.view.itemsize < 4 or not is_indexable(*self.view.shape):
            return None
        layout = get_index_layout(*self.view.shape).values()
        return Index._make(
            array[: shape[0]] for array, (shape, _) in zip(self.index(self.columns), layout, strict=True)
        )

    def norms(self) -> FloatArray:
        """Return the L2 norm of each row.

        Where only a pass over a large matrix could detect a write, the check is left to `refresh_norms`, as in gensim.
        """
        norms = self._norms
        buffer = self._buffer
        if (
            norms is not None
            and norms.training_export_count == buffer.training_export_count
            and not buffer.tracks_pages
            and buffer.array.nbytes >= MIN_PAGE_TRACKING_BYTES
        ):
            return norms.values
        return self._get_current_norms(buffer.poll_version()).values

    def refresh_norms(self, *, force: bool = False) -> None:
        """Make the next `norms` reflect outside writes. With `force`, every index also checks all rows again."""
        if force:
            self._buffer.invalidate()
        norms = self._norms
        if norms is None or self._buffer.tracks_pages:
            return
        if norms.version is None or norms.version != self._buffer.poll_version():
            self._norms = None

    def _get_current_norms(self, version: Version | None) -> _Norms:
        norms = self._norms
        if norms is not None and version is not None and norms.version == version:
            return norms
        return self._update_norms()

    @synchronized
    def _update_norms(self) -> _Norms:
        buffer = self._buffer
        buffer.start_page_tracking()
        training_export_count = None if buffer.is_training() else buffer.training_export_count
        version = buffer.poll_version()
        norms = self._norms
        rows = buffer.get_written_rows(norms.version, version) if norms else None
        if norms is None or rows is None or len(rows) > len(buffer.view) // 16:
            values = compute_row_norms(self.data).astype(self.precision)
        else:
            written_rows = to_kernel_array(buffer.view[rows])
            written_rows.flags.writeable = False  # as `data` is, which avoids a second compilation
            values = norms.values.copy()
            values[rows] = compute_row_norms(written_rows)
        are_moderate = bool(((values > 1e-15) & (values < 1e15)).all())
        norms = self._norms = _Norms(values, version, training_export_count, are_moderate)
        return norms

    def cosines(self, queries: FloatArray, rows: slice, columns: range) -> FloatArray:
        """Return the cosine of each unit-norm query with each of `rows`, over `columns`."""
        view = self.view
        # BLAS threads busy-wait, so they parallelize a job that ends before the pool's threads would wake.
        is_blas_faster = view.size < _MAX_BLAS_VALUES and view.dtype == self.precision and columns == self.columns
        if is_blas_faster and (version := self._buffer.poll_version()) is not None:
            norms = self._get_current_norms(version)
            if norms.are_moderate:
                return np.divide(np.matmul(view[rows], queries[:, :, None])[:, :, 0], norms.values[rows])
        return compute_cosines(to_kernel_array(view[rows]), queries, columns.start)

    @synchronized
    def edit(self, rows: list[int], values: Array, *, detach: bool) -> None:
        """Write `values` to `rows`. Rows past the end extend the matrix.

        With `detach`, arrays that were exported earlier keep their values, as in gensim, which copies the matrix.
        """
        if not rows:
            return
        buffer = self._buffer
        old_count = len(buffer.view)
        row_count = max(old_count, max(rows) + 1)
        must_copy = detach and (
            not buffer.array.flags.writeable
            or buffer.is_exported()
            or buffer.is_shared()
            or (min(rows) < old_count and buffer.has_outside_views())
        )
        self._norms = None
        if must_copy or row_count > len(buffer.array):
            extra_capacity = row_count // 8 + 16 if row_count > old_count else 0  # untouched pages use no memory
            self._copy_buffer(row_count + extra_capacity)
        # Without their versions, the indexes make other threads wait, and check all rows after an interrupt.
        index_versions = self._index_versions
        self._index_versions = {}
        self._buffer.write_rows(rows, values, row_count)
        for index in self._indexes.values():
            index.mark_edited(rows)
        self._index_versions = index_versions

    def _copy_buffer(self, capacity: int) -> None:
        """Move the rows to a new buffer of `capacity` rows. Indexes that were current stay current."""
        old_buffer = self._buffer
        buffer = MatrixBuffer(np.empty((capacity, len(self.columns)), old_buffer.view.dtype), len(old_buffer.view))
        buffer.array[: len(old_buffer.view)] = old_buffer.view
        current_columns = []
        if self._index_versions and (old_version := old_buffer.poll_version()) is not None:
            for columns, version in self._index_versions.items():
                if (rows := old_buffer.get_written_rows(version, old_version)) is not None:
                    self._indexes[columns].mark_edited(rows)
                    current_columns.append(columns)
            buffer.start_page_tracking()
        self._buffer = buffer
        self._index_versions = dict.fromkeys(current_columns, buffer.poll_version())
