"""The memory of a matrix, with a version that changes when outside code writes to it.

gensim reads the live matrix at each query, so programs write to `kv.vectors` freely, also from C. Every write needs a
reference, so the buffer counts as *exported* from the time outside code requests it until the last outside reference
is gone. For that period the operating system reports the written pages, or else any row may have changed.
"""

import contextlib
import itertools
import mmap
import sys
import threading
import weakref
from types import FrameType
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.search.file_tracker import FileTracker
from gensim_mmfuse.search.locking import synchronized
from gensim_mmfuse.search.page_tracker import PageTracker, get_page_tracker
from gensim_mmfuse.utils.types import Array, IntArray

# Hashing a smaller matrix costs about as much as querying it.
MIN_PAGE_TRACKING_BYTES = 1 << 19
# gensim's worker threads keep a raw pointer, and no reference, while these functions run.
_TRAINING_FUNCTIONS = {"_do_train_epoch", "_do_train_job"}
_MAX_CALLER_DEPTH = 4

_generations = itertools.count()


class Version(NamedTuple):
    """Equal versions mean equal content. Versions that differ only in `pages` differ in known rows."""

    generation: int
    file: int
    exports: int
    pages: int


def get_buffer_owner(array: Array) -> object:
    """Return the object at the end of the chain of views of `array`."""
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


