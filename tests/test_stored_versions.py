"""Files written by released versions must load completely. Never regenerate them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.vqa import Answerer
from tests import reference

STORED_DIRECTORY = Path(__file__).with_name("stored")
RELEASE_DIRECTORY = STORED_DIRECTORY / "46c2512"
WORDS = [f"w{row}" for row in range(40)]


def make_sine_rows(row_count, column_count):
    """Return the inputs from which the files were generated."""
    return np.sin(np.arange(row_count * column_count, dtype=float).reshape(row_count, column_count) ** 1.5).astype(
        np.float32
    )


@pytest.mark.parametrize("mmap", [None, "r"])
@pytest.mark.parametrize(("method", "dim"), [("anchored", 4), ("c-gate-vec", 130), ("s-gate-val", 4)])
def test_load_reads_native_format_version_1(method, dim, mmap):
    path = STORED_DIRECTORY / f"version-1-{method}.kv"
    model = MultimodalKeyedVectors.load(path, mmap)
    gensim_model = KeyedVectors.load(str(path))
    assert model.index_to_key == gensim_model.index_to_key == WORDS
    assert np.array_equal(model[WORDS], gensim_model.vectors)
    assert np.array_equal(
        model.search(gensim_model.vectors, 2)[1],
        reference.find_nearest(gensim_model.vectors, gensim_model.vectors, 2)[1],
    )
    vectors, weights = model.fusion.apply(make_sine_rows(40, dim), WORDS)
    np.testing.assert_allclose(vectors, gensim_model.vectors, atol=1e-4)
    assert list(model.modality_weights("w3").values()) == pytest.approx(weights[3], abs=1e-4)
    assert (model.fusion.report["method"], model.expandos["has_image"].sum()) == (method, 20)
    assert model.image_encoder.backbone == "timm:resnet18.a1_in1k"
    np.testing.assert_allclose(model.image_encoder(make_sine_rows(20, 6)), gensim_model.features_as_words, atol=1e-4)


def test_vqa_load_reads_format_version_1():
    model = Answerer.load(STORED_DIRECTORY / "version-1.safetensors", "cpu")
    scores, _ = model.network.eval()(torch.tensor([[1, 2, 0]]), torch.tensor(make_sine_rows(9, 6))[None])
    assert (model.words, model.answers, model.config.fusion) == (["what", "colour"], ["red", "blue"], "mutan")
    assert scores[0].tolist() == pytest.approx([0.182248, 0.4213], abs=1e-5)


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(RELEASE_DIRECTORY / "expected.npz"))


@pytest.mark.parametrize(
    "file_name", [*sorted(path.name for path in RELEASE_DIRECTORY.glob("*.kv")), "s-gate-vec.pickle"]
)
def test_load_gives_results_of_46c2512(file_name, expected):
    path = RELEASE_DIRECTORY / file_name
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else MultimodalKeyedVectors.load(path)
    keys = list(model.index_to_key)
    actual = {
        "vectors": model[keys],
        "neighbors": model.search(model[keys], 3)[1],
        "weights": [list(model.modality_weights(key).values()) for key in keys],
    }
    if model.image_encoder is not None:
        actual["image_vectors"] = model.image_encoder(make_sine_rows(4, 5))
    if keys == WORDS:
        new_keys = ["new0", "new1", "new2"]
        model.add_text_vectors(new_keys, make_sine_rows(43, 6)[40:])
        actual["new_vectors"] = model[new_keys]
    assert {f"{path.stem}/{name}" for name in actual} == {name for name in expected if name.startswith(f"{path.stem}/")}
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[f"{path.stem}/{name}"], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("fusion", ["concat", "sum", "product", "mlp", "tucker", "mutan"])
def test_vqa_load_gives_scores_of_46c2512(fusion, expected):
    model = Answerer.load(RELEASE_DIRECTORY / f"vqa-{fusion}.safetensors", "cpu")
    scores, _ = model.network.eval()(torch.tensor([[1, 2, 0]]), torch.tensor(make_sine_rows(9, 6))[None])
    np.testing.assert_allclose(scores.detach(), expected[f"vqa-{fusion}/scores"], atol=1e-5)
