"""Ask Linux which pages of an array this process has written.

The pages are write-protected in place with an asynchronous userfaultfd (Linux 6.7, no privileges). The kernel handles
the first write to a page itself, by removing the protection. The `PAGEMAP_SCAN` ioctl lists the unprotected pages and
protects them again in one atomic step. Nothing is copied, and huge pages stay huge until they are written.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gensim_mmfuse.search.locking import synchronized
from gensim_mmfuse.utils.types import Array, IntArray

if sys.platform == "linux":
    import fcntl
    import resource

# From linux/userfaultfd.h, linux/fs.h and linux/mman.h.
_USERFAULTFD_SYSCALLS = {"x86_64": 323, "aarch64": 282}
_UFFD_USER_MODE_ONLY = 1
_UFFD_API = 0xAA
_UFFD_FEATURE_WP_UNPOPULATED = 1 << 13
_UFFD_FEATURE_WP_ASYNC = 1 << 15
_UFFDIO_API = 0xC018AA3F
_UFFDIO_REGISTER = 0xC020AA00
_UFFDIO_UNREGISTER = 0x8010AA01
_UFFDIO_REGISTER_MODE_WP = 2
_PAGEMAP_SCAN = 0xC0606610
_PM_SCAN_WP_MATCHING = 1
_PM_SCAN_CHECK_WPASYNC = 2
_PAGE_IS_WRITTEN = 2
_MADV_POPULATE_READ = 22


class _ScanArguments(ctypes.Structure):
    """`struct pm_scan_arg`."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for names in (
            ("size", "flags", "start", "end", "walk_end", "vec", "vec_len", "max_pages"),
            ("category_inverted", "category_mask", "category_anyof_mask", "return_mask"),
        )
        for name in names
    )


class _Descriptors(NamedTuple):
    userfaultfd: int
    pagemap: int


_trackers: "weakref.WeakSet[PageTracker]" = weakref.WeakSet()


def _call_ioctl(descriptor: int, request: int, *fields: int) -> None:
    fcntl.ioctl(descriptor, request, (ctypes.c_uint64 * len(fields))(*fields))


@functools.cache
def _open_descriptors() -> _Descriptors | None:
    """Return this process's descriptors, or `None` if the kernel or a seccomp filter refuses them."""
    if sys.platform != "linux" or sys.maxsize < 2**32 or os.uname().machine not in _USERFAULTFD_SYSCALLS:
        return None
    syscall = _USERFAULTFD_SYSCALLS[os.uname().machine]
    userfaultfd = ctypes.CDLL(None).syscall(syscall, os.O_CLOEXEC | _UFFD_USER_MODE_ONLY)
    if userfaultfd < 0:
        return None
    try:
        _call_ioctl(userfaultfd, _UFFDIO_API, _UFFD_API, _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED, 0)
        return _Descriptors(userfaultfd, os.open("/proc/self/pagemap", os.O_RDONLY))
    except OSError:
        os.close(userfaultfd)
        return None


def is_page_tracking_available() -> bool:
    """Return whether the operating system can report written pages to this process."""
    return _open_descriptors() is not None


