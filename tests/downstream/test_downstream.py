"""Inside scikit-learn, torch and gensim's soft cosine."""

import pickle

import numpy as np
import pytest
import torch
from gensim.corpora import Dictionary
from gensim.models import TfidfModel
from gensim.similarities import SparseTermSimilarityMatrix, WordEmbeddingSimilarityIndex
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.downstream import MeanVectorizer, term_similarity_matrix, to_embedding

TEXTS = [[f"w{row}" for row in rows] for rows in np.random.default_rng(0).zipf(1.2, (600, 9))]


@pytest.mark.parametrize("pre_normalize", [False, True])
def test_vectorizer_matches_get_mean_vector(model, gensim_model, pre_normalize):
    vectorizer = MeanVectorizer(model, pre_normalize=pre_normalize)
    expected = [gensim_model.get_mean_vector(text, pre_normalize=pre_normalize) for text in TEXTS]
    np.testing.assert_allclose(vectorizer.fit_transform(iter(TEXTS)), expected, atol=1e-6)
    np.testing.assert_allclose(vectorizer.transform([", ".join(TEXTS[0]).upper()]), expected[:1], atol=1e-6)
    assert not vectorizer.transform([[], "", ["unknown"]]).any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.slow
def test_vectorizer_handles_zero_rows_and_unknown_words(dtype):
    model = MultimodalKeyedVectors(2, dtype=dtype)
    model.add_vectors(["pad", "a", "b"], np.array([[0, 0], [3, 4], [0, 2]]))
    means = MeanVectorizer(model).fit_transform([["?", "a", "pad"], ["?"], ["b", "?"], []])
    np.testing.assert_allclose(means, [[0.3, 0.4], [0, 0], [0, 1], [0, 0]])


def test_vectorizer_downweights_frequent_words(model, gensim_model):
    vectorizer = MeanVectorizer(gensim_model, weighting="frequency", smoothing=0.25).fit(
        [["w1", "w1", "w1", "w2", "unknown"]]
    )
    expected = gensim_model.get_mean_vector(["w1", "w2", "w3"], [0.25, 0.5, 1])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(vectorizer)).transform(["w1 w2 w3"])[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    "check",
    [
        *("estimator_cloneable", "estimator_repr", "no_attributes_set_in_init", "get_params_invariance", "set_params"),
        *("do_not_raise_errors_in_init_or_set_params", "valid_tag_types", "mixin_order", "estimator_tags_renamed"),
    ],
)
def test_vectorizer_passes_estimator_checks(model, tmp_path, check):
    model.save(tmp_path / "model.kv")
    assert (
        getattr(estimator_checks, f"check_{check}")("MeanVectorizer", MeanVectorizer(str(tmp_path / "model.kv")))
        is None
    )


def test_vectorizer_rejects_invalid_input_and_clone_shares_vectors(model):
    with pytest.raises(NotFittedError):
        MeanVectorizer(model).transform(TEXTS)
    for texts in "w1 w2", [np.nan]:
        with pytest.raises(ValueError, match="string"):
            MeanVectorizer(model).fit_transform(texts)
    assert clone(MeanVectorizer(model)).vectors is model


