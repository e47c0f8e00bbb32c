"""One thread pool for all kernels.

Numba's `parallel=True` aborts under two calling threads and kills forked children, so kernels are serial, release
the GIL, and are parallelized here. The pool uses only locks and queues that are implemented in C: a
`KeyboardInterrupt` inside `concurrent.futures` can leave one of its locks held.
"""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from queue import SimpleQueue


class _Task:
    """A job that the calling thread and several workers run at the same time."""

    def __init__(self, job: Callable[[], object], worker_count: int) -> None:
        self.job: Callable[[], object] | None = job
        self.parent = _thread_state.task
        # A worker holds one while it runs the job. Reentrant, because an interrupted `join` may keep one.
        self.locks = [threading.RLock() for _ in range(worker_count)]
        self.errors: list[BaseException] = []

    def is_cancelled(self) -> bool:
        return bool(self.errors) or (self.parent is not None and self.parent.is_cancelled())

    def run_in_worker(self) -> None:
        _thread_state.task = self
        try:
            if (job := self.job) is not None:
                job()
        except BaseException as error:
            self.errors.append(error)
        _thread_state.task = None

    def join(self) -> None:
        """Wait for the workers that have started the job. The others skip it, and keep no reference to its arrays."""
        self.job = None
        for lock in self.locks:
            with lock:
                pass


class _ThreadState(threading.local):
    index = 0
    task: _Task | None = None


class _Pool:
    """Daemon threads that run the tasks in `queue`, until the pool is garbage collected."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self.queue: SimpleQueue[tuple[_Task, threading.RLock] | None] = SimpleQueue()
        with contextlib.suppress(RuntimeError):  # no thread can be started: the callers do all the work
            for index in range(1, worker_count + 1):
                threading.Thread(None, _run_worker, f"mmfuse_{index}", (self.queue, index), daemon=True).start()

    def __del__(self) -> None:
        self.queue.put(None)


def _run_worker(queue: "SimpleQueue[tuple[_Task, threading.RLock] | None]", index: int) -> None:
    _thread_state.index = index
    while item := queue.get():
        task, lock = item
        if lock.acquire(blocking=False):  # otherwise the task has been joined
            task.run_in_worker()
            lock.release()
        del item, task
    queue.put(None)  # stops the next worker


_thread_state = _ThreadState()
_thread_count: int | None = None
_pool: _Pool | None = None


def set_num_threads(count: int | None) -> None:
    """Set the number of threads that one call may use.

    Parameters
    ----------
    count : int or None
        At least 1. `None` restores the default of `get_num_threads`.
    """
    global _thread_count
    if count is not None and count < 1:
        raise ValueError(f"count must be at least 1, got {count}")
    _thread_count = count
    _reset_pool()


def get_num_threads() -> int:
    """Return the number of threads that one call may use.

    Returns
    -------
    int
        The first that is set of: the argument of `set_num_threads`, `MMFUSE_NUM_THREADS`, `OMP_NUM_THREADS`.
        Otherwise the number of CPUs that the affinity mask and the container's quota allow.
    """
    if _thread_count:
        return _thread_count
    if setting := os.environ.get("MMFUSE_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"MMFUSE_NUM_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    # OpenMP lists one count per nesting level, and ignores an invalid value.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (setting.isdecimal() and int(setting)) or _count_cpus()


@functools.cache
def _count_cpus() -> int:
    from joblib import cpu_count  # deferred: most short programs never use the pool

    return cpu_count()


def get_thread_index() -> int:
    """Return the index of the current worker thread, from 1, or 0 for a thread outside the pool."""
    return _thread_state.index


def run_on_threads(job: Callable[[], object], max_threads: int) -> None:
    """Run `job` on the calling thread and on idle workers, `max_threads` in total.

    Each run must take work from a shared source until none is left. The first exception is raised after all runs end.
    """
    global _pool
    if max_threads < 2 or (thread_count := get_num_threads()) < 2:
        job()
        return
    pool = _pool
    if pool is None or pool.worker_count != thread_count - 1:
        pool = _pool = _Pool(thread_count - 1)
    task = _Task(job, min(thread_count, max_threads) - 1)
    try:
        for lock in task.locks:
            pool.queue.put((task, lock))
        job()
        task.join()
    except BaseException as error:
        task.errors.append(error)
        task.join()
    if task.errors:
        try:
            raise task.errors[0]
        finally:
            task.errors.clear()  # the traceback refers to `task`


def parallel_for(job: Callable[[int, int], object], count: int, block: int) -> None:
    """Call `job(start, stop)` in parallel for each range of `block` indices in `range(count)`.

    After an exception or Ctrl-C no further range starts, also in the `parallel_for` calls that are nested in `job`.
    """
    if count <= block:
        job(0, count)
        return
    starts = iter(range(0, count, block))

    def run_blocks() -> None:
        task = _thread_state.task
        try:
            for start in starts:
                if task is not None and task.is_cancelled():
                    raise CancelledError
                job(start, min(start + block, count))
        finally:
            collections.deque(starts, maxlen=0)

    run_on_threads(run_blocks, -(-count // block))


def run_concurrently(*jobs: Callable[[], object]) -> None:
    """Call each of `jobs` once, in parallel."""
    parallel_for(lambda index, _: jobs[index](), len(jobs), 1)


def _reset_pool() -> None:
    global _pool
    _pool = None
    _count_cpus.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)  # a child inherits the pool but not its threads
