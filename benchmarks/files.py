"""Loading, saving and starting up."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
from gensim.models import KeyedVectors

from benchmarks.inputs import BenchmarkInputs, to_gensim_model
from benchmarks.timing import Result, assert_equal, format_duration, time_implementations
from gensim_mmfuse import MultimodalKeyedVectors


def _assert_same_model(actual: KeyedVectors, expected: KeyedVectors) -> None:
    assert actual.index_to_key == expected.index_to_key
    assert np.array_equal(actual.vectors, expected.vectors)


def _time_word2vec_format(model: MultimodalKeyedVectors, inputs: BenchmarkInputs, binary: bool) -> Iterator[Result]:
    gensim_model = to_gensim_model(model)
    description = f"a {'binary' if binary else 'text'} file, {len(model):,} words"
    path = str(inputs.workspace / "mmfuse")
    gensim_path = str(inputs.workspace / "gensim")
    schedule = {"inputs": range(6), "rounds": 3} if binary else {"inputs": range(2), "rounds": 2, "warm_up": False}
    peers = {"gensim": lambda _: gensim_model.save_word2vec_format(gensim_path, binary=binary)}
    result = time_implementations(
        f"save {description}",
        lambda _: model.save_word2vec_format(path, binary=binary),
        peers,
        check=assert_equal,
        **schedule,
    )
    result.note = "includes fsync"
    yield result
    peers = {"gensim": lambda _: KeyedVectors.load_word2vec_format(path, binary=binary)}
    load = MultimodalKeyedVectors.load_word2vec_format
    _assert_same_model(load(path, binary=binary), gensim_model)
    yield time_implementations(
        f"load {description}", lambda _: load(path, binary=binary), peers, check=_assert_same_model, **schedule
    )


def time_files(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield from _time_word2vec_format(inputs.select_first(100_000), inputs, binary=False)
    yield from _time_word2vec_format(inputs.text, inputs, binary=True)


def _run_python(code: str, **environment: str) -> str:
    return subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ | environment)


def time_startup(inputs: BenchmarkInputs) -> Iterator[Result]:
    path = str(inputs.workspace / "mmfuse.kv")
    gensim_path = str(inputs.workspace / "gensim.kv")
    inputs.text.save(path)
    inputs.text.build_index()
    to_gensim_model(inputs.text).save(gensim_path)
    gensim_import = "from gensim.models import KeyedVectors"
    mmfuse_import = "from gensim_mmfuse import MultimodalKeyedVectors as KeyedVectors"
    format_query = "{}; print(KeyedVectors.load({!r}, mmap={!r}).most_similar('horse')[0][0])".format
    for mmap in "r", None:
        peers = {"gensim": lambda mmap: _run_python(format_query(gensim_import, gensim_path, mmap))}
        workload = f"a new process: load (`mmap={mmap!r}`), ask once"
        yield time_implementations(
            workload, lambda mmap: _run_python(format_query(mmfuse_import, path, mmap)), peers, [mmap] * 9, assert_equal
        )

    empty_cache = str(inputs.workspace / "empty cache")
    yield time_implementations(
        "the same after an install, with no compiled kernel",
        lambda _: _run_python(format_query(mmfuse_import, path, None), NUMBA_CACHE_DIR=empty_cache),
        {"gensim": lambda _: _run_python(format_query(gensim_import, gensim_path, None))},
        range(9),
        assert_equal,
    )

    result = time_implementations(
        "a new process: import",
        lambda _: _run_python(mmfuse_import),
        {"gensim": lambda _: _run_python(gensim_import)},
        range(9),
        assert_equal,
    )
    start = time.perf_counter()
    for _ in range(5):
        subprocess.check_output([sys.executable, "-m", "gensim_mmfuse", "--help"])
    result.note = f"`mmfuse --help`: {format_duration((time.perf_counter() - start) / 5)}"
    yield result
