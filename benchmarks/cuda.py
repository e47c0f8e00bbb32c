"""The CUDA paths, on synthetic inputs. Every result is checked against the CPU's."""

import dataclasses
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
import wordfreq
from torch.nn import functional

from benchmarks import gates
from benchmarks.inputs import BenchmarkInputs
from benchmarks.timing import Result, assert_same_values, time_implementations
from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors
from gensim_mmfuse.datasets import wordnet
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.utils.vocabulary import Vocabulary

WORD_COUNT = 343_000
VISUAL_WORD_COUNT = 10_000
QUERY_COUNT = 10_000
_TEXT_DIM = 300
_VISUAL_DIM = 768
_BASELINE_QUERIES_PER_BLOCK = 2500


def make_text_model(word_count: int) -> MultimodalKeyedVectors:
    """Return anisotropic vectors with a common mean, in which the words of WordNet's training pairs are correlated."""
    keys = wordfreq.top_n_list("en", word_count)
    keys = [*keys, *(f"word_{row}" for row in range(len(keys), word_count))]
    pairs = Vocabulary({key: row for row, key in enumerate(keys)}).find_pair_rows(
        wordnet.load_pairs("definitions").words
    )
    pairs = pairs[(pairs >= 0).all(axis=1)]
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((word_count, _TEXT_DIM), np.float32)
    vectors += scipy.sparse.csr_array((np.full(len(pairs), 0.4, np.float32), pairs.T), (word_count,) * 2) @ vectors
    vectors *= np.arange(1, _TEXT_DIM + 1, dtype=np.float32) ** -0.25
    vectors += 0.15 * rng.standard_normal(_TEXT_DIM, np.float32)
    return MultimodalKeyedVectors.from_arrays(keys, vectors)


def make_visual_model(text: MultimodalKeyedVectors, word_count: int) -> MultimodalKeyedVectors:
    """Return a noisy nonlinear function of the text vectors of `word_count` words."""
    rng = np.random.default_rng(1)
    rows = np.sort(rng.choice(min(5 * word_count, len(text)), word_count, replace=False))
    projection = rng.standard_normal((_TEXT_DIM, _VISUAL_DIM), np.float32)
    signal = np.tanh(normalize_rows(text.readonly_vectors[rows]) @ projection)
    vectors = signal + 0.5 * rng.standard_normal(signal.shape, np.float32)
    return MultimodalKeyedVectors.from_arrays([text.index_to_key[row] for row in rows], vectors)


def time_sweep(text: MultimodalKeyedVectors, device: str) -> Result:
    _, rows = text.search(text.readonly_vectors[: gates.PAIR_COUNT], topn=2)
    unique_rows, pairs = np.unique(rows, return_inverse=True)
    arguments = gates.build_parts(text.readonly_vectors[unique_rows]), pairs.reshape(-1, 2)
    gates.assert_similar_gates(gates.train_sweep(*arguments, device), gates.train_sweep(*arguments, "cpu"))
    return gates.time_sweep(*arguments, device)


def time_search(text: MultimodalKeyedVectors, query_count: int, topn: int, device: str) -> Result:
    """Both sides keep the matrix on the device, and take and return NumPy arrays."""
    queries = text.readonly_vectors[np.random.default_rng(2).integers(len(text), size=query_count)]
    np.testing.assert_equal(text.search(queries, topn, device=device), text.search(queries, topn, device="cpu"))
    unit_rows = functional.normalize(torch.tensor(text.readonly_vectors, device=device))

    def search_with_torch(queries: np.ndarray) -> tuple[np.ndarray, ...]:
        blocks = functional.normalize(torch.from_numpy(queries).to(device)).split(_BASELINE_QUERIES_PER_BLOCK)
        results = [torch.matmul(block, unit_rows.T).topk(topn) for block in blocks]
        return tuple(torch.cat(tensors).cpu().numpy() for tensors in zip(*results, strict=True))

    return time_implementations(
        f"`search`, {query_count:,} queries, top {topn} of {len(text):,}, on {device}",
        lambda queries: text.search(queries, topn, device=device),
        {"float32 `matmul` and `topk`": search_with_torch},
        [queries] * 15,
        lambda actual, expected: assert_same_values(actual[0], expected[0]),
    )


def _compute_probe_cosines(model: MultimodalKeyedVectors) -> np.ndarray:
    """Return cosines among a sample of words; unlike vectors, they do not depend on the signs of principal axes."""
    rows = normalize_rows(model.readonly_vectors[:: len(model) // 1000 + 1])
    return (rows @ rows.T)[np.triu_indices(len(rows), 1)]


def assert_similar_models(actual: MultimodalKeyedVectors, expected: MultimodalKeyedVectors) -> None:
    assert actual.index_to_key == expected.index_to_key
    correlation = np.corrcoef(_compute_probe_cosines(actual), _compute_probe_cosines(expected))[0, 1]
    assert correlation > 0.99, correlation


def time_build(text: MultimodalKeyedVectors, visual: MultimodalKeyedVectors, device: str) -> Result:
    return time_implementations(
        f"`fuse`, {len(text):,} words, on {device}",
        lambda _: fuse(text, visual, device=device),
        {"the CPU": lambda _: fuse(text, visual, device="cpu")},
        range(3),
        assert_similar_models,
    )


def time_auto(text: MultimodalKeyedVectors, visual: MultimodalKeyedVectors, directory: Path) -> Result:
    """Each build is a new process, so the start-up of torch and CUDA is included."""
    text.save(directory / "text.kv")
    visual.save(directory / "vision.kv")

    def run_build(device: str) -> Path:
        output = directory / f"{device}.kv"
        sources = [f"--text={directory / 'text.kv'}", f"--vision={directory / 'vision.kv'}"]
        command = [sys.executable, "-m", "gensim_mmfuse", "build", *sources, f"--device={device}", f"--output={output}"]
        subprocess.run(command, check=True, capture_output=True)
        return output

    return time_implementations(
        f"`mmfuse build --device auto`, {len(text):,} words",
        lambda _: run_build("auto"),
        {"`--device cpu`": lambda _: run_build("cpu")},
        range(3),
        lambda actual, expected: assert_similar_models(load_vectors(actual), load_vectors(expected)),
        warm_up=False,
    )


def time_cuda(inputs: BenchmarkInputs) -> Iterator[Result]:
    if not torch.cuda.is_available():
        print("Skipping the suite cuda: torch finds no GPU.", file=sys.stderr)
        return
    text = make_text_model(WORD_COUNT)
    yield dataclasses.replace(
        time_sweep(text, "cuda"), note=f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    )
    for topn in 10, 100:
        yield time_search(text, QUERY_COUNT, topn, "cuda")
    visual = make_visual_model(text, VISUAL_WORD_COUNT)
    yield time_build(text, visual, "cuda")
    yield time_auto(text, visual, inputs.workspace)
