"""Edits, among them the ones that gensim gets wrong."""

import copy
import itertools
import math
import tracemalloc
from functools import partial
from multiprocessing import shared_memory

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors
from mmfuse_kernels.search import quantization
from mmfuse_kernels.search.layout import ROWS_PER_GROUP
from tests.helpers import build_model, call_with_interrupt, make_gaussian_rows

NEW_VECTOR = make_gaussian_rows(1, 24, 9)[0]


def assert_nearest_key(model, key):
    assert model.most_similar(NEW_VECTOR, topn=1) == [(key, pytest.approx(1, abs=1e-6))]


@pytest.fixture
def indexed_model(model):
    model.build_index()
    model.most_similar(NEW_VECTOR)
    return model


def test_add_vector_updates_index(indexed_model):
    assert indexed_model.add_vector("otter", NEW_VECTOR) == 500
    assert_nearest_key(indexed_model, "otter")


def test_setitem_updates_cosine_and_norm(indexed_model):
    indexed_model.fill_norms()
    indexed_model["w400"] = 10 * NEW_VECTOR
    assert_nearest_key(indexed_model, "w400")
    assert indexed_model.norms[400] == pytest.approx(10 * np.linalg.norm(NEW_VECTOR))


def test_add_vectors_keeps_existing_keys(model, gensim_model):
    model.add_vectors(["w1", "otter"], [NEW_VECTOR, NEW_VECTOR])
    assert (model["w1"] == gensim_model["w1"]).all()
    assert len(model) == 501


def test_add_vectors_fills_preallocated_rows(tmp_path):
    model = MultimodalKeyedVectors(24, count=4)
    model.add_vectors(["a", "b"], make_gaussian_rows(2, 24))
    model.most_similar("a")
    assert model.add_vector("c", NEW_VECTOR) == 2
    assert_nearest_key(model, "c")
    model.save_word2vec_format(tmp_path / "out.txt")
    assert MultimodalKeyedVectors.load_word2vec_format(tmp_path / "out.txt").index_to_key == ["a", "b", "c"]
    model.add_vectors(["d", "e"], make_gaussian_rows(2, 24, 1))
    assert model.index_to_key == list("abcde")
    assert model.vectors.shape == (5, 24)


@pytest.mark.parametrize(
    "arguments", [(np.ones((1, 5)),), (np.ones((2, 24)),), ([["x"] * 24],), ([NEW_VECTOR], {"count": [1, 2]})]
)
def test_add_vectors_changes_nothing_on_error(model, arguments):
    with pytest.raises(ValueError):
        model.add_vectors(["otter"], *arguments)
    assert ("otter" in model, len(model), len(model.vectors), model.expandos) == (False, 500, 500, {})


def test_setitem_preserves_earlier_views_as_in_gensim(model, gensim_model):
    for edited in model, gensim_model:
        edited["w1"], edited["w2"] = edited["w2"], edited["w1"]
        matrix = edited.vectors
        edited["w3"] = NEW_VECTOR
        assert (matrix[3] != NEW_VECTOR).all()
    assert (model.vectors == gensim_model.vectors).all()


def test_resize_vectors_updates_index(indexed_model, gensim_model):
    for model in indexed_model, gensim_model:
        model.key_to_index["otter"] = 500
        model.index_to_key.append("otter")
        model.resize_vectors()
    assert indexed_model.most_similar(gensim_model["otter"], topn=1)[0][0] == "otter"


@pytest.mark.parametrize("binary", [False, True])
def test_intersect_word2vec_format_updates_index_and_lockf(indexed_model, tmp_path, binary):
    other = MultimodalKeyedVectors(24)
    other.add_vectors(["otter", "w333"], [-NEW_VECTOR, NEW_VECTOR])
    other.save_word2vec_format(tmp_path / "other", binary=binary)
    indexed_model.vectors_lockf = np.ones(1, np.float32)
    indexed_model.intersect_word2vec_format(tmp_path / "other", binary=binary)
    assert_nearest_key(indexed_model, "w333")
    assert "otter" not in indexed_model
    assert np.flatnonzero(indexed_model.vectors_lockf == 0).tolist() == [333]


def get_torch_alias(model):
    return pytest.importorskip("torch").from_numpy(model.vectors).numpy()


def assign_view_of_array(model):
    base_array = np.vstack([model.vectors, model.vectors])
    model.vectors = base_array[:500]
    return base_array


def assign_external_buffer(model):
    memory = bytearray(model.vectors.tobytes())
    model.vectors = np.frombuffer(memory, np.float32).reshape(500, 24)
    return np.frombuffer(memory, np.float32).reshape(500, 24)


