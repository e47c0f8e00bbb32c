"""Extra modalities and their scales."""

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors, fuse
from gensim_mmfuse.fusion import modalities as modalities_module
from gensim_mmfuse.fusion.inputs import AlignedVectors
from gensim_mmfuse.fusion.methods.registry import METHODS
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.utils.vocabulary import Vocabulary
from tests import reference
from tests.fusion.synthetic import build_modality, fuse_dataset
from tests.helpers import make_gaussian_rows


@pytest.fixture(scope="module")
def modalities(synthetic_dataset):
    return {
        "sound": build_modality(synthetic_dataset, range(200, 450), 7),
        "smell": build_modality(synthetic_dataset, range(0, 600, 3), 5, seed=1),
    }


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not method.observed])
@pytest.mark.slow
def test_fuse_maps_saves_and_queries_each_modality(synthetic_dataset, modalities, method, tmp_path):
    model = fuse_dataset(synthetic_dataset, method, modalities=modalities, learning_rates=[0.05], epochs=1)
    model.save(tmp_path / "model.kv")
    loaded = MultimodalKeyedVectors.load(tmp_path / "model.kv")
    weights = loaded.modality_weights("w599")  # only its text vector is observed
    assert list(weights) == ["text", "vision", "sound", "smell"]
    assert min(weights.values()) > 0

    for name in modalities:
        columns = loaded.get_modality_columns(name)
        part = model.vectors[:, columns].copy()
        expected_rows = reference.find_nearest(part, part[599:], 4)[1][0, 1:]
        neighbors = loaded.most_similar("w599", topn=3, modality=name)
        assert [key for key, _ in neighbors] == [f"w{row}" for row in expected_rows]
        mean_weight = np.mean([loaded.modality_weights(key)[name] for key in loaded.index_to_key])
        assert loaded.fusion.report["modalities"][name]["mean_weight"] == pytest.approx(mean_weight, rel=1e-4)

    loaded.remove_keys(["w599"])
    loaded.add_text_vectors(["w599"], synthetic_dataset.text[["w599"]])
    np.testing.assert_allclose(loaded["w599"], model["w599"], atol=1e-5)
    assert loaded.modality_weights("w599") == pytest.approx(weights, abs=1e-5)


@pytest.mark.parametrize("has_vision", [False, True])
def test_ridge_maps_extra_modality_like_vision(synthetic_dataset, modalities, has_vision):
    vision = synthetic_dataset.vision if has_vision else None
    model = fuse_dataset(synthetic_dataset, "ridge", vision=vision, modalities=modalities)
    assert model.modality_weights("w1") == {"text": 1, "vision": has_vision, "sound": 1, "smell": 1}
    assert model.expandos["has_image"].sum() == 300 * has_vision
    for name, source in modalities.items():
        expected = fuse_dataset(synthetic_dataset, "ridge", vision=source).vectors[:, 32:]
        np.testing.assert_allclose(model.vectors[:, model.get_modality_columns(name)], expected, atol=1e-6)


def test_gate_lowers_weight_of_uninformative_modality(synthetic_dataset, modalities):
    text = synthetic_dataset.text
    noise = MultimodalKeyedVectors.from_arrays(list(text.index_to_key), text.vectors[:, 12:20].copy())
    model = fuse_dataset(
        synthetic_dataset, "m-gate-val", modalities={"noise": noise, "sound": modalities["sound"]}, learning_rates=[0.1]
    )
    weights = model.modality_weights("w1")
    assert weights["noise"] < weights["sound"] / 2


@pytest.mark.parametrize("method", ["anchored", "s-gate-vec"])
@pytest.mark.slow
def test_modality_scales_multiply_columns_and_weights(synthetic_dataset, modalities, method):
    options = {"modalities": modalities, "learning_rates": [0.05], "epochs": 1}
    scales = {"text": 1, "vision": 0.5, "sound": 0, "smell": 3}
    unscaled = fuse_dataset(synthetic_dataset, method, **options)
    scaled = fuse_dataset(synthetic_dataset, method, modality_scales=scales, **options)
    scaled.add_text_vectors(["new"], synthetic_dataset.text[["w5"]])
    for name, scale in scales.items():
        columns = scaled.get_modality_columns(name)
        expected = scale * unscaled.vectors[[*range(600), 5]][:, columns]
        np.testing.assert_allclose(scaled.vectors[:, columns], expected, atol=1e-5)
        assert scaled.modality_weights("w5")[name] == pytest.approx(scale * unscaled.modality_weights("w5")[name])


