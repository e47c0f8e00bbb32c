"""`fuse`, on a small synthetic data set."""

import copy
import pickle

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gensim_mmfuse import MultimodalKeyedVectors, evaluate, fuse
from gensim_mmfuse.datasets import wordnet
from gensim_mmfuse.datasets.pairs import load_benchmark_words
from gensim_mmfuse.datasets.registry import PAPER_BENCHMARKS
from gensim_mmfuse.fusion.methods.registry import METHODS
from tests import reference
from tests.fusion.synthetic import compute_separation, fuse_dataset
from tests.helpers import build_model, make_gaussian_rows, run_python, write_rows

WHOLE_VOCABULARY_METHODS = [name for name, method in METHODS.items() if not method.observed]


@pytest.fixture(scope="module")
def benchmark_path(synthetic_dataset, tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("pairs") / "topics.csv", synthetic_dataset.test_pairs)


@pytest.fixture(scope="module")
def centered_vision(synthetic_dataset):
    rows = reference.normalize_rows(synthetic_dataset.vision.vectors)
    return rows - rows.mean(axis=0)


@pytest.mark.parametrize("method", WHOLE_VOCABULARY_METHODS)
@pytest.mark.slow
def test_fuse_improves_unseen_words_and_fuses_new_words_after_load(synthetic_dataset, method, tmp_path):
    model = fuse_dataset(synthetic_dataset, method)
    assert model.index_to_key == synthetic_dataset.text.index_to_key
    assert compute_separation(model, synthetic_dataset) > 1.2 * compute_separation(
        synthetic_dataset.text, synthetic_dataset
    )
    model.save(tmp_path / "model.kv")
    loaded = MultimodalKeyedVectors.load(tmp_path / "model.kv", mmap="r")
    loaded.remove_keys(["w7", "w590"])
    loaded.add_text_vectors(["w7", "w590"], synthetic_dataset.text[["w7", "w590"]])
    np.testing.assert_allclose(loaded[["w7", "w590"]], model[["w7", "w590"]], atol=1e-5)
    assert loaded.modality_weights("w7") == pytest.approx(model.modality_weights("w7"), abs=1e-5)


@pytest.mark.parametrize("method", ["anchored", "s-gate-vec", "mapping"])
@pytest.mark.slow
def test_fuse_is_deterministic_for_fixed_seed(synthetic_dataset, method):
    initial_state = torch.random.get_rng_state()
    first, repeated, other_seed = (
        fuse_dataset(synthetic_dataset, method, seed=seed, learning_rates=[0.05]).vectors for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other_seed)
    assert torch.equal(initial_state, torch.random.get_rng_state())


def test_anchored_fuses_vocabulary_that_matches_no_bundled_pair(synthetic_dataset):
    model = fuse_dataset(synthetic_dataset, "anchored", pairs=None)
    assert model.fusion.report["pairs_used"] == 0
    text_separation = compute_separation(synthetic_dataset.text, synthetic_dataset)
    assert compute_separation(model, synthetic_dataset) > text_separation


def test_vector_gate_suppresses_noise_columns(synthetic_dataset):
    gate = fuse_dataset(synthetic_dataset, "m-gate-vec", vision=None, learning_rates=[0.1]).fusion.gate.tables[0][0]
    assert gate[:12].min() > gate[12:].max()


def test_category_gate_is_shared_by_uncategorized_words(synthetic_dataset):
    model = fuse_dataset(synthetic_dataset, "c-gate-vec")
    weights = [tuple(model.modality_weights(f"w{row}").values()) for row in (0, 3, 1, 2, 500, 599)]
    assert (weights[0], weights[4], len(set(weights))) == (weights[1], weights[5], 4)


def test_ridge_matches_scikit_learn(synthetic_dataset, centered_vision):
    model = fuse_dataset(synthetic_dataset, "ridge")
    text = reference.normalize_rows(synthetic_dataset.text.vectors)
    ridge = Ridge(model.fusion.report["ridge_penalty"], fit_intercept=False).fit(text[:300], centered_vision)
    np.testing.assert_allclose(
        model.vectors, np.hstack([text, reference.normalize_rows(ridge.predict(text))]), atol=1e-5
    )