def _is_private_memory(start: int, stop: int) -> bool:
    """Return whether the address range is anonymous and private, so that no other mapping can write to it."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode = line.split()[:5]
        low, high = (int(address, 16) for address in addresses.split(b"-"))
        if low < stop and start < high and (inode != b"0" or permissions.endswith(b"s")):
            return False
    return True


class PageTracker:
    """The version at which each page of an address range was last written. Create it with `get_page_tracker`."""

    def __init__(self, start: int, stop: int) -> None:
        self.bounds = start, stop
        self.version = 0
        # Partial pages at either end also hold other allocations, so their bytes are compared instead.
        self._start = start + -start % mmap.PAGESIZE
        self._stop = stop - stop % mmap.PAGESIZE
        self._head = (ctypes.c_char * (self._start - start)).from_address(start)
        self._tail = (ctypes.c_char * (stop - self._stop)).from_address(self._stop)
        self._edge_bytes = b"", b""
        page_count = (self._stop - self._start) // mmap.PAGESIZE
        self._page_versions = np.zeros(page_count + 2, np.int64)  # the head, the whole pages, the tail
        self._regions = np.empty((page_count // 2 + 2, 3), np.int64)  # `struct page_region`: start, end, categories
        self._fault_count = -1
        self._is_registered = False

    def poll_version(self) -> int | None:
        """Record the writes since the previous call and return `version`, or `None` if the kernel refuses."""
        # The first write to a protected page is a page fault, so an unchanged count makes a scan unnecessary.
        usage = resource.getrusage(resource.RUSAGE_SELF)
        fault_count = usage.ru_minflt + usage.ru_majflt
        if fault_count == self._fault_count and (self._head.raw, self._tail.raw) == self._edge_bytes:
            return self.version
        return self._record_writes(fault_count)

    @synchronized
    def _record_writes(self, fault_count: int) -> int | None:
        # A scan clears the kernel's record. If it is interrupted, the next call treats all pages as written.
        was_registered = self._is_registered
        self._fault_count = -1
        self._is_registered = False
        try:
            if not was_registered:
                self._register()
            page_ranges = self._scan()
        except OSError:
            return None
        if not was_registered:
            page_ranges = [(0, len(self._page_versions))]
        edge_bytes = self._head.raw, self._tail.raw
        for page, new, old in zip((0, len(self._page_versions) - 1), edge_bytes, self._edge_bytes, strict=True):
            if new != old:
                page_ranges.append((page, page + 1))
        for start, stop in page_ranges:
            self._page_versions[start:stop] = self.version + 1
        self.version += bool(page_ranges)
        self._edge_bytes = edge_bytes
        self._is_registered = True
        self._fault_count = fault_count
        return self.version

    def get_written_ranges(self, since_version: int) -> IntArray:
        """Return the start and stop addresses, of shape (n, 2), of the memory written after `since_version`."""
        boundaries = np.flatnonzero(np.diff(self._page_versions > since_version, prepend=False, append=False))
        return self._start + (boundaries.reshape(-1, 2) - 1) * mmap.PAGESIZE

    def populate(self) -> None:
        """Map all pages of a file now, as the kernel would map them one per fault once they are registered."""
        size = ctypes.c_size_t(self._stop - self._start)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(self._start), size, _MADV_POPULATE_READ)

    def mark_unregistered(self) -> None:
        """Make the next poll register the pages and report all of them as written."""
        self._fault_count = -1
        self._is_registered = False

    def _register(self) -> None:
        if (descriptors := _open_descriptors()) is None:
            raise OSError("userfaultfd is unavailable")
        size = self._stop - self._start
        _call_ioctl(descriptors.userfaultfd, _UFFDIO_REGISTER, self._start, size, _UFFDIO_REGISTER_MODE_WP, 0)
        self._descriptors = descriptors
        weakref.finalize(self, _unregister, os.getpid(), descriptors.userfaultfd, self._start, size).atexit = False

    def _scan(self) -> list[tuple[int, int]]:
        """Protect the written pages again, and return their ranges as indices into `_page_versions`."""
        arguments = _ScanArguments(
            size=ctypes.sizeof(_ScanArguments),
            flags=_PM_SCAN_WP_MATCHING | _PM_SCAN_CHECK_WPASYNC,
            start=self._start,
            end=self._stop,
            vec=self._regions.ctypes.data,
            vec_len=len(self._regions),  # more than alternating pages need, so the scan never ends early
            category_mask=_PAGE_IS_WRITTEN,
            return_mask=_PAGE_IS_WRITTEN,
        )
        region_count = fcntl.ioctl(self._descriptors.pagemap, _PAGEMAP_SCAN, arguments)
        if not region_count:
            return []
        return ((self._regions[:region_count, :2] - self._start) // mmap.PAGESIZE + 1).tolist()


def _unregister(process_id: int, userfaultfd: int, start: int, size: int) -> None:
    if process_id == os.getpid():
        with contextlib.suppress(OSError):  # the memory is already unmapped
            _call_ioctl(userfaultfd, _UFFDIO_UNREGISTER, start, size)


@synchronized
def get_page_tracker(array: Array, *, is_file_tracked: bool) -> PageTracker | None:
    """Return the tracker of the memory of `array`, or `None` if its writes cannot be tracked.

    Parameters
    ----------
    array : ndarray
        Spans several pages. The caller keeps it alive while it uses the tracker.
    is_file_tracked : bool
        Whether `array` maps a file whose other writers the caller detects.

    Returns
    -------
    PageTracker or None
        Arrays over the same memory share one tracker, because each scan clears the kernel's record.
    """
    if not is_page_tracking_available():
        return None
    start, stop = byte_bounds(array)
    if not (array.flags.owndata or is_file_tracked or _is_private_memory(start, stop)):
        return None
    for tracker in _trackers:
        if tracker.bounds[0] < stop and start < tracker.bounds[1]:
            return tracker if tracker.bounds == (start, stop) else None
    tracker = PageTracker(start, stop)
    if is_file_tracked:
        tracker.populate()
    _trackers.add(tracker)
    return None if tracker.poll_version() is None else tracker


def _reset_in_child() -> None:
    """Discard the inherited descriptors, which refer to the parent's memory."""
    if _open_descriptors.cache_info().currsize:
        for descriptor in _open_descriptors() or ():
            os.close(descriptor)
    _open_descriptors.cache_clear()
    for tracker in _trackers:
        tracker.mark_unregistered()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