def test_dim_keeps_one_column_of_zero_scaled_modality(synthetic_dataset, modalities):
    model = fuse_dataset(synthetic_dataset, "ridge", modalities=modalities, modality_scales={"sound": 0}, dim=20)
    assert model.vector_size == 20
    assert model.vectors[:, model.get_modality_columns("sound")].tolist() == [[0]] * 600
    assert len(model.get_modality_columns("smell")) > 1


def test_from_model_prefers_identical_label_and_lists_unmatched():
    keys = [f"w{row}" for row in range(12)]
    vectors = make_gaussian_rows(15, 3)
    vectors[-1] = 0
    labels = MultimodalKeyedVectors.from_arrays(["W0", "unicorn", "W1", "w0", *keys[2:], "w12"], vectors)
    aligned = AlignedVectors.from_model(labels, Vocabulary({key: row for row, key in enumerate([*keys, "w12"])}))
    assert aligned.rows.tolist() == list(range(12))
    assert np.array_equal(aligned.raw, vectors[[3, 2, *range(4, 14)]])
    assert aligned.unmatched_labels == ["unicorn"]


@pytest.mark.parametrize("prefix", ["hf", "clip"])
def test_encoder_modality_encodes_most_frequent_text_keys(monkeypatch, prefix):
    frequent_words = ["house", "the", "of", "and", "water", "time", "people", "good", "day", "man", "new", "world"]
    keys = ["zyzzyva", "qwrtp", *frequent_words, "syzygy"]
    text = MultimodalKeyedVectors.from_arrays(keys, make_gaussian_rows(len(keys), 4))
    requests = []

    def load_encoded_words(source, device, name, words):
        requests.append(words)
        return MultimodalKeyedVectors.from_arrays(words, make_gaussian_rows(len(words), 3))

    monkeypatch.setattr(modalities_module, "load_finite_vectors", load_encoded_words)
    monkeypatch.setattr(modalities_module, "_MAX_ENCODED_WORDS", len(frequent_words))
    model = fuse(text, None, method="ridge", modalities={"encoder": f"{prefix}:some/encoder"})
    assert requests == [frequent_words]
    assert np.linalg.norm(model["zyzzyva"][4:]) == pytest.approx(1)


def test_collect_sources_adds_defaults_only_to_default_vision(monkeypatch):
    monkeypatch.setattr(defaults, "MODALITIES", {"clip": "clip:default"})
    collect_sources = modalities_module.collect_sources
    only_vision = {"vision": defaults.VISION}
    assert collect_sources(defaults.VISION, None, use_defaults=True) == only_vision | {"clip": "clip:default"}
    assert collect_sources(defaults.VISION, {"clip": None}, use_defaults=True) == only_vision
    assert collect_sources(defaults.VISION, None, use_defaults=False) == only_vision
    assert collect_sources("photos", None, use_defaults=True) == {"vision": "photos"}
    assert collect_sources(None, None, use_defaults=True) == {}


def test_fuse_rejects_invalid_modalities(synthetic_dataset, modalities):
    sound = modalities["sound"]
    for message, (method, options) in {
        "'text' is reserved": ("ridge", {"modalities": {"text": sound}}),
        "a modality name must": ("ridge", {"modalities": {"a b": sound}}),
        "cannot scale 'visoin': the modalities are text, vision": ("ridge", {"modality_scales": {"visoin": 1}}),
        "scale of 'vision' must be finite": ("ridge", {"modality_scales": {"vision": float("nan")}}),
        "scale of 'text' must be finite and above 0": ("ridge", {"modality_scales": {"text": 0}}),
        "conc fuses only text and vision": ("conc", {"modalities": modalities}),
        "svd mixes the modalities": ("svd", {"modality_scales": {"vision": 2}}),
        "dim must be at least 4": ("ridge", {"modalities": modalities, "dim": 3}),
        "1 have both a text and a sound vector": ("ridge", {"modalities": {"sound": sound.subset(["w200"])}}),
    }.items():
        with pytest.raises(ValueError, match=message):
            fuse_dataset(synthetic_dataset, method, **options)
