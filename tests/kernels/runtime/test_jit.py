"""Compilation with a corrupt, full or unwritable cache, and during a fork."""

import errno
import os
import shutil
import threading
import time
from pathlib import Path

import numba
import pytest
from llvmlite.binding import ffi
from numba.core import event
from numba.core.caching import IndexDataCacheFile

import mmfuse_kernels
from mmfuse_kernels.runtime import cache
from mmfuse_kernels.runtime.jit import is_compiled, kernel
from tests.helpers import ROOT, run_in_forked_child, run_python


def double_value(value):
    return 2 * value


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    return tmp_path / "numba"


def assert_recompiles_once():
    for expected_hit_count in 0, 1:
        dispatcher = kernel(double_value)
        assert dispatcher(1.25) == 2.5
        assert dispatcher.stats.cache_hits.total() == expected_hit_count


def test_is_compiled_follows_cache_and_sources(monkeypatch):
    dispatcher = kernel(double_value)
    assert not is_compiled(dispatcher)
    dispatcher(1)
    assert is_compiled(dispatcher)
    assert is_compiled(kernel(double_value))
    monkeypatch.setattr(cache, "_SOURCE_STAMP", "edited")
    assert not is_compiled(kernel(double_value))


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_kernel_recompiles_with_corrupt_cache(cache_directory, pattern, corrupt):
    kernel(double_value)(1.25)
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert_recompiles_once()


def test_kernel_recompiles_with_flipped_bit_in_machine_code(cache_directory):
    kernel(double_value)(1.25)
    (path,) = cache_directory.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)
    assert_recompiles_once()


def test_kernel_recompiles_with_data_file_of_other_signature(cache_directory):
    dispatcher = kernel(double_value)
    assert (dispatcher(1), dispatcher(1.25)) == (2, 2.5)
    shutil.copy(*sorted(cache_directory.rglob("*.nbc")))
    assert_recompiles_once()


def test_kernel_runs_with_full_disk(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        assert kernel(double_value)(1.25) == 2.5
    assert_recompiles_once()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernel_compiles_in_child_forked_during_compilation():
    compilation_started = threading.Event()

    class Listener(event.Listener):
        def on_start(self, _):
            compilation_started.set()

        def on_end(self, _):
            pass

    def check_kernel():
        assert kernel(double_value)(1) == 2

    with event.install_listener("numba:compile", Listener()):
        thread = threading.Thread(target=kernel(double_value), args=[1.25])
        thread.start()
        assert compilation_started.wait(60)
        run_in_forked_child(check_kernel)
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernel_compiles_in_child_forked_during_llvm_call():
    lock_acquired = threading.Event()

    def hold_llvm_lock():
        with ffi.lib._lock:
            lock_acquired.set()
            time.sleep(0.2)

    def check_kernel():
        assert kernel(double_value)(1) == 2

    thread = threading.Thread(target=hold_llvm_lock)
    thread.start()
    assert lock_acquired.wait(60)
    run_in_forked_child(check_kernel)
    thread.join()


def test_kernel_compiles_outside_main_thread_which_receives_interrupts():
    thread_ids = []

    class Listener(event.Listener):
        def on_start(self, _):
            thread_ids.append(threading.get_ident())

        def on_end(self, _):
            pass

    with event.install_listener("numba:compile", Listener()):
        assert kernel(double_value)(1.25) == 2.5
    assert thread_ids
    assert threading.get_ident() not in thread_ids
    with pytest.raises(numba.TypingError):
        kernel(double_value)(None)


@pytest.mark.slow
def test_kernel_runs_without_writable_cache_directory(tmp_path):
    """A regular file at the path of each cache directory prevents even root from creating it."""
    package = tmp_path / "mmfuse_kernels"
    shutil.copytree(Path(mmfuse_kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for path in package.rglob("__init__.py"):
        path.with_name("__pycache__").touch()
    code = """
        import numpy as np
        from gensim_mmfuse import MultimodalKeyedVectors
        from mmfuse_kernels.linalg.cosine import compute_norm
        model = MultimodalKeyedVectors(2)
        model.add_vectors(["a", "b", "c"], np.array([[1, 0], [0, 1], [1, 0.1]]))
        print(model.most_similar("a")[0][0], compute_norm(np.ones(4)), compute_norm.stats.cache_path)
    """
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    python_path = os.pathsep.join([str(tmp_path), str(ROOT)])
    assert run_python(code, PYTHONPATH=python_path, **environment).stdout == "c 2.0 None\n"
