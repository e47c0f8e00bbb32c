"""Detect writes to a memory-mapped file through any mapping, in any process.

The modification time changes at a mapping's first write to a page, but not at its later writes. An unchanged time
therefore proves unchanged content only from a moment when no mapping could write without a page fault.
"""

import contextlib
import os
import signal
import sys
import time
import weakref

from gensim_mmfuse.utils.types import FilePath

if sys.platform == "linux":
    import fcntl

_TIMESTAMP_RESOLUTION_NS = 20_000_000
_COARSE_TIMESTAMP_RESOLUTION_NS = 2_000_000_000  # file systems that store whole seconds
_F_GET_SEALS = 1034  # from linux/fcntl.h; some Python builds lack the constant


class FileTracker:
    """The version of the file at `path`, which this process has mapped, for writing if `is_writer`."""

    def __init__(self, path: FilePath, *, is_writer: bool) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._is_writer = is_writer
        self._initial_mtime = os.fstat(self._descriptor).st_mtime_ns
        self._stable_mtime: int | None = None
        if is_writer:
            with contextlib.suppress(OSError):
                os.utime(path)  # notifies readers also where a mapping's writes leave the time unchanged (tmpfs)

    def poll_version(self) -> int | None:
        """Return a number that changes with the file's content, or `None` while a write could go undetected."""
        mtime = os.fstat(self._descriptor).st_mtime_ns
        if mtime != self._stable_mtime:
            resolution = _TIMESTAMP_RESOLUTION_NS if mtime % 10**9 else _COARSE_TIMESTAMP_RESOLUTION_NS
            if abs(time.time_ns() - mtime) < resolution or not self._ensure_writes_change_mtime(mtime):
                return None
            self._stable_mtime = mtime
        return mtime

    def _ensure_writes_change_mtime(self, mtime: int) -> bool:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # only the file's owner may take a lease
                if not self._is_writer:
                    return not self._has_writer()
            with contextlib.suppress(OSError):
                if not self._is_in_memory():
                    os.fdatasync(self._descriptor)  # writeback write-protects the pages in every mapping
                    return True
        return not self._is_writer and mtime == self._initial_mtime

    def _has_writer(self) -> bool:
        """Return whether any process has the file open or mapped for writing, which makes a read lease fail."""
        fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which terminates
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        finally:
            with contextlib.suppress(OSError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return False

    def _is_in_memory(self) -> bool:
        """Return whether the file is on tmpfs or hugetlbfs, which have seals and no writeback."""
        try:
            fcntl.fcntl(self._descriptor, _F_GET_SEALS)
        except OSError:
            return False
        return True
