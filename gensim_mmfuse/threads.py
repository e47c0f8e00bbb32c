"""The number of threads that one query, load or save may use."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator

from threadpoolctl import ThreadpoolController

from mmfuse_kernels.runtime.thread_pool import get_num_threads, parallel_for, set_num_threads

__all__ = ["get_num_threads", "set_num_threads"]

_get_controller = functools.cache(ThreadpoolController)
# The BLAS limit is process-wide: the first of overlapping users sets it, and the last one restores the original.
_limit_lock = threading.RLock()
_limit_users: set[object] = set()
_active_limit = contextlib.ExitStack()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that its threads do not compete with the kernels' thread pool."""
    user = object()
    try:
        with _limit_lock:
            if not _limit_users:
                _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
            _limit_users.add(user)
        yield
    finally:
        with _limit_lock:
            _limit_users.discard(user)
            if not _limit_users:
                _active_limit.close()


def parallel_for_blas(job: Callable[[int, int], object], count: int, block: int) -> None:
    """Run `parallel_for(job, count, block)` for a `job` that calls BLAS."""
    if count <= block:
        job(0, count)
        return
    with limit_blas_threads():
        parallel_for(job, count, block)


def _remove_limit_in_child() -> None:
    """Restore the BLAS thread count, as the threads that limited it do not exist in a forked child."""
    _limit_lock.release()
    _limit_users.clear()
    _active_limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_limit_lock.acquire, after_in_parent=_limit_lock.release, after_in_child=_remove_limit_in_child
    )
