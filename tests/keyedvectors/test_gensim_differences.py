"""Each row of the table of differences in docs/gensim.md, run on both classes."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors, Word2Vec

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from tests.helpers import build_model

pytestmark = pytest.mark.filterwarnings("ignore")
CASES = []


def expect(*, gensim, here):
    """Register a function of a model class, with its result or exception type for each class."""

    def register(function):
        CASES.append(pytest.param(function, KeyedVectors, gensim, id=f"{function.__name__}-gensim"))
        CASES.append(pytest.param(function, MultimodalKeyedVectors, here, id=function.__name__))
        return function

    return register


def build_queried_model(model_class):
    model = build_model(model_class, np.array([[1, 0], [0.6, 0.8], [0, 2]], np.float32))
    model.most_similar("w0")
    return model


def load_text(model_class, text, **options):
    Path("vectors.txt").write_text(text, encoding="utf-8")
    model = model_class.load_word2vec_format("vectors.txt", **options)
    return list(zip(model.index_to_key, model.vectors.tolist(), strict=True))


@expect(gensim=ValueError, here="new")
def query_after_add(model_class):
    model = build_queried_model(model_class)
    model.add_vector("new", np.array([2, 0]))
    return model.most_similar("w0")[0][0]


@expect(gensim=10, here=1)
def query_after_replacement(model_class):
    model = build_queried_model(model_class)
    model["w1"] = np.array([10, 0])
    return model.most_similar("w0")[0][1]


@expect(gensim=0.3, here=0.6)
def query_after_sort(model_class):
    model = build_queried_model(model_class)
    model.expandos["count"] = np.array([3, 1, 2])
    model.sort_by_descending_frequency()
    return round(model.most_similar("w0")[0][1], 3)


@expect(gensim=0.06, here=0.6)
def assign_norms(model_class):
    model = build_queried_model(model_class)
    model.norms = np.array([1, 10, 1], np.float32)
    return round(model.most_similar("w0")[0][1], 3)


@expect(gensim=None, here=ValueError)
def make_lookup_writable(model_class):
    build_queried_model(model_class)["w0"].setflags(write=True)


@expect(gensim=(4, 2), here=ValueError)
def resize_matrix_in_place(model_class):
    model = build_queried_model(model_class)
    model.vectors.resize((4, 2), refcheck=False)
    return model.vectors.shape


@expect(gensim=[None, "a"], here=["a"])
def add_to_preallocated_rows(model_class):
    model = model_class(2, count=1)
    model.add_vectors(["a"], np.ones((1, 2)))
    return model.index_to_key


@expect(gensim=True, here=False)
def add_wrong_width(model_class):
    model = build_queried_model(model_class)
    with pytest.raises(ValueError):
        model.add_vectors(["new"], np.ones((1, 5)))
    return "new" in model


@expect(gensim=[0, 0], here=[0.5, -0.5])
def add_fraction_to_int8(model_class):
    model = model_class(2, dtype=np.int8)
    model.add_vectors(["a"], np.array([[0.5, -0.5]]))
    return model["a"].round(6).tolist()


@expect(gensim=2, here=1)
def restrict_cosmul(model_class):
    return len(build_queried_model(model_class).most_similar_cosmul("w0", restrict_vocab=2))


@expect(gensim=[False, False], here=[True, True])
def return_subclass(model_class):
    subclass = type("Subclass", (model_class,), {})
    build_queried_model(KeyedVectors).save("model.kv")
    models = subclass.load("model.kv"), build_queried_model(subclass).vectors_for_all(["w0"])
    return [isinstance(model, subclass) for model in models]


@expect(gensim=Path("a"), here=pickle.UnpicklingError)
def load_foreign_class(model_class):
    model = build_queried_model(KeyedVectors)
    model.origin = Path("a")
    model.save("model.kv")
    return model_class.load("model.kv").origin


@expect(gensim="Word2Vec", here="MultimodalKeyedVectors")
def load_full_model(model_class):
    Word2Vec([["a", "b"]], min_count=1, vector_size=2).save("full.model")
    return type(model_class.load("full.model")).__name__


@expect(gensim=False, here=True)
def map_small_model(model_class):
    build_queried_model(model_class).save("model.kv")
    return isinstance(model_class.load("model.kv", mmap="r").vectors, np.memmap)


@expect(gensim=["model.kv", "model.kv.vectors.npy"], here=["model.kv"])
def save_separately(model_class):
    build_queried_model(model_class).save("model.kv", separately=["vectors"])
    return sorted(path.name for path in Path().iterdir())


@expect(gensim=AttributeError, here=3)
def use_pathlib(model_class):
    build_queried_model(model_class).save(Path("model.kv"))
    return len(model_class.load(Path("model.kv")))


@expect(gensim=None, here=ValueError)
def export_key_with_space(model_class):
    build_model(model_class, np.ones((1, 2)), prefix="sea lion").save_word2vec_format("vectors.txt")


@expect(gensim=[("a", [1]), (None, [0])], here=[("a", [1])])
def load_duplicate_key(model_class):
    return load_text(model_class, "2 1\na 1\na 2\n")


@expect(gensim=[("a", [1, 2]), ("b", [3, 3])], here=ValueError)
def load_row_with_one_value(model_class):
    return load_text(model_class, "2 2\na 1 2\nb 3\n")


@expect(gensim=[("\ufeffa", [1, 2])], here=[("a", [1, 2])])
def load_byte_order_mark(model_class):
    return load_text(model_class, "\ufeffa 1 2\n", no_header=True)


@expect(gensim=ValueError, here=[("a", [1, 2]), ("sea lion", [3, 4])])
def load_extra_spaces(model_class):
    return load_text(model_class, "2 2\na  1 2\nsea lion 3 4\n")


@pytest.mark.parametrize(("function", "model_class", "expected"), CASES)
def test_documented_difference_holds(function, model_class, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if isinstance(expected, type):
        with pytest.raises(expected):
            function(model_class)
    else:
        assert function(model_class) == expected


def test_load_word2vec_format_warns_of_surplus_rows(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    text = "1 2\na 1 2\nb 3 4\n"
    assert (load_text(KeyedVectors, text), caplog.text) == ([("a", [1, 2])], "")
    assert load_text(MultimodalKeyedVectors, text) == [("a", [1, 2])]
    assert "vectors.txt" in caplog.text
    assert len(load_vectors("vectors.txt")) == 2


def test_wrong_loader_error_names_right_one(model, tmp_path):
    model.save(tmp_path / "model.kv")
    model.save_word2vec_format(tmp_path / "vectors.txt")
    with pytest.raises(ValueError, match="load_word2vec_format"):
        MultimodalKeyedVectors.load(tmp_path / "vectors.txt")
    with pytest.raises(ValueError, match="open it with load"):
        MultimodalKeyedVectors.load_word2vec_format(tmp_path / "model.kv")
    with pytest.raises(ValueError, match="binary=False"):
        MultimodalKeyedVectors.load_word2vec_format(tmp_path / "vectors.txt", binary=True)


def test_most_similar_returns_equal_scores_in_row_order():
    model = build_model(MultimodalKeyedVectors, np.ones((40, 2), np.float32))
    assert [key for key, _ in model.most_similar("w0", topn=30)] == model.index_to_key[1:31]
