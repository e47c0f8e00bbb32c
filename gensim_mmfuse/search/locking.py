"""The lock that guards all write tracking and index maintenance."""

import functools
import os
import threading
from collections.abc import Callable

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):  # a fork waits for the lock, so that the child inherits consistent state
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def synchronized[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make `function` hold the lock while it runs.

    On Python 3.14, `with lock` does not release the lock if a `KeyboardInterrupt` immediately follows `__enter__`.
    """

    @functools.wraps(function)
    def call_with_lock(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if _lock._is_owned():  # type: ignore[attr-defined]  # noqa: SLF001
            return function(*args, **kwargs)
        try:
            _lock.acquire()
            return function(*args, **kwargs)
        finally:
            try:  # noqa: SIM105 (an interrupt inside `contextlib.suppress` would skip the release)
                _lock.release()
            except RuntimeError:  # interrupted before the lock was acquired
                pass

    return call_with_lock
