"""The default method: its closed forms against direct computations, and its gate on synthetic evidence."""

import functools

import numpy as np
import pytest
import scipy.linalg
import torch
import wordfreq
from sklearn.kernel_ridge import KernelRidge

from gensim_mmfuse import MultimodalKeyedVectors, fuse
from gensim_mmfuse.datasets.frequency import get_frequencies
from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import AlignedVectors, FusionInputs, Supervision
from gensim_mmfuse.fusion.methods.anchored.fit import fit_anchored
from gensim_mmfuse.fusion.methods.anchored.metric import MetricConfig, fit_metric
from gensim_mmfuse.fusion.methods.anchored.morphology import stretch_suffix_offsets
from gensim_mmfuse.fusion.methods.anchored.rarity import fit_frequency_encoder
from gensim_mmfuse.fusion.methods.anchored.regression import ALPHA, NormalEquations
from gensim_mmfuse.transforms.evidence import compute_rbf_kernel
from gensim_mmfuse.transforms.layers import Layer
from tests.helpers import build_model, make_gaussian_rows
from tests.reference import normalize_rows

NO_PAIRS = np.empty((0, 2), np.int64)


def fuse_labels(dataset, visual_vectors):
    return fuse(dataset.text, build_model(MultimodalKeyedVectors, visual_vectors), pairs=dataset.pairs)


def get_vision_report(model):
    return model.fusion.report["modalities"]["vision"]


def test_predict_held_out_matches_kernel_ridge_refitted_without_each_sample():
    rows = normalize_rows(make_gaussian_rows(40, 12)).astype(np.float32)
    targets = make_gaussian_rows(40, 3, seed=1)
    kernel = compute_rbf_kernel(rows, rows, 2.0)
    equations = NormalEquations.from_prior(kernel, 3).add_samples(kernel, targets)
    ridge = KernelRidge(alpha=ALPHA, kernel="rbf", gamma=1.0)  # squared distance is 2 - 2 * cosine
    expected = [
        ridge.fit(np.delete(rows, index, 0), np.delete(targets, index, 0)).predict(rows[[index]])[0]
        for index in range(40)
    ]
    np.testing.assert_allclose(equations.predict_held_out(kernel, targets), expected, atol=5e-3)
    coefficients = equations.add_samples(kernel[:10], targets[:10], sign=-1).solve()
    np.testing.assert_allclose(kernel @ coefficients, ridge.fit(rows[10:], targets[10:]).predict(rows), atol=5e-3)


def test_fit_metric_whitens_without_pairs():
    rows = normalize_rows(make_gaussian_rows(20_000, 6) * np.arange(1, 7)).astype(np.float32)
    mapped = fit_metric(rows, np.zeros(len(rows)), NO_PAIRS, MetricConfig(0.5, 0.4, 0.3, 6, 6))(rows)
    np.testing.assert_allclose(mapped.T @ mapped / len(rows), np.eye(6), atol=0.01)


def test_fit_metric_keeps_the_columns_that_pairs_share():
    rows = make_gaussian_rows(4000, 10)
    rows[2000:, :3] = rows[:2000, :3]
    rows = normalize_rows(rows).astype(np.float32)
    pairs = np.arange(4000).reshape(2, -1).T
    weight = fit_metric(rows, np.zeros(4000), pairs, MetricConfig(0.5, 0.4, 0, 10, 3)).weight
    assert scipy.linalg.subspace_angles(weight, np.eye(10)[:, :3]).max() < 0.15


def test_stretch_suffix_offsets_stretches_only_a_regular_suffix():
    stems = [word for word in wordfreq.top_n_list("en", 2000) if len(word) == 5][:100]
    stem_vectors = make_gaussian_rows(100, 200)
    vectors = np.vstack([stem_vectors, stem_vectors + 5 * np.eye(200)[0], make_gaussian_rows(100, 200, seed=1)])
    keys = [stem + suffix for suffix in ("", "en", "x") for stem in stems]
    weight = stretch_suffix_offsets(Layer(np.eye(200, dtype=np.float32)), vectors, keys).weight
    assert weight[0, 0] > 1.3
    np.testing.assert_allclose(weight[1:, 1:], np.eye(199), atol=0.01)


def test_fit_frequency_encoder_separates_rare_words_only_if_vectors_predict_rarity():
    vectors = make_gaussian_rows(2000, 20)
    frequencies = 10 ** (-6.25 + vectors[:, 0].astype(float))
    rng = np.random.default_rng(0)
    columns = fit_frequency_encoder(vectors, frequencies, rng)(normalize_rows(vectors).astype(np.float32))
    directions = normalize_rows(columns)
    assert directions[frequencies > 1e-5].mean(axis=0) == pytest.approx([1, 0], abs=0.01)
    assert directions[frequencies < 3e-8, 0].max() < 0
    assert fit_frequency_encoder(vectors, np.roll(frequencies, 1), rng) is None
    assert fit_frequency_encoder(vectors, np.zeros(2000), rng) is None


