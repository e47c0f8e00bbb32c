"""The machine that the benchmarks ran on, and its limits."""

import platform
import re
import timeit
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import threadpoolctl

from mmfuse_kernels.runtime.thread_pool import get_num_threads, parallel_for
from mmfuse_kernels.simd.int8_dot import select_dot_instructions
from mmfuse_kernels.simd.target import get_target_features

_REPORTED_PACKAGES = {"gensim", "numpy", "numba", "torch", "faiss-cpu", "turbovec"}


def _measure_read_bandwidth() -> float:
    values = np.ones(1 << 26, np.int64)

    def read_values() -> None:
        parallel_for(lambda start, stop: values[start:stop].max(), len(values), 1 << 21)

    return values.nbytes / min(timeit.repeat(read_values, number=1, repeat=9))


def _measure_product_rate() -> float:
    matrix = np.ones((3000, 3000), np.float32)
    return len(matrix) ** 3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))


def describe_machine() -> list[str]:
    cpuinfo = Path("/proc/cpuinfo")
    cpu_name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    instructions = select_dot_instructions(get_target_features()).name
    blas_kernels = [
        f"{Path(library['filepath']).parent.name} {library.get('architecture')}"
        for library in threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    ]
    versions = {
        f"{package.name} {package.version}" for package in distributions() if package.name in _REPORTED_PACKAGES
    }
    return [
        f"CPU: {cpu_name[1] if cpu_name else platform.processor()}, {get_num_threads()} threads, {instructions}",
        f"Limits: reads {_measure_read_bandwidth() / 1e9:.0f} GB/s; "
        f"{_measure_product_rate() / 1e9:.0f} G float32 products/s",
        f"BLAS kernels: {', '.join(blas_kernels)}",
        ", ".join(sorted(versions)),
    ]