def get_vectors_after_growth(model):
    model.add_vector("otter", -NEW_VECTOR)
    return model.vectors


@pytest.mark.parametrize(
    "get_reference",
    [
        lambda model: model.vectors,
        lambda model: np.asarray(model.vectors.data),
        lambda model: copy.copy(model).vectors,
        get_torch_alias,
        assign_view_of_array,
        assign_external_buffer,
        get_vectors_after_growth,
    ],
)
def test_most_similar_detects_write_through_earlier_reference(indexed_model, get_reference):
    reference = get_reference(indexed_model)
    indexed_model.most_similar(NEW_VECTOR)
    reference[444] = NEW_VECTOR
    assert_nearest_key(indexed_model, "w444")
    reference[333], reference[444] = NEW_VECTOR, -NEW_VECTOR
    del reference
    assert_nearest_key(indexed_model, "w333")


def test_most_similar_detects_write_to_shared_memory(model):
    memory = shared_memory.SharedMemory(create=True, size=500 * 24 * 4)
    other = shared_memory.SharedMemory(memory.name)
    try:
        model.vectors = np.ndarray((500, 24), np.float32, memory.buf)
        model.vectors[:] = make_gaussian_rows(500, 24)
        model.most_similar(NEW_VECTOR)
        other.buf[96 * 444 : 96 * 445] = NEW_VECTOR.tobytes()
        assert_nearest_key(model, "w444")
    finally:
        model.vectors = None
        memory.unlink()


def test_index_is_validated_only_while_matrix_is_exported(indexed_model, monkeypatch):
    checked_group_counts, update = [], quantization.update_index
    monkeypatch.setattr(
        quantization, "update_index", lambda *args: (checked_group_counts.append(len(args[-1])), update(*args))
    )
    vector = indexed_model["w1"]
    (
        indexed_model.most_similar(vector),
        indexed_model.similarity("w1", "w2"),
        indexed_model.distances("w1"),
        indexed_model.most_similar("w2"),
    )
    assert checked_group_counts == []
    assert indexed_model.vectors.shape == (500, 24)
    indexed_model.most_similar("w1"), indexed_model.most_similar("w1")
    indexed_model.add_vector("otter", NEW_VECTOR)
    indexed_model.most_similar("w1"), indexed_model.most_similar("w1")
    assert checked_group_counts == [math.ceil(500 / ROWS_PER_GROUP), 1]


@pytest.mark.slow
def test_queries_allocate_no_matrix_sized_temporary():
    def run_queries(model):
        return model.most_similar("w1"), model.distances("w1"), model.most_similar_cosmul("w1"), model.norms

    run_queries(build_model(MultimodalKeyedVectors, make_gaussian_rows(10_000, 300)))  # compiles the kernels
    model = build_model(MultimodalKeyedVectors, make_gaussian_rows(40_000, 300))
    tracemalloc.start()
    run_queries(model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.35 * 40_000 * 300 * 4


def test_edits_keep_attributes_aligned(model, gensim_model):
    model.add_vectors(["otter"], [NEW_VECTOR], {"count": [7], "tag": ["mammal"]})
    model.remove_keys(["w0", "w250"])
    subset = model.subset(["otter", "w499"])
    assert (len(model), model.key_to_index["otter"], subset.index_to_key) == (499, 498, ["otter", "w499"])
    assert (subset.get_vecattr("otter", "count"), subset.get_vecattr("otter", "tag")) == (7, "mammal")
    assert (subset["w499"] == gensim_model["w499"]).all()
    with pytest.raises(KeyError):
        model.remove_keys(["w1", "missing"])
    assert "w1" in model


def test_vectors_for_all_returns_subclass(model, gensim_model):
    actual, expected = (source.vectors_for_all(["w9", "no", "w2", "w9"]) for source in (model, gensim_model))
    assert type(actual) is MultimodalKeyedVectors
    assert actual.key_to_index == expected.key_to_index
    assert (actual.vectors == expected.vectors).all()
    assert (actual.expandos["count"] == expected.expandos["count"]).all()


def test_add_vectors_is_all_or_nothing_after_interrupt():
    vectors = make_gaussian_rows(40, 24)
    for event_index in itertools.count():
        model = build_model(MultimodalKeyedVectors, vectors[:30])
        model.most_similar("w1")
        keys = [f"w{row}" for row in range(30, 40)]
        is_interrupted = call_with_interrupt(partial(model.add_vectors, keys, vectors[30:]), event_index)
        assert len(model) == len(model.key_to_index) == len(model.readonly_vectors) in (30, 40)
        assert model.search(vectors[: len(model)], 1)[1].ravel().tolist() == list(range(len(model)))
        if not is_interrupted:
            return
