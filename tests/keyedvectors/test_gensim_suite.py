"""gensim's own tests, and its own consumers, on our class."""

import importlib
import shutil
import unittest

import gensim.models
import numpy as np
import pytest
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel, KeyedVectors, TranslationMatrix, Word2Vec
from gensim.similarities import SparseTermSimilarityMatrix, WmdSimilarity, WordEmbeddingSimilarityIndex
from gensim.test.utils import common_texts, datapath

from gensim_mmfuse import MultimodalKeyedVectors
from tests.helpers import build_model, make_gaussian_rows
from tests.reference import assert_same_ranking


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["test_keyedvectors", "test_datatype", "test_translation_matrix"])
@pytest.mark.slow
def test_gensim_suite_passes(name, monkeypatch, tmp_path):
    module = importlib.import_module(f"gensim.test.{name}")
    for owner in gensim.models, module:
        monkeypatch.setattr(owner, "KeyedVectors", MultimodalKeyedVectors)
    if name == "test_datatype":  # it writes beside its input
        shutil.copy(datapath("high_precision.kv.txt"), tmp_path)
        monkeypatch.setattr(module, "datapath", lambda file: str(tmp_path / file))
    result = unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult())
    assert result.testsRun > 3
    assert result.wasSuccessful(), "\n".join(trace for _, trace in result.errors + result.failures)


DOCUMENTS = [[f"w{n}" for n in range(start, start + 6)] for start in range(0, 40, 3)]


def compute_term_similarities(model):
    index = WordEmbeddingSimilarityIndex(model)
    return SparseTermSimilarityMatrix(index, Dictionary(DOCUMENTS), nonzero_limit=30).matrix.toarray()


def compute_word_movers_similarities(model):
    return WmdSimilarity(DOCUMENTS, model)[DOCUMENTS[2]]


def compute_coherence(model):
    options = {"texts": DOCUMENTS, "dictionary": Dictionary(DOCUMENTS), "coherence": "c_w2v", "keyed_vectors": model}
    return CoherenceModel(topics=DOCUMENTS[:3], **options).get_coherence_per_topic()


def compute_translations(model):
    target = build_model(type(model), make_gaussian_rows(500, 24) @ make_gaussian_rows(24, 24, 1), "t")
    matrix = TranslationMatrix(model, target, [(f"w{n}", f"t{n}") for n in range(100)])
    translated = matrix.translate(["w200", "w300"], 3, source_lang_vec=model, target_lang_vec=target)
    return [target.key_to_index[word] for words in translated.values() for word in words]


@pytest.mark.parametrize(
    "consumer", [compute_term_similarities, compute_word_movers_similarities, compute_coherence, compute_translations]
)
def test_gensim_consumer_gives_same_result(consumer, model, gensim_model):
    expected = consumer(gensim_model)
    assert np.any(expected)
    np.testing.assert_allclose(consumer(model), expected, atol=1e-5)


def assert_index_is_current(model):
    reference = KeyedVectors(model.vector_size)
    reference.add_vectors(model.index_to_key, [model[key] for key in model.index_to_key])
    for key in model.index_to_key:
        actual = model.most_similar(reference[key], topn=2)
        assert_same_ranking(actual, reference.most_similar(reference[key], topn=None), model.index_to_key, 2)


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.slow
def test_word2vec_trains_model_as_wv(tmp_path, from_file):
    trainer = Word2Vec(vector_size=16, min_count=1, sample=0, workers=1)
    trainer.wv = MultimodalKeyedVectors(16)
    trainer.wv.vectors_lockf = np.ones(1, np.float32)
    trainer.build_vocab(common_texts)
    initial_neighbors = trainer.wv.most_similar("human")
    (tmp_path / "corpus").write_text("\n".join(map(" ".join, common_texts)))
    corpus = {"corpus_file": str(tmp_path / "corpus")} if from_file else {"corpus_iterable": common_texts}
    trainer.train(**corpus, total_words=29, epochs=200)
    assert trainer.wv.most_similar("human") != initial_neighbors
    assert_index_is_current(trainer.wv)

    trainer.save(str(tmp_path / "full.model"))
    loaded = Word2Vec.load(str(tmp_path / "full.model"))
    assert loaded.wv.most_similar("human") == trainer.wv.most_similar("human")
    assert MultimodalKeyedVectors.load(tmp_path / "full.model").most_similar("human") == loaded.wv.most_similar("human")
    loaded.build_vocab([["otter", "human"]], update=True)
    loaded.train([["otter", "human"]], total_words=2, epochs=50)
    assert "otter" in loaded.wv
    assert_index_is_current(loaded.wv)
