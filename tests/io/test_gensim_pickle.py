"""gensim's own files and objects, and the restricted unpickler."""

import collections
import fractions
import os
import pickle

import numpy as np
import pytest
from gensim.models import Doc2Vec, FastText, KeyedVectors, Word2Vec
from gensim.models.callbacks import CallbackAny2Vec
from gensim.models.doc2vec import TaggedDocument
from gensim.test.utils import common_texts, datapath

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from tests.helpers import build_model, make_gaussian_rows
from tests.io.assertions import assert_same_model

load = MultimodalKeyedVectors.load


class CreatesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class NegatedVectors(KeyedVectors):
    def get_vector(self, key, norm=False):
        return -super().get_vector(key, norm)


class LossHistory(list, CallbackAny2Vec):
    pass


def hash_length(word):
    return len(word)


@pytest.mark.parametrize(("name", "mmap"), [("gensim.kv", None), ("gensim.kv", "r"), ("gensim.kv.gz", None)])
@pytest.mark.parametrize(("separately", "protocol"), [([], 2), ([], 4), ([], 5), (["vectors"], 4)])
def test_load_converts_gensim_file(gensim_model, tmp_path, name, mmap, separately, protocol):
    gensim_model.set_vecattr("w1", "count", 3)
    gensim_model.save(str(tmp_path / name), separately=separately, pickle_protocol=protocol)
    for actual in load(tmp_path / name, mmap), load_vectors(tmp_path / name, mmap=mmap):
        assert type(actual) is MultimodalKeyedVectors
        assert_same_model(actual, gensim_model)


@pytest.mark.parametrize("cls", [Word2Vec, FastText])
def test_load_vectors_returns_word_vectors_of_full_model(cls, tmp_path):
    trained = cls(common_texts, vector_size=8, min_count=1, **({"bucket": 50} if cls is FastText else {}))
    trained.save(str(tmp_path / "full"), sep_limit=0)
    atol = 1e-7 if cls is FastText else 0  # its word vectors are not stored, but summed from the n-grams
    assert_same_model(load_vectors(tmp_path / "full"), trained.wv, atol)
    assert_same_model(load_vectors(trained), trained.wv)


@pytest.mark.parametrize("name", ["old_keyedvectors_320.dat", "model-from-gensim-3.8.0.w2v"])
def test_load_upgrades_gensim_3_file(name):
    expected = (Word2Vec if name.endswith("w2v") else KeyedVectors).load(datapath(name))
    assert_same_model(load(datapath(name)), getattr(expected, "wv", expected))


def test_load_ignores_code_outside_word_vectors(tmp_path):
    trained = Word2Vec(common_texts, vector_size=8, min_count=1, hashfxn=hash_length)
    trained.history = LossHistory([trained, CreatesDirectory(tmp_path / "executed")])
    trained.save(str(tmp_path / "full"))
    loaded = load(tmp_path / "full")
    assert_same_model(loaded, trained.wv)
    assert np.array_equal(loaded.vectors_lockf, trained.wv.vectors_lockf)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(("dm", "dbow_words"), [(1, 0), (0, 1), (0, 0)])
def test_load_vectors_rejects_only_untrained_doc2vec_words(tmp_path, dm, dbow_words):
    documents = [TaggedDocument(words, [index]) for index, words in enumerate(common_texts)]
    trained = Doc2Vec(documents, dm=dm, dbow_words=dbow_words, vector_size=8, min_count=1, epochs=1)
    trained.save(str(tmp_path / "full"))
    for source in trained, tmp_path / "full":
        if dm or dbow_words:
            assert_same_model(load_vectors(source), trained.wv)
        else:
            with pytest.raises(ValueError, match=r"dm=0.*\.dv"):
                load_vectors(source)
    assert np.array_equal(load_vectors(trained.dv).vectors, trained.dv.vectors)


@pytest.mark.parametrize("cls", [KeyedVectors, MultimodalKeyedVectors])
def test_load_runs_code_only_if_trusted(cls, tmp_path):
    model = build_model(cls, make_gaussian_rows(3, 2))
    model.extra = CreatesDirectory(tmp_path / "executed")
    model.save(str(tmp_path / "model"))
    for loader in load, load_vectors:
        with pytest.raises(pickle.UnpicklingError, match=r"model: it refers to \w+\.mkdir.*trusted=True"):
            loader(tmp_path / "model")
    assert not (tmp_path / "executed").exists()
    assert len(load(tmp_path / "model", trusted=True)) == 3
    assert (tmp_path / "executed").exists()


@pytest.mark.parametrize("cls", [KeyedVectors, MultimodalKeyedVectors])
@pytest.mark.parametrize(
    "value",
    [
        hash,
        np.ndarray,
        np.random.default_rng(0),
        {"nested": [(1, fractions.Fraction(1, 3))]},
        {fractions.Fraction(1, 3): 1},
        {fractions.Fraction(1, 3)},
        np.array([None, fractions.Fraction(1, 3)]),
        collections.defaultdict(hash_length, a=1),
        np.ma.masked_array([1.0, 2.0], [True, False]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_load_rejects_attribute_that_needs_placeholder(cls, value, tmp_path):
    model = build_model(cls, make_gaussian_rows(3, 2))
    model.extra = value
    model.save(str(tmp_path / "model"))
    with pytest.raises(pickle.UnpicklingError, match="trusted=True"):
        load(tmp_path / "model")
    assert type(load(tmp_path / "model", trusted=True).extra) is type(value)


@pytest.mark.parametrize("value", [collections.Counter("aab"), collections.defaultdict(list, a=[1]), {1}, (1, [b"a"])])
def test_load_restores_builtin_container(gensim_model, value, tmp_path):
    gensim_model.extra = value
    gensim_model.save(str(tmp_path / "model"))
    assert repr(load(tmp_path / "model").extra) == repr(value)


@pytest.mark.parametrize("separately", [[], ["vectors"]])
def test_load_vectors_applies_subclass_get_vector(tmp_path, separately):
    subclassed = build_model(NegatedVectors, make_gaussian_rows(3, 2))
    subclassed.save(str(tmp_path / "model"), separately=separately)
    with pytest.raises(pickle.UnpicklingError, match=r"NegatedVectors.*trusted=True"):
        load_vectors(tmp_path / "model")
    for source in subclassed, tmp_path / "model":
        assert np.array_equal(load_vectors(source, trusted=True).vectors, -subclassed.vectors)


def test_load_rejects_pickled_side_files(gensim_model, tmp_path):
    vars(gensim_model)["__scipys"] = ["extra"]
    (tmp_path / "model").write_bytes(pickle.dumps(gensim_model))
    with pytest.raises(pickle.UnpicklingError, match="further pickles"):
        load(tmp_path / "model")


def test_load_rejects_array_of_raw_pointers(tmp_path):
    class Forged:
        def __reduce__(self):
            return np._core.numeric._frombuffer, (b"A" * 8, np.dtype(object), (1,), "C")

    (tmp_path / "model").write_bytes(pickle.dumps(Forged()))
    with pytest.raises(pickle.UnpicklingError, match="OBJECT"):
        load(tmp_path / "model")


def test_load_names_mismatched_or_truncated_side_file(gensim_model, tmp_path):
    gensim_model.save(str(tmp_path / "model"), separately=["vectors"])
    side_path = tmp_path / "model.vectors.npy"
    np.save(side_path, gensim_model.vectors[:9])
    with pytest.raises(ValueError, match=r"model: its keys need a \(500, 24\) matrix"):
        load(tmp_path / "model")
    side_path.write_bytes(side_path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"model\.vectors\.npy: it is truncated"):
        load(tmp_path / "model")
