"""Construction from arrays, look-ups, and subclasses that override `get_vector`."""

import numpy as np
import pytest
from gensim.models import KeyedVectors

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.downstream import MeanVectorizer, to_embedding
from tests.helpers import build_model, make_gaussian_rows


def test_from_arrays_shares_matrix_and_copies_keys():
    keys = ["otter", "mink", "heron"]
    vectors = np.array([[1, 0], [4, 1], [-2, 2]], np.float32)
    model = MultimodalKeyedVectors.from_arrays(keys, vectors)
    assert model.most_similar("otter", topn=1)[0][0] == "mink"
    vectors[2] = [3, 0]
    assert model.most_similar("otter", topn=1)[0][0] == "heron"
    assert model.add_vector("stoat", [0, 1]) == 3
    assert keys == ["otter", "mink", "heron"]


def test_from_arrays_converts_lists_and_numpy_keys():
    model = MultimodalKeyedVectors.from_arrays(np.array(["a", "b"]), [[1, 0], [0, 2]])
    assert (model.vector_size, model.vectors.dtype, type(model.index_to_key[0])) == (2, np.float32, str)


@pytest.mark.parametrize(
    ("keys", "vectors", "message"),
    [
        (["a", "b"], np.ones((3, 2)), r"shape \(2, vector_size\), got \(3, 2\)"),
        (["a", "b"], np.ones(2), r"got \(2,\)"),
        (["a", "a"], np.ones((2, 2)), "'a' occurs 2 times"),
        (["a"], np.array([["x"]]), "dtype"),
        ("ab", np.ones((2, 2)), "single string"),
    ],
)
def test_from_arrays_rejects_invalid_arguments(keys, vectors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MultimodalKeyedVectors.from_arrays(keys, vectors)


def test_readonly_vectors_rejects_writes(model, gensim_model):
    view = model.readonly_vectors
    np.testing.assert_array_equal(view, gensim_model.vectors)
    assert np.shares_memory(view, model.vectors)
    with pytest.raises(ValueError):
        view.setflags(write=True)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_get_vector_normalizes_extreme_values(scale):
    model = MultimodalKeyedVectors.from_arrays(["a"], [[3 * scale, 4 * scale]])
    np.testing.assert_allclose(model.get_vector("a", norm=True), [0.6, 0.8], rtol=1e-6)


def test_case_fallback_prefers_exact_then_lower_case_key():
    model = MultimodalKeyedVectors.from_arrays(["Apple", "apple", "Straße", "café"], np.eye(4))
    assert "APPLE" not in model
    model.case_fallback = True
    assert list(map(model.get_index, ["Apple", "APPLE", "STRASSE", "CAFE\u0301"])) == [0, 1, 2, 3]
    model.remove_keys(["apple"])
    model.add_vector("Pear", np.ones(4))
    assert list(map(model.get_index, ["APPLE", "pear"])) == [0, 3]


def build_subclass_model(base_class):
    class Shifted(base_class):
        def get_vector(self, key, norm=False):
            vector = super().get_vector(key) + 1
            return vector / np.linalg.norm(vector) if norm else vector

    return build_model(Shifted, make_gaussian_rows(20, 6))


@pytest.mark.parametrize(
    "read_vectors",
    [
        lambda model: model["w1"],
        lambda model: model[["w1", "w2"]],
        lambda model: model.vectors_for_all(["w2", "w1"])["w1"],
        lambda model: model.get_mean_vector(["w1", "w2"]),
    ],
)
def test_lookups_call_overridden_get_vector(read_vectors):
    actual = read_vectors(build_subclass_model(MultimodalKeyedVectors))
    np.testing.assert_allclose(actual, read_vectors(build_subclass_model(KeyedVectors)), atol=1e-6)


@pytest.mark.parametrize("base_class", [KeyedVectors, MultimodalKeyedVectors])
def test_consumers_call_overridden_get_vector(base_class):
    model = build_subclass_model(base_class)
    expected = make_gaussian_rows(20, 6) + 1
    np.testing.assert_allclose(to_embedding(model).weight, expected)
    np.testing.assert_allclose(load_vectors(model).infer_vectors(["w3", "W4"]), expected[3:5])
    np.testing.assert_allclose(load_vectors(model).subset(["w3"])["w3"], expected[3])
    np.testing.assert_allclose(MeanVectorizer(model, pre_normalize=False).fit_transform(["w3"])[0], expected[3])
