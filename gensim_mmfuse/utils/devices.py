"""Device selection, seeding and CUDA graph replay. Importing this module does not import torch."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gensim_mmfuse.utils.dependencies import require_modules

if TYPE_CHECKING:
    import torch

# Upper estimates of the fixed costs that a job must amortize before "auto" selects CUDA.
_TORCH_IMPORT_SECONDS = 5.0
_CUDA_STARTUP_SECONDS = 4.0  # driver, context, cuBLAS and lazily loaded kernels
_CUDA_JOB_SECONDS = 1.0  # with a context: kernels that are not loaded yet, transfers and graph capture
_FLOPS_PER_CORE = 1e11  # float32 peak of one core, so that CPU time is never overestimated
_CPU_WORKSPACE_BYTES = 1 << 28

_capture_lock = threading.Lock()  # threads share the capture stream


def _estimate_cuda_overhead() -> float:
    torch = sys.modules.get("torch")
    if torch is None:
        return _TORCH_IMPORT_SECONDS + _CUDA_STARTUP_SECONDS
    return _CUDA_JOB_SECONDS if torch.cuda.is_initialized() else _CUDA_STARTUP_SECONDS


def resolve_device(name: str, *, cpu_seconds: float = math.inf) -> str:
    """Validate a device name and resolve ``"auto"``. torch is imported only if CUDA may be the result.

    Parameters
    ----------
    name : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    cpu_seconds : float, default=inf
        Lower estimate of the job's duration on the CPU. ``"auto"`` selects CUDA only if this exceeds the cost of
        starting CUDA.

    Returns
    -------
    str
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be auto, cpu or cuda, got {name!r}")
    if name == "cpu" or (name == "auto" and cpu_seconds <= _estimate_cuda_overhead()):
        return "cpu"
    try:
        require_modules(f"device={name!r}", "torch")
    except ModuleNotFoundError:
        if name == "auto":
            return "cpu"
        raise
    import torch

    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={name!r}, but torch finds no such GPU; use 'cpu' or 'auto'")
    return name


def choose_device(name: str, *, cpu_seconds: float = math.inf) -> torch.device:
    """Return the result of `resolve_device` as a ``torch.device``."""
    import torch

    return torch.device(resolve_device(name, cpu_seconds=cpu_seconds))


def estimate_cpu_seconds(flop_count: float) -> float:
    """Return a lower estimate of the time that the available CPUs need for `flop_count` float32 operations."""
    import joblib

    return flop_count / (_FLOPS_PER_CORE * joblib.cpu_count())


def get_workspace_bytes(device: torch.device) -> int:
    """Return the memory budget for one block of work: half of a GPU's available memory, or a constant on the CPU."""
    import torch

    if device.type == "cpu":
        return _CPU_WORKSPACE_BYTES
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached_bytes) // 2


@contextlib.contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators and enable gradients; restore the caller's generator states on exit."""
    import torch

    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.enable_grad():
        (torch if gpus else torch.default_generator).manual_seed(seed)
        yield


@functools.cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, because cuBLAS keeps a workspace for every stream that it has run on."""
    import torch

    return torch.cuda.Stream(device_index)


def make_graphed_step(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Wrap a training step so that CUDA replays it as one graph launch.

    Every call of the result runs `step` exactly once. The first call runs eagerly, which initializes cuBLAS and any
    optimizer state, and the second captures the graph. No call synchronizes with the host.

    Parameters
    ----------
    step : callable
        Reads and updates tensors in place. Their shapes and addresses must be the same in every call, and Python
        values are frozen at capture, so counters and schedules must be tensors.
    device : torch.device
        Device of the tensors. For the CPU, `step` itself is returned.

    Returns
    -------
    callable
    """
    import torch

    if device.type != "cuda":
        return step
    stream = _get_capture_stream(torch.cuda.current_device() if device.index is None else device.index)
    graph = torch.cuda.CUDAGraph()
    call_count = 0

    def capture_step() -> None:
        # Unlike torch.cuda.graph(), this neither synchronizes nor empties the allocator's cache.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()

    def run_step() -> None:
        nonlocal call_count
        if call_count < 2:
            with _capture_lock:
                stream.wait_stream(torch.cuda.current_stream(device))
                with torch.cuda.stream(stream):
                    (capture_step if call_count else step)()
                torch.cuda.current_stream(device).wait_stream(stream)
        if call_count:
            graph.replay()
        call_count += 1

    return run_step
