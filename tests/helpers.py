"""Helpers shared by the tests."""

import contextlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
from numba.core.compiler_lock import global_compiler_lock


def build_model(cls, vectors, prefix="w"):
    model = cls(vectors.shape[1], dtype=vectors.dtype)
    model.add_vectors([f"{prefix}{row}" for row in range(len(vectors))], vectors)
    return model


def make_gaussian_rows(rows, columns, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal((rows, columns)).astype(dtype)


ROOT = Path(__file__).parent.parent
FINALIZERS = "__del__", "_unregister"  # Python discards their exceptions
SMALL_BACKBONE = "resnet18.a1_in1k"
COLORS = "red", "green", "blue", "yellow", "purple", "orange", "pink", "brown", "cyan", "black", "white", "lime"


def write_rows(path, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


def run_python(code, *args, check=True, **environment):
    """Run code in a new process, with the repository on `PYTHONPATH`."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "kernels"])), **environment}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_in_forked_child(function):
    """Call `function` in a forked child, and assert that it returns within a minute and raises nothing."""
    child = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def call_with_interrupt(function, event_index):
    """Call `function`, with a `KeyboardInterrupt` at the given point. Return whether that point was reached.

    The points are those where CPython handles signals: the start of a Python function and the return from a C one.
    """
    event_indices = itertools.count()
    is_interrupted = False

    def raise_interrupt(frame, event, _):
        nonlocal is_interrupted
        is_library_code = frame.f_globals.get("__name__", "").startswith(("gensim_mmfuse", "mmfuse_kernels"))
        if event not in ("call", "c_return") or not is_library_code:
            return
        if frame.f_code.co_name in FINALIZERS or frame.f_back.f_code.co_name in FINALIZERS:
            return
        if not global_compiler_lock.is_locked() and next(event_indices) == event_index:
            is_interrupted = True
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(raise_interrupt)
        try:
            function()
        finally:
            sys.setprofile(None)
    return is_interrupted
