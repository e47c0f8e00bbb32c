"""Replacing a local file: by rename where that is invisible to its other users, and otherwise in place."""

import contextlib
import errno
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger(__name__)

_DESCRIPTOR_DIRECTORY = Path("/dev/fd")
_MAX_SYMLINK_DEPTH = 40
_COPY_SIZE = 1 << 22
# A mount point, a sticky directory, or an owner that this process cannot assign.
_RENAME_ERRORS = (errno.EBUSY, errno.EXDEV, errno.EPERM, errno.EACCES, errno.EINVAL)


def find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that `path` denotes, as /dev/stdout and /dev/fd/3 do, or None."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == _DESCRIPTOR_DIRECTORY.resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def lock_mapped_file(file: IO[bytes]) -> None:
    """Take a shared lock that lasts while `file` is open or mapped, so that no process overwrites it in place."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_SH)


def _try_exclusive_lock(file: IO[bytes]) -> bool:
    """Lock `file` until it is closed. Return False if a loaded model maps it."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _is_open_for_writing(status: os.stat_result) -> bool:
    """Return whether this process has a writable descriptor of the file, as a `NamedTemporaryFile` has."""
    if sys.platform != "win32":
        for path in _DESCRIPTOR_DIRECTORY.glob("*"):
            with contextlib.suppress(OSError):  # closed since the listing
                descriptor = int(path.name)
                is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                if is_writable and os.path.samestat(os.fstat(descriptor), status):
                    return True
    return False


def _rename(temporary_path: Path, target: Path) -> None:
    """Give the new file the owner, mode and extended attributes of `target`, and rename it."""
    with temporary_path.open("r+b") as file:
        if target.exists():
            old_status = target.stat()
            new_status = temporary_path.stat()
            if (old_status.st_uid, old_status.st_gid) != (new_status.st_uid, new_status.st_gid):
                os.chown(temporary_path, old_status.st_uid, old_status.st_gid)
            shutil.copystat(target, temporary_path)
            os.utime(temporary_path)
        os.fsync(file.fileno())
    temporary_path.replace(target)


def _overwrite_in_place(temporary_path: Path, target: Path) -> bool:
    """Copy the finished file into the inode of `target`. Return False, with no change, if a model maps `target`."""
    with temporary_path.open("rb") as source, os.fdopen(os.open(target, os.O_WRONLY), "wb") as file:
        if not _try_exclusive_lock(file):
            return False
        old_size = target.stat().st_size
        new_size = temporary_path.stat().st_size
        if new_size > old_size and hasattr(os, "posix_fallocate"):
            try:  # a full disk must fail before the first old byte is overwritten
                os.posix_fallocate(file.fileno(), old_size, new_size - old_size)
            except OSError as error:
                file.truncate(old_size)
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise
        try:
            shutil.copyfileobj(source, file, _COPY_SIZE)
        except KeyboardInterrupt:  # the old content is partly overwritten, so complete the new content
            source.seek(file.tell())
            shutil.copyfileobj(source, file, _COPY_SIZE)
            raise
        finally:
            if file.tell() == new_size:
                file.truncate()
        os.fsync(file.fileno())
    return True


def _commit(temporary_path: Path, target: Path) -> None:
    if not target.exists():
        _rename(temporary_path, target)
        return
    status = target.stat()
    is_shared = status.st_size == 0 or status.st_nlink > 1 or _is_open_for_writing(status)
    if is_shared and _overwrite_in_place(temporary_path, target):
        return
    try:
        _rename(temporary_path, target)
    except OSError as error:
        if error.errno not in _RENAME_ERRORS:
            raise
        if not _overwrite_in_place(temporary_path, target):
            message = "cannot be replaced by a rename, nor overwritten while a model maps it"
            raise OSError(errno.EBUSY, message, str(target)) from error
    else:
        if status.st_nlink > 1:
            logger.warning("%s is mapped by a loaded model, so its other hard links keep the old content", target)


def _create_temporary_file(target: Path) -> Path:
    path = target.with_name(f".partial-{os.urandom(4).hex()}-{target.name[-50:]}")
    if not target.exists():
        path.touch(exist_ok=False)
        return path
    try:
        path.touch(0o600, exist_ok=False)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        path = Path(tempfile.gettempdir(), path.name)  # a writable file in a read-only directory
        path.touch(0o600, exist_ok=False)
    return path


@contextlib.contextmanager
def open_replacement(path: Path, *, append: bool) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` when the block exits without an exception.

    Parameters
    ----------
    path : Path
        The target. A symbolic link is followed.
    append : bool
        Whether the temporary file starts with the content of `path`.

    Yields
    ------
    binary file object
    """
    target = path.resolve()
    temporary_path = None
    try:
        temporary_path = _create_temporary_file(target)
        if append and target.exists():
            shutil.copyfile(target, temporary_path)
        with temporary_path.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.raw.name = str(path)  # type: ignore[attr-defined]  # gzip stores this name
            yield file
        _commit(temporary_path, target)
    except OSError as error:
        if error.errno and (error.filename is None or Path(str(error.filename)).name.startswith(".partial-")):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if temporary_path:
            temporary_path.unlink(missing_ok=True)