@pytest.mark.parametrize("language", ["en", pytest.param("de", marks=pytest.mark.slow)])
def test_get_frequencies_detects_the_language(language):
    words = wordfreq.top_n_list(language, 3000)
    expected = [wordfreq.get_frequency_dict(language)[word] for word in words]
    assert get_frequencies([*words, "qqzzqq"]).tolist() == [*expected, 0]


@pytest.mark.slow
def test_fuse_closes_the_gate_on_shuffled_labels(synthetic_dataset):
    vectors = synthetic_dataset.vision.vectors
    true_report = get_vision_report(fuse_labels(synthetic_dataset, vectors))
    shuffled_report = get_vision_report(fuse_labels(synthetic_dataset, np.random.default_rng(0).permutation(vectors)))
    assert true_report["reliability"] > 0.5
    assert true_report["mean_weight"] > 0.3
    assert abs(shuffled_report["reliability"]) < 0.1
    assert 0 < shuffled_report["mean_weight"] < 0.03


@pytest.mark.slow
def test_fuse_gives_few_labels_less_weight(synthetic_dataset):
    weights = [
        get_vision_report(fuse_labels(synthetic_dataset, synthetic_dataset.vision.vectors[:count]))["mean_weight"]
        for count in (16, 100, 300)
    ]
    assert weights == sorted(weights)
    assert weights[0] < 0.1


def test_fuse_drops_wrong_labels_and_predicts_their_words(synthetic_dataset):
    vectors = synthetic_dataset.vision.vectors.copy()
    vectors[:5] *= -1
    model = fuse_labels(synthetic_dataset, vectors)
    assert set(get_vision_report(model)["dropped_labels"][:5]) == {f"w{row}" for row in range(5)}
    vision = normalize_rows(model.vectors[:, model.get_modality_columns("vision")])
    assert np.einsum("ij,ij->i", vision[:5], vision[60:65]).min() > 0  # rows 60 to 64 have the same topics


def test_fuse_uses_the_observed_vector_of_a_labeled_word_under_any_key(synthetic_dataset):
    model = fuse_labels(synthetic_dataset, synthetic_dataset.vision.vectors)
    text = synthetic_dataset.text.vectors
    copies, _ = model.fusion.apply(3 * text, [f"copy{row}" for row in range(600)])
    np.testing.assert_allclose(copies, model.vectors, atol=1e-5)
    perturbed, _ = model.fusion.apply(text + 0.01 * make_gaussian_rows(600, 32), model.index_to_key)
    has_residual = np.linalg.norm(perturbed - model.vectors, axis=1) > 0.02
    dropped_labels = set(get_vision_report(model)["dropped_labels"])
    assert has_residual.tolist() == [row < 300 and f"w{row}" not in dropped_labels for row in range(600)]


@pytest.mark.slow
def test_fuse_does_not_depend_on_row_order(synthetic_dataset):
    words = wordfreq.top_n_list("en", 100_000)[::166][:600]
    vectors = synthetic_dataset.text.vectors.copy()
    vectors[:, -1] = np.linspace(-6, 6, 600)  # predicts frequency
    vision = MultimodalKeyedVectors.from_arrays(words[:300], synthetic_dataset.vision.vectors)
    similarities = []
    for order in np.arange(600), np.argsort(words):
        model = fuse(MultimodalKeyedVectors.from_arrays([words[row] for row in order], vectors[order]), vision)
        assert model.fusion.encoder.frequency is not None
        similarities.append(model[words] @ model[words].T)
    np.testing.assert_allclose(*similarities, atol=1e-3)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"))],
)
def test_fit_anchored_gives_the_same_similarities_with_torch_and_numpy(synthetic_dataset, device):
    text = synthetic_dataset.text
    pairs = np.array([[text.get_index(word) for word in pair] for pair in synthetic_dataset.pairs])
    vision = AlignedVectors(np.arange(300), synthetic_dataset.vision.vectors)
    inputs = FusionInputs(text.index_to_key, text.vectors, vision, Supervision(pairs))
    expected, actual = (
        fit_anchored(inputs, FusionConfig(), upload).apply(text.vectors, text.index_to_key)[0]
        for upload in (np.asarray, functools.partial(torch.tensor, device=device))
    )
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)