def test_vectorizer_decodes_bytes_and_rejects_column_matrix(model, gensim_model):
    expected = gensim_model.get_mean_vector(["w1", "w2"])
    texts = [b"w1 w2", [b"w1", b"w2"], np.array(["w1", "w2"]), [1, 2], iter(["w1", "w2"]), np.str_("W1, w2")]
    np.testing.assert_allclose(MeanVectorizer(model).fit_transform(texts), [expected] * 6, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(2, 1\)"):
        MeanVectorizer(model).fit_transform(np.array([["w1 w2"], ["w3"]]))
    with pytest.raises(ValueError, match="token must be"):
        MeanVectorizer(model).fit_transform(np.full((2, 3), 0.5))


def test_vectorizer_follows_edits_after_fit(model):
    vectorizer = MeanVectorizer(model, weighting="frequency", smoothing=0.25).fit(["w1 w1 w1 w2"])
    model.remove_keys(["w0"])
    model.add_vector("Otter", model["w9"].copy())
    expected = model.get_mean_vector(["w1", "w2", "Otter"], [0.25, 0.5, 1])
    np.testing.assert_allclose(vectorizer.transform(["w0 w1 w2 otter"])[0], expected, atol=1e-6)


def test_vectorizer_keeps_hyphenated_keys_marks_and_exact_case():
    model = MultimodalKeyedVectors.from_arrays(["e-mail", "Apple", "apple", "café", "काला"], np.eye(5, dtype="f4"))
    texts = ["E-mail!", "Apple", "APPLE", "cafe\u0301", "काला।"]
    np.testing.assert_array_equal(MeanVectorizer(model).fit_transform(texts), np.eye(5))


@pytest.mark.parametrize("pre_normalize", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_vectorizer_oov_fallback_matches_get_mean_vector(model, dtype, pre_normalize):
    model = model.convert(dtype=dtype)
    texts = [["w1", "w123x", "🦦"], [], ["w7"], ["w123x", "w45y"]]
    skipped = MeanVectorizer(model, pre_normalize=pre_normalize).fit_transform(texts)
    vectorizer = MeanVectorizer(model, pre_normalize=pre_normalize, oov_fallback=True)
    actual = vectorizer.fit_transform(texts + list(map(" ".join, texts)))
    np.testing.assert_allclose(skipped[0], model.get_mean_vector(["w1"], pre_normalize=pre_normalize), atol=2e-3)
    model.oov_fallback = True
    expected = [model.get_mean_vector(text or ["🦦"], pre_normalize=pre_normalize) for text in texts]
    assert expected[3].any() and not skipped[3].any()
    np.testing.assert_allclose(actual, expected * 2, atol=2e-3 if dtype == "float16" else 1e-6)


@pytest.mark.slow
def test_vectorizer_works_in_parallel_grid_search(synthetic_dataset):
    texts = [f"w{topic + 60 * a} w{topic + 60 * b}" for a in range(10) for b in range(a) for topic in (0, 1)]
    pipeline = make_pipeline(MeanVectorizer(synthetic_dataset.text), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"meanvectorizer__weighting": ["uniform", "frequency"]}, n_jobs=2, error_score="raise"
    )
    assert search.fit(texts, [0, 1] * 45).best_score_ > 0.95


def test_to_embedding_copies_rows(model):
    layer = to_embedding(model, freeze=False, padding=True)
    actual = layer(torch.tensor([model.key_to_index["w3"], layer.padding_idx]))
    np.testing.assert_array_equal(actual.detach(), [model["w3"], np.zeros(24)])
    actual.sum().backward()
    torch.optim.SGD(layer.parameters(), 1).step()
    np.testing.assert_allclose(layer.weight.detach()[[3, -1]], [model["w3"] - 1, np.zeros(24)])
    assert not to_embedding(model).weight.requires_grad


@pytest.mark.parametrize("index_options", [{}, {"threshold": 0.3, "exponent": 1.0}])
@pytest.mark.parametrize("options", [{}, {"nonzero_limit": 5, "dominant": True}, {"nonzero_limit": None}])
@pytest.mark.slow
def test_term_similarity_matrix_matches_gensim(model, gensim_model, index_options, options):
    dictionary = Dictionary(TEXTS[:30])
    options = options | {"tfidf": TfidfModel(dictionary=dictionary)}
    expected = SparseTermSimilarityMatrix(
        WordEmbeddingSimilarityIndex(gensim_model, **index_options), dictionary, **options
    )
    actual = term_similarity_matrix(model, dictionary, **index_options, **options)
    assert expected.matrix.nnz > len(dictionary)
    np.testing.assert_allclose(actual.matrix.toarray(), expected.matrix.toarray(), atol=1e-6)
