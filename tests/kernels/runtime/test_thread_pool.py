"""The thread count, and the pool under errors, interrupts and forks."""

import functools
import itertools
import os
import threading
import weakref

import pytest

from mmfuse_kernels.runtime import thread_pool
from mmfuse_kernels.runtime.thread_pool import (
    get_num_threads,
    get_thread_index,
    parallel_for,
    run_on_threads,
    set_num_threads,
)
from tests.helpers import call_with_interrupt, run_in_forked_child

TIMEOUT = 30  # seconds


@pytest.fixture(autouse=True)
def reset_thread_count(monkeypatch):
    for name in "MMFUSE_NUM_THREADS", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT":
        monkeypatch.delenv(name, raising=False)
    set_num_threads(None)
    yield
    set_num_threads(None)


def assert_all_threads_run(thread_count):
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)
    thread_indices = []
    parallel_for(lambda *_: (barrier.wait(), thread_indices.append(get_thread_index())), thread_count, 1)
    assert sorted(thread_indices) == list(range(thread_count))


def test_get_num_threads_follows_precedence(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 6}, raising=False)
    assert get_num_threads() == 3
    for setting, expected in ("", 3), ("0", 3), ("auto", 3), ("5", 5), ("4,2", 4):
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert get_num_threads() == expected
    monkeypatch.setenv("MMFUSE_NUM_THREADS", "7")
    assert get_num_threads() == 7
    set_num_threads(2)
    assert get_num_threads() == 2


def test_get_num_threads_obeys_container_quota(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert get_num_threads() == 1


def test_invalid_thread_count_raises(monkeypatch):
    with pytest.raises(ValueError, match="at least 1"):
        set_num_threads(0)
    monkeypatch.setenv("MMFUSE_NUM_THREADS", "two")
    with pytest.raises(ValueError, match=r"MMFUSE_NUM_THREADS .* 'two'"):
        get_num_threads()


def test_parallel_for_covers_each_index_once():
    set_num_threads(4)
    indices = []
    parallel_for(lambda start, stop: indices.extend(range(start, stop)), 1000, 7)
    assert sorted(indices) == list(range(1000))


def test_parallel_for_uses_all_threads_after_resize_and_fork(monkeypatch):
    for thread_count in 2, 4, 3:
        monkeypatch.setenv("MMFUSE_NUM_THREADS", str(thread_count))
        assert_all_threads_run(thread_count)
    run_in_forked_child(lambda: assert_all_threads_run(3))


def test_set_num_threads_stops_old_workers():
    set_num_threads(4)
    assert_all_threads_run(4)
    workers = [thread for thread in threading.enumerate() if thread.name.startswith("mmfuse")]
    set_num_threads(1)
    for worker in workers:
        worker.join(TIMEOUT)
    assert len(workers) >= 3
    assert not any(worker.is_alive() for worker in workers)


def test_parallel_for_raises_error_of_worker():
    set_num_threads(2)
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda *_: (barrier.wait(), 1 / (1 - get_thread_index())), 2, 1)


@pytest.mark.parametrize("is_nested", [False, True])
def test_parallel_for_starts_no_block_after_interrupt(is_nested):
    set_num_threads(2)
    worker_started = threading.Event()
    completed_blocks = []

    def run_block(start, _):
        if not get_thread_index():
            worker_started.wait(TIMEOUT)
            raise KeyboardInterrupt
        worker_started.set()
        while not thread_pool._thread_state.task.is_cancelled():
            os.sched_yield()
        completed_blocks.append(start)

    def run_outer_block(*_):
        parallel_for(run_block, 100, 1) if get_thread_index() else run_block(0, 0)

    with pytest.raises(KeyboardInterrupt):
        parallel_for(run_outer_block if is_nested else run_block, 100, 1)
    assert len(completed_blocks) == 1


def test_parallel_for_leaves_no_job_running_after_interrupt_at_any_point():
    set_num_threads(3)
    running_blocks = set()

    def run_block(start, _):
        running_blocks.add(start)
        threading.Event().wait(0.001)
        running_blocks.remove(start)

    for event_index in itertools.count():
        is_interrupted = call_with_interrupt(lambda: parallel_for(run_block, 6, 1), event_index)
        assert not running_blocks
        assert_all_threads_run(3)
        if not is_interrupted:
            break
    assert event_index > 5


def test_run_on_threads_releases_nested_job():
    set_num_threads(2)
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    are_released = []

    def run_outer_job():
        barrier.wait()
        inner_job = functools.partial(len, ())
        reference = weakref.ref(inner_job)
        run_on_threads(inner_job, 2)
        del inner_job
        are_released.append(reference() is None)
        barrier.wait()

    run_on_threads(run_outer_job, 2)
    assert are_released == [True, True]
