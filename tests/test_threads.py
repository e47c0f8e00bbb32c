"""The BLAS thread limit, with overlapping users and across a fork."""

import contextlib
import threading

import pytest
from threadpoolctl import ThreadpoolController

from gensim_mmfuse import threads
from gensim_mmfuse.threads import limit_blas_threads
from tests.helpers import run_in_forked_child


def get_blas_thread_counts():
    return {library["num_threads"] for library in threads._get_controller().select(user_api="blas").info()}


@pytest.fixture(autouse=True)
def two_blas_threads():
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        if get_blas_thread_counts() != {2}:
            pytest.skip("threadpoolctl cannot control this BLAS")
        yield


def test_limit_blas_threads_restores_count_after_last_user():
    first_user = contextlib.ExitStack()
    first_user.enter_context(limit_blas_threads())
    with limit_blas_threads():
        first_user.close()
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {2}


def test_limit_blas_threads_is_removed_in_forked_child():
    barrier = threading.Barrier(2, timeout=90)

    def hold_limit():
        with limit_blas_threads():
            barrier.wait()
            barrier.wait()

    def check_limit():
        assert get_blas_thread_counts() == {2}
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}

    thread = threading.Thread(target=hold_limit)
    thread.start()
    barrier.wait()
    try:
        run_in_forked_child(check_limit)
    finally:
        barrier.wait()
        thread.join()
