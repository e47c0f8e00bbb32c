"""Neighbor search."""

import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from gensim.test.utils import datapath

from benchmarks.inputs import BenchmarkInputs, make_gaussian_model, sample_words, to_gensim_model
from benchmarks.timing import Result, assert_same_ranking, assert_same_values, time_implementations
from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.utils.types import Float32Array


def _time_most_similar(job: str, model: MultimodalKeyedVectors, query_count: int, topn: int = 10) -> Result:
    model.build_index()
    peers = {"gensim": partial(to_gensim_model(model).most_similar, topn=topn)}
    words = sample_words(model, query_count)
    return time_implementations(job, partial(model.most_similar, topn=topn), peers, words, assert_same_ranking)


def time_single_queries(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield _time_most_similar("one `most_similar`, GloVe", inputs.text, 600)
    yield _time_most_similar("the same, Gaussian rows", make_gaussian_model(len(inputs.text)), 300)
    yield _time_most_similar("the same, GloVe, `topn=1000`", inputs.text, 300, topn=1000)
    yield _time_most_similar("the same, 20,000 words", inputs.select_first(20_000), 3000)
    yield _time_most_similar("the same, 2,000 words", inputs.select_first(2000), 6000)


def time_held_matrix(inputs: BenchmarkInputs) -> Iterator[Result]:
    held_vectors = inputs.text.vectors
    yield _time_most_similar("one `most_similar` while `kv.vectors` is held", inputs.text, 600)
    del held_vectors


def _sample_queries(model: MultimodalKeyedVectors, units: Float32Array) -> Float32Array:
    return units[[model.key_to_index[word] for word in sample_words(model, 1000)]]


def _time_batch(job: str, model: MultimodalKeyedVectors) -> Result:
    import torch

    from benchmarks.peers import build_flat_index

    units = model.get_normed_vectors()
    queries = _sample_queries(model, units)
    flat_index = build_flat_index(units)

    def search_with_torch(batch: Float32Array) -> Float32Array:
        """Search in blocks of rows, whose scores stay in the cache."""
        blocks = torch.from_numpy(units).split(8192)
        best_scores = [(torch.from_numpy(batch) @ block.T).topk(10, sorted=False).values for block in blocks]
        return torch.cat(best_scores, dim=1).topk(10).values.numpy()

    peers = {"faiss flat": lambda batch: flat_index.search(batch, 10)[0], "torch": search_with_torch}
    return time_implementations(job, lambda batch: model.search(batch, 10)[0], peers, [queries] * 3, assert_same_values)


def time_batches(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield _time_batch("1,000 queries, top 10, GloVe", inputs.text)
    yield _time_batch("the same, Gaussian rows", make_gaussian_model(len(inputs.text)))


def time_fused_model(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield _time_most_similar(f"one `most_similar`, fused ({inputs.fused.vector_size}-d)", inputs.fused, 300)
    yield _time_batch("1,000 queries, top 10, fused", inputs.fused)


def time_quantized_peers(inputs: BenchmarkInputs) -> Iterator[Result]:
    from benchmarks.peers import iter_peers

    model = inputs.text
    units = model.get_normed_vectors()
    queries = _sample_queries(model, units)
    all_peers = list(iter_peers(units, queries, model.search(queries, 10)[0]))
    peers = {peer.name: peer.search for peer in all_peers if peer.recall == 1}
    inexact_peers = "".join(f"; {peer.name}: recall {peer.recall:.4f}" for peer in all_peers if peer.recall < 1)
    for job, batches in ("one `search`", list(queries[:300, None])), ("1,000 queries", [queries] * 3):
        job += ", peers with recall 1"
        result = time_implementations(job, lambda batch: model.search(batch, 10)[0], peers, batches, assert_same_values)
        result.note += inexact_peers
        yield result


def time_knn_graph(inputs: BenchmarkInputs) -> Iterator[Result]:
    from benchmarks.peers import build_flat_index

    model = inputs.select_first(100_000)
    units = model.get_normed_vectors()
    flat_index = build_flat_index(units)
    yield time_implementations(
        "a k-NN graph of 100,000 words, top 10",
        lambda _: model.build_knn_graph(10).data.reshape(-1, 10),
        {"faiss flat": lambda _: flat_index.search(units, 11)[0][:, 1:]},
        [0],
        assert_same_values,
        rounds=1,
        warm_up=False,
    )


def time_analogies(inputs: BenchmarkInputs) -> Iterator[Result]:
    model = inputs.select_first(30_000)
    gensim_model = to_gensim_model(model)
    evaluate = methodcaller("evaluate_word_analogies", datapath("questions-words.txt"))

    def check_reports(*results: tuple) -> None:
        actual, expected = (sections[-1] for _, sections in results)
        assert len(actual["correct"] + actual["incorrect"]) == len(expected["correct"] + expected["incorrect"])
        for question in set(actual["correct"]) ^ set(expected["correct"]):  # only a tie may be decided differently
            a, b, c, _ = map(str.lower, question)
            assert_same_values(*(score for _, score in gensim_model.most_similar([b, c], [a], topn=2)))

    job = "`evaluate_word_analogies`, 30,000 words"
    peers = {"gensim": lambda _: evaluate(gensim_model)}
    yield time_implementations(job, lambda _: evaluate(model), peers, [0, 1], check_reports, rounds=2, warm_up=False)


def time_scaling(inputs: BenchmarkInputs) -> Iterator[Result]:
    make_gaussian_model(100).build_index()  # compiles the kernels
    for row_count, dim in (len(inputs.text), 50), (len(inputs.text), 1024), (2_200_000, 300):
        model = make_gaussian_model(row_count, dim)
        tracemalloc.start()
        start = time.perf_counter()
        model.build_index()
        seconds = time.perf_counter() - start
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        result = _time_most_similar(f"one `most_similar`, {row_count:,} × {dim} Gaussian", model, 90)
        result.note = f"index built in {seconds:.2f} s, peak memory +{peak_bytes / model.readonly_vectors.nbytes:.0%}"
        yield result
