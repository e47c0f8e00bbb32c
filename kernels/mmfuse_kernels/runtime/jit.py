"""The decorators that compile kernels, with all compiler settings."""

import _thread
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Protocol, cast

import numba
import numpy.typing as npt
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from mmfuse_kernels.runtime.cache import KernelCache

Array = npt.NDArray[Any]

# Sums may be reordered, so that they vectorize. Full fast-math would make every NaN test false.
_REORDER_SUMS = {"reassoc", "contract"}

if hasattr(os, "register_at_fork"):
    # A fork waits for any compilation, and then for any LLVM call, which finalizers also make: the child would inherit
    # a lock whose owner thread does not exist. The handler that is registered last runs first.
    for _lock in ffi.lib._lock._lock, global_compiler_lock:  # noqa: SLF001 (llvmlite has no public accessor)
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def _call_off_main_thread(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Call `function` where Ctrl-C cannot interrupt it: an exception inside llvmlite can abort the process."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args, **kwargs)
    results: list[object] = []
    errors: list[BaseException] = []
    running = threading.Lock()

    def run_function() -> None:
        try:
            results.append(function(*args, **kwargs))
        except BaseException as error:
            errors.append(error)
        running.release()

    running.acquire()
    try:
        _thread.start_new_thread(run_function, ())  # an interrupted `Thread.start` can block the new thread
    except RuntimeError:  # no thread can be started
        run_function()
    running.acquire()
    if errors:
        raise errors.pop()
    return results[0]


def _make_decorator(*, entry_point: bool, fastmath: set[str] | bool) -> _Decorator:
    def decorate[Function: Callable[..., Any]](function: Function) -> Function:
        # Callers allocate. With Numba's runtime off, threads do not contend over arrays' reference counts.
        dispatcher = numba.njit(
            function,
            nogil=True,
            error_model="numpy",
            fastmath=fastmath,
            _nrt=False,
            no_cpython_wrapper=not entry_point,
            no_cfunc_wrapper=True,
        )
        if entry_point:
            dispatcher._compile_for_args = functools.partial(_call_off_main_thread, dispatcher._compile_for_args)  # noqa: SLF001
            with contextlib.suppress(RuntimeError):  # no cache directory is writable: compile in each process
                dispatcher._cache = KernelCache(function)  # noqa: SLF001 (Numba has no public setter)
        return cast(Function, dispatcher)

    return decorate


# A kernel is called from Python and cached on disk; a function is called from kernels only.
# The `ieee_` variants disable fast-math, as conversion to and from text requires.
kernel = _make_decorator(entry_point=True, fastmath=_REORDER_SUMS)
jit_function = _make_decorator(entry_point=False, fastmath=_REORDER_SUMS)
ieee_kernel = _make_decorator(entry_point=True, fastmath=False)
ieee_function = _make_decorator(entry_point=False, fastmath=False)


@functools.cache
def _get_target() -> object:
    """Return Numba's key for the target CPU, which it gets from LLVM."""
    return _call_off_main_thread(lambda: cpu_target.target_context.codegen().magic_tuple())


def is_loaded(kernel: Callable[..., object]) -> bool:
    """Return whether this process has compiled or loaded any signature of `kernel`."""
    return bool(cast(Dispatcher, kernel).overloads)


def is_compiled(kernel: Callable[..., object]) -> bool:
    """Return whether any signature of `kernel` is loaded in this process, or cached on disk for the current sources."""
    if is_loaded(kernel):
        return True
    dispatcher = cast(Dispatcher, kernel)
    cache = dispatcher._cache  # noqa: SLF001
    return isinstance(cache, KernelCache) and cache.has_overload(_get_target())
