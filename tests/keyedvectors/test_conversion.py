"""`convert` and `subset`: small models that keep their modalities."""

import numpy as np
import pytest
from gensim.models import KeyedVectors

from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors
from tests.helpers import ROOT, build_model, make_gaussian_rows


@pytest.fixture(scope="module")
def fused(synthetic_dataset):
    sound = build_model(MultimodalKeyedVectors, make_gaussian_rows(200, 7))
    return fuse(synthetic_dataset.text, synthetic_dataset.vision, method="ridge", modalities={"sound": sound})


def compute_cosines(vectors):
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit_vectors @ unit_vectors.T


def test_convert_selects_rows_in_model_order(model):
    model.set_vecattr("w7", "tag", "seven")
    converted = model.convert(limit=100, words=["w7", "missing", "w2", "w400"])
    assert (converted.index_to_key, converted.get_vecattr("w7", "tag")) == (["w2", "w7"], "seven")
    np.testing.assert_array_equal(converted.vectors, model[["w2", "w7"]])
    assert not np.shares_memory(model.convert().vectors, model.vectors)


def test_convert_dim_matches_truncated_svd(model):
    axes = np.linalg.svd(model.get_normed_vectors(), full_matrices=False).Vh[:10]
    converted = model.convert(dim=10)
    assert converted.vector_size == 10
    np.testing.assert_allclose(np.abs(converted.vectors), np.abs(model.vectors @ axes.T), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"dim": dim}, "dim must be between 1 and") for dim in (0, 25)),
        *(({"dtype": dtype}, "dtype must be one of") for dtype in ("int4", np.int32)),
        ({"limit": 0}, "limit must be"),
        ({"words": ["missing"]}, "none of the requested words"),
    ],
)
def test_convert_rejects_invalid_options(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.convert(**options)


@pytest.mark.parametrize(("dtype", "value"), [("float16", 1e6), ("int8", np.nan), ("int8", np.inf)])
def test_convert_and_edits_reject_unrepresentable_values(model, dtype, value):
    converted = model.convert(dtype=dtype)
    with pytest.raises(ValueError, match=f"{dtype} cannot hold"):
        converted["otter"] = np.full(24, value)
    assert len(converted) == len(converted.vectors) == 500
    model["w3"] = np.full(24, value)
    with pytest.raises(ValueError, match=f"{dtype} cannot hold"):
        model.convert(dtype=dtype)


def test_int8_lookups_return_scaled_floats(model, tmp_path):
    model.vectors *= np.logspace(-3, 3, 500, dtype=np.float32)[:, None]
    model.convert(dtype="int8").save(tmp_path / "model.kv")
    converted = load_vectors(tmp_path / "model.kv", mmap="r")
    actual = converted[model.index_to_key]
    assert (converted.readonly_vectors.dtype, actual.dtype, converted["w1"].dtype) == (np.int8, np.float32, np.float32)
    assert (np.abs(actual - model.vectors).max(axis=1) <= np.abs(model.vectors).max(axis=1) / 253).all()
    assert converted["w1"] @ converted["w1"] == pytest.approx(model["w1"] @ model["w1"], rel=0.01)
    np.testing.assert_allclose(converted.norms, np.linalg.norm(actual, axis=1), rtol=1e-5)
    np.testing.assert_allclose(converted.get_normed_vectors(), actual / converted.norms[:, None], atol=1e-6)
    np.testing.assert_array_equal(converted.convert(dtype="float32").vectors, actual)
    expected = dict(build_model(KeyedVectors, actual).most_similar("w1"))
    assert dict(converted.most_similar("w1")) == pytest.approx(expected, abs=1e-6)


def test_int8_edits_quantize_and_keep_scales_aligned(model):
    converted = model.convert(dtype="int8")
    for edited in model, converted:
        edited["otter"] = np.linspace(-0.01, 0.02, 24)
        edited["w3"] = np.linspace(1000, 0, 24)
        edited["w4"] = np.arange(24)
        edited.remove_keys(["w0"])
        edited.expandos["count"] = np.arange(500)
        edited.sort_by_descending_frequency()

    def assert_close(actual):
        errors = np.linalg.norm(actual[model.index_to_key] - model.vectors, axis=1)
        assert (errors < 0.02 * np.linalg.norm(model.vectors, axis=1)).all()

    assert_close(converted)
    assert_close(converted.vectors_for_all(model.index_to_key[::-1]))
    model.unit_normalize_all()
    converted.unit_normalize_all()
    assert_close(converted)
    assert converted.vectors.dtype == np.int8


def test_add_vectors_rejects_truncation_in_other_integer_dtype():
    model = MultimodalKeyedVectors(2, dtype=np.int32)
    model.add_vector("exact", [1.0, 2.0])
    with pytest.raises(ValueError, match="int32 cannot hold"):
        model.add_vector("fraction", [0.5, 2.0])


def test_subset_keeps_modalities_without_mapping(fused, synthetic_dataset, tmp_path):
    fused.subset(["w1", "w2"]).save(tmp_path / "subset.kv")
    subset = load_vectors(tmp_path / "subset.kv")
    assert (subset.fusion, subset.modality_names) == (None, ["text", "vision", "sound"])
    assert subset.modality_weights("w2") == fused.modality_weights("w2")
    for name in subset.modality_names:
        expected = dict(fused.most_similar("w1", among=["w2"], modality=name))
        assert dict(subset.most_similar("w1", modality=name)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="keep_mapping=True"):
        subset.add_text_vectors(["w9"], synthetic_dataset.text[["w9"]])
    with pytest.raises(ValueError, match=r"one of \['text', 'vision', 'sound'\]"):
        subset.most_similar("w1", modality="smell")


@pytest.mark.parametrize("keep_mapping", [False, True])
def test_convert_dim_reduces_each_modality_separately(fused, keep_mapping):
    dim = fused.vector_size - 3
    converted = fused.convert(dim=dim, keep_mapping=keep_mapping)
    assert sum(converted.get_modality_dims().values()) == converted.vector_size == dim
    assert (converted.fusion is not None) == keep_mapping
    for name in fused.modality_names:
        actual, expected = (compute_cosines(m.vectors[:, m.get_modality_columns(name)]) for m in (converted, fused))
        assert np.abs(actual - expected).mean() < 0.05
    assert set(fused.convert(dim=3).get_modality_dims().values()) == {1}


def test_convert_keep_mapping_fuses_new_words_into_converted_space(fused, synthetic_dataset, tmp_path):
    reduced = fused.convert(dim=30, keep_mapping=True)
    reduced.convert(dim=20, dtype="int8", keep_mapping=True).save(tmp_path / "model.kv")
    model = load_vectors(tmp_path / "model.kv")
    model.add_text_vectors(["clone"], synthetic_dataset.text[["w599"]])
    np.testing.assert_allclose(model["clone"], model["w599"], atol=0.01)
    assert model.modality_weights("clone") == pytest.approx(model.modality_weights("w599"))


@pytest.mark.parametrize("name", ["anchored", "anchored-reduced", "svd", "s-gate-vec"])
def test_convert_projects_stored_models_with_their_image_encoder(name):
    model = load_vectors(ROOT / f"tests/stored/46c2512/{name}.kv")
    converted = model.convert(dim=4, keep_mapping=True)
    projection = np.linalg.lstsq(model.vectors, converted.vectors)[0]
    features = make_gaussian_rows(3, 5)
    expected = compute_cosines(model.image_encoder(features) @ projection)
    np.testing.assert_allclose(compute_cosines(converted.image_encoder(features)), expected, atol=1e-3)
    subset = model.subset(model.index_to_key[:2])
    assert (subset.image_encoder, subset.modality_weights(0)) == (None, model.modality_weights(0))


def test_convert_to_50000_int8_rows_fits_20_megabytes(tmp_path):
    keys = [f"word{row}" for row in range(50_000)]
    model = MultimodalKeyedVectors.from_arrays(keys, np.tile(make_gaussian_rows(100, 256), (500, 1)))
    model.convert(dtype="int8").save(tmp_path / "model.kv")
    assert (tmp_path / "model.kv").stat().st_size < 16e6


def test_convert_dim_preserves_cosines_when_modalities_are_redundant():
    """Both parts have the same 6 latent factors, so the text columns can carry all that the vision columns lose."""
    latent = make_gaussian_rows(300, 6)
    vectors = np.hstack([latent @ make_gaussian_rows(6, 10, seed) for seed in (1, 2)])
    vectors[:, 10:] *= 0.05
    model = MultimodalKeyedVectors.from_arrays(range(300), vectors)
    model.modality_dims = {"text": 10, "vision": 10}
    converted = model.convert(dim=8)
    assert converted.get_modality_dims() == {"text": 6, "vision": 2}
    np.testing.assert_allclose(compute_cosines(converted.vectors), compute_cosines(vectors), atol=1e-5)