def test_conc_svd_and_cca_match_references(synthetic_dataset, centered_vision):
    views = reference.normalize_rows(synthetic_dataset.text.vectors[:300]), reference.normalize_rows(centered_vision)
    np.testing.assert_allclose(fuse_dataset(synthetic_dataset, "conc").vectors, np.hstack(views), atol=1e-6)
    reduced = reference.normalize_rows(TruncatedSVD(6, algorithm="arpack").fit_transform(np.hstack(views)))
    np.testing.assert_allclose(abs(fuse_dataset(synthetic_dataset, "svd", dim=6).vectors), abs(reduced), atol=1e-3)
    encoder = fuse_dataset(synthetic_dataset, "cca").fusion.encoder
    projections = encoder.text[0](views[0]), encoder.vision[0](views[1])
    reference_projections = CCA(6, max_iter=5000).fit_transform(*views)
    actual, expected = (
        np.corrcoef(a[:, :6].T, b[:, :6].T).diagonal(6) for a, b in (projections, reference_projections)
    )
    np.testing.assert_allclose(actual, expected, atol=0.005)


def test_ridge_reliability_matches_explicit_leave_one_out(synthetic_dataset):
    vision = synthetic_dataset.vision.subset([f"w{row}" for row in range(80)])
    report = fuse_dataset(synthetic_dataset, "ridge", vision=vision).fusion.report
    features = reference.normalize_rows(synthetic_dataset.text.vectors[:80])
    targets = reference.normalize_rows(vision.vectors)
    targets -= targets.mean(axis=0)
    ridge = Ridge(report["ridge_penalty"], fit_intercept=False)
    predictions = cross_val_predict(ridge, features, targets, cv=LeaveOneOut())
    expected = (reference.normalize_rows(predictions) * reference.normalize_rows(targets)).sum(axis=1).mean()
    assert report["modalities"]["vision"]["reliability"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model_class", [KeyedVectors, MultimodalKeyedVectors])
def test_fuse_ignores_unfilled_preallocated_rows(synthetic_dataset, model_class):
    def preallocate(source):
        model = model_class(source.vector_size, count=len(source) + 5)
        for key in source.index_to_key:
            model.add_vector(key, source[key])
        return model

    actual = fuse(preallocate(synthetic_dataset.text), preallocate(synthetic_dataset.vision), method="ridge")
    expected = fuse_dataset(synthetic_dataset, "ridge")
    assert actual.key_to_index == expected.key_to_index
    assert np.array_equal(actual.vectors, expected.vectors)
    assert actual.fusion.report["modalities"]["vision"]["unmatched_labels"] == []


def test_dispersion_drops_vision_above_the_median(synthetic_dataset):
    with pytest.raises(ValueError, match="several images a word"):
        fuse_dataset(synthetic_dataset, "dispersion")
    vision = copy.deepcopy(synthetic_dataset.vision)
    vision.expandos["dispersion"] = np.linspace(0, 1, 300)
    norms = np.linalg.norm(fuse_dataset(synthetic_dataset, "dispersion", vision=vision).vectors[:, 32:], axis=1)
    np.testing.assert_allclose(norms, [1] * 150 + [0] * 150, atol=1e-6)


@pytest.mark.slow
def test_autoencoder_keeps_neighbors_in_topic(synthetic_dataset):
    model = fuse_dataset(synthetic_dataset, "autoencoder", dim=16)
    assert model.vectors.shape == (300, 16)
    assert np.mean([int(model.most_similar(f"w{row}")[0][0][1:]) % 60 == row for row in range(60)]) > 0.4


@pytest.mark.parametrize("method", ["anchored", "m-gate-vec", "conc"])
def test_dim_reduces_output_and_keeps_modalities_separable(synthetic_dataset, method):
    model = fuse_dataset(synthetic_dataset, method, dim=20)
    text = model.vectors[:, model.get_modality_columns("text")].copy()
    assert model.vector_size == 20 > text.shape[1]
    expected = reference.find_nearest(text, text[:1], 4)[1][0, 1:]
    assert [key for key, _ in model.most_similar("w0", topn=3, modality="text")] == [f"w{row}" for row in expected]


@pytest.mark.slow
def test_fuse_drops_and_counts_pairs_with_benchmark_word(synthetic_dataset, benchmark_path):
    pairs = [*synthetic_dataset.pairs, ("W480", "w1"), ("w2", "w541"), ("w3", "unknown")]
    model = fuse_dataset(synthetic_dataset, "m-gate-vec", pairs=pairs, benchmarks=[benchmark_path])
    counts = [model.fusion.report[f"pairs_{suffix}"] for suffix in ("used", "with_benchmark_word", "unknown")]
    assert counts == [720, 2, 1]
    assert np.array_equal(model.vectors, fuse_dataset(synthetic_dataset, "m-gate-vec").vectors)


def test_fuse_selects_learning_rate_on_dev_pairs(synthetic_dataset, benchmark_path):
    model = fuse_dataset(
        synthetic_dataset, "m-gate-vec", vision=None, dev_pairs=benchmark_path, learning_rates=[0.1, 1e-6]
    )
    assert model.fusion.report["learning_rate"] == 0.1
    actual = evaluate(model, benchmark_path)[str(benchmark_path)]["spearman"]
    assert model.fusion.report["development"][0.1] == pytest.approx(actual, abs=1e-4)


@pytest.mark.slow
def test_bundled_pairs_contain_no_benchmark_word(data_directory):
    benchmark_words = load_benchmark_words([*PAPER_BENCHMARKS, "vissim", "wordsim353"])
    for table in "synonyms", "definitions":
        words = {word for pair in wordnet.load_pairs(table).words for word in pair}
        assert len(words) > 5000
        assert not words & benchmark_words
    assert [wordnet.load_supersenses()[word] for word in ("horse", "violin")] == ["noun.animal", "noun.artifact"]


def test_fuse_names_invalid_input(synthetic_dataset):
    invalid = copy.deepcopy(synthetic_dataset.vision)
    invalid.vectors[5, 0] = np.nan
    for message, options in {
        "too few shared words: 0": {"vision": build_model(MultimodalKeyedVectors, make_gaussian_rows(50, 4), "other")},
        "'w5' holds NaN": {"vision": invalid},
        "no usable pairs": {"pairs": [("a", "b")] * 5},
        "no usable pairs in WordNet's synonyms": {"pairs": None},
        "negatives must be": {"negatives": "easy"},
        "no such GPU": {"device": "cuda:99"},
    }.items():
        with pytest.raises(ValueError, match=message):
            fuse_dataset(synthetic_dataset, "m-gate-vec", **options)


@pytest.mark.slow
def test_fused_model_loads_in_gensim_and_without_torch(synthetic_dataset, tmp_path):
    model = fuse_dataset(synthetic_dataset, "anchored")
    model.save(tmp_path / "fused.kv")
    model.save_word2vec_format(tmp_path / "fused.txt")
    code = """
        import sys
        from gensim.models import KeyedVectors
        for model in KeyedVectors.load(sys.argv[1] + ".kv"), KeyedVectors.load_word2vec_format(sys.argv[1] + ".txt"):
            print(model.most_similar("w1")[0][0])
        assert "gensim_mmfuse" not in sys.modules
        from gensim_mmfuse import load_vectors
        model = load_vectors(sys.argv[1] + ".kv")
        model.add_text_vectors(["new"], [[1.0] * 32])
        assert "torch" not in sys.modules
    """
    assert run_python(code, tmp_path / "fused").stdout.split() == [model.most_similar("w1")[0][0]] * 2
    assert pickle.loads(pickle.dumps(model)).modality_weights("w1") == model.modality_weights("w1")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("method", ["anchored", "c-gate-vec", "mapping"])
def test_fuse_on_cuda_improves_unseen_words(synthetic_dataset, method):
    assert compute_separation(
        fuse_dataset(synthetic_dataset, method, device="cuda"), synthetic_dataset
    ) > 1.2 * compute_separation(synthetic_dataset.text, synthetic_dataset)