def _get_root_array(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _is_called_by_trainer() -> bool:
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001 (documented, despite its name)
    for _ in range(_MAX_CALLER_DEPTH):
        if frame is None or frame.f_code.co_name in _TRAINING_FUNCTIONS:
            return frame is not None
        frame = frame.f_back
    return False


class MatrixBuffer:
    """A 2-D `array` whose first `row_count` rows are in use. `view` is a read-only view of those rows."""

    def __init__(self, array: Array, row_count: int) -> None:
        self.array = array
        # Views of this alias refer to it and not to `array`, and cannot be made writable: `kv[key]` is no export.
        self._alias = np.asarray(array.data.toreadonly())
        self.view: Array = self._alias[:row_count]
        root = _get_root_array(array)
        self._resize_guard = weakref.ref(root)  # makes `ndarray.resize` raise instead of freeing the memory
        mode = root.mode if isinstance(root, np.memmap) else None
        self._is_read_only = mode == "r"
        self._file_tracker: FileTracker | None = None
        if isinstance(root, np.memmap) and root.filename:
            with contextlib.suppress(OSError):  # the file was deleted
                self._file_tracker = FileTracker(root.filename, is_writer=mode in ("r+", "w+"))
        # The other users of shared memory or of a tensor's storage cannot be counted.
        self._is_externally_owned = not (
            self._file_tracker or mode in ("r", "c") or isinstance(get_buffer_owner(array), np.ndarray | bytes)
        )
        self._page_tracker: PageTracker | None = None
        self._can_start_page_tracking = not self._is_read_only and array.nbytes >= MIN_PAGE_TRACKING_BYTES
        self._generation = next(_generations)
        self._export_count = 0
        self._polled_export_count: int | None = None
        self._training_threads: set[threading.Thread] = set()
        self.training_export_count = 0

    @property
    def tracks_pages(self) -> bool:
        """Whether the operating system reports the written pages."""
        return self._page_tracker is not None

    def write_rows(self, rows: list[int], values: Array, row_count: int) -> None:
        """Write `values` to `rows`, and use the first `row_count` rows of `array`."""
        self.array[rows] = values
        self.view = self._alias[:row_count]

    def export_array(self) -> Array:
        """Return the writable rows, for code that may write to them now or later."""
        array = self.array if len(self.array) == len(self.view) else self.array[: len(self.view)]
        if _is_called_by_trainer():
            self._add_training_thread()
        self._export_count += 1  # after the reference exists, so that a concurrent query sees one or the other
        return array

    @synchronized
    def _add_training_thread(self) -> None:
        running_threads = {thread for thread in self._training_threads if thread.is_alive()}
        self._training_threads = running_threads | {threading.current_thread()}
        self.training_export_count += 1

    def invalidate(self) -> None:
        """Treat every row as possibly written."""
        self._generation = next(_generations)

    def start_page_tracking(self) -> None:
        """Track written pages from now on, if the memory and the operating system allow it."""
        if self._can_start_page_tracking:
            root = _get_root_array(self.array)
            self._page_tracker = get_page_tracker(root, is_file_tracked=self._file_tracker is not None)
            self._can_start_page_tracking = False

    def count_references(self) -> list[int]:
        """Return the reference counts of the alias, of `array` and of each object that `array` is a view of."""
        counts = [sys.getrefcount(self._alias)]
        link: object = self.array
        while link is not None and not isinstance(link, mmap.mmap):  # each `np.memmap` view refers to it again
            counts.append(sys.getrefcount(link))
            link = getattr(link, "base", None)
        return counts

    def has_outside_views(self) -> bool:
        """Return whether outside code holds a read-only view of some rows, such as `kv[key]`."""
        return self.count_references()[0] > _UNSHARED_ALIAS

    def is_shared(self) -> bool:
        """Return whether other processes or libraries may use the memory, whatever its reference count."""
        return self._is_externally_owned or getattr(_get_root_array(self.array), "mode", None) in ("r+", "w+")

    def is_training(self) -> bool:
        """Return whether a gensim worker thread that received the array is still running."""
        return any(thread.is_alive() for thread in self._training_threads)

    def is_exported(self) -> bool:
        """Return whether code in this process may write to the rows without calling `export_array` again."""
        if self._is_read_only or self._is_externally_owned:
            return self._is_externally_owned
        _, array_count, *base_counts = self.count_references()
        return (
            array_count > _UNSHARED_ARRAY
            or max(base_counts, default=0) > _UNSHARED_BASE
            or (bool(self._training_threads) and self.is_training())
        )

    def poll_version(self, *, ignore_references: bool = False) -> Version | None:
        """Return the version of the content, or `None` while a write could go undetected.

        `ignore_references` asserts that nothing writes through the existing outside references.
        """
        generation = self._generation
        file_version = self._file_tracker.poll_version() if self._file_tracker else 0
        if file_version is None:
            return None
        export_count = 0 if self._is_read_only else self._export_count
        # No outside reference existed at the last poll, and a new one needs an export.
        is_exported = export_count != self._polled_export_count and self.is_exported()
        if self._page_tracker is None:
            is_unknown = is_exported and not ignore_references
            return None if is_unknown else Version(generation, file_version, export_count, 0)
        if is_exported or export_count != self._polled_export_count:
            if self._page_tracker.poll_version() is None:
                return None
            self._polled_export_count = None if is_exported else export_count
        return Version(generation, file_version, -1, self._page_tracker.version)

    def get_written_rows(self, old: Version | None, new: Version | None) -> IntArray | None:
        """Return the rows that may differ between two versions, or `None` if any row may."""
        if old is None or new is None or old._replace(pages=new.pages) != new:
            return None
        if old == new or self._page_tracker is None:
            return np.empty(0, np.int64)
        row_stride, column_stride = self.view.strides
        if not 0 < column_stride * self.view.shape[1] <= row_stride:
            return None
        offsets = self._page_tracker.get_written_ranges(old.pages) - self.view.ctypes.data
        starts = np.clip(offsets[:, 0] // row_stride, 0, len(self.view))
        lengths = np.clip(-(-offsets[:, 1] // row_stride), 0, len(self.view)) - starts
        return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _measure_unshared_counts() -> list[int]:
    """Return the counts without outside references, which differ between Python versions."""
    buffer = MatrixBuffer(np.zeros((1, 1))[:], 1)
    return buffer.count_references()


_UNSHARED_ALIAS, _UNSHARED_ARRAY, _UNSHARED_BASE = _measure_unshared_counts()
