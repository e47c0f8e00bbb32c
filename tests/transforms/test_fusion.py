"""`Fusion.apply` with torch, on the CPU and on CUDA, against NumPy."""

import numpy as np
import pytest
import torch

from gensim_mmfuse.transforms import fusion as fusion_module
from gensim_mmfuse.transforms.fusion import Fusion
from tests import reference
from tests.fusion.synthetic import build_modality, fuse_dataset

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_cuda)])
def device(request, monkeypatch):
    monkeypatch.setattr(fusion_module, "_MAX_ROWS_PER_DEVICE_BLOCK", 256)  # gives a partial last block
    return request.param


@pytest.mark.parametrize(
    ("method", "dim"),
    [("anchored", None), ("anchored", 20), ("c-gate-vec", None), ("m-gate-val", 20), ("s-gate-vec", None)],
)
def test_apply_on_device_matches_numpy(synthetic_dataset, device, method, dim):
    fusion = fuse_dataset(
        synthetic_dataset,
        method,
        modalities={"sound": build_modality(synthetic_dataset, range(200, 450), 7)},
        modality_scales={"sound": 0.5},
        dim=dim,
        learning_rates=[0.05],
        epochs=1,
        device="cpu",
    ).fusion
    keys = synthetic_dataset.text.index_to_key
    text = synthetic_dataset.text.vectors.astype(np.float16)
    text[300] = 0
    vectors, weights = fusion.apply(text, keys, device=device)
    expected_vectors, expected_weights = fusion.apply(text, keys)
    np.testing.assert_allclose(vectors, expected_vectors, atol=1e-4)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-4)
    assert not vectors[300].any()


@pytest.mark.parametrize("method", ["conc", "svd"])
def test_apply_on_device_reads_observed_vectors(synthetic_dataset, device, method):
    model = fuse_dataset(synthetic_dataset, method, device="cpu")
    visual = reference.normalize_rows(synthetic_dataset.vision.vectors)
    visual = reference.normalize_rows(visual - visual.mean(axis=0)).astype(np.float32)
    vectors, weights = model.fusion.apply(
        synthetic_dataset.text.vectors[:300], model.index_to_key, visual, device=device
    )
    np.testing.assert_allclose(vectors, model.vectors, atol=1e-5)
    assert weights.tolist() == [[1, 1]] * 300


def test_apply_on_device_limits_blocks_to_workspace(synthetic_dataset, device, monkeypatch):
    model = fuse_dataset(synthetic_dataset, "ridge", device="cpu")
    workspace_bytes = 100_000
    block_sizes = []
    fuse_block = Fusion._fuse_block

    def record_block(self, text, *arguments):
        block_sizes.append(len(text))
        return fuse_block(self, text, *arguments)

    monkeypatch.setattr(Fusion, "_fuse_block", record_block)
    monkeypatch.setattr(fusion_module, "get_workspace_bytes", lambda _: workspace_bytes)
    vectors, _ = model.fusion.apply(synthetic_dataset.text.vectors, model.index_to_key, device=device)
    np.testing.assert_allclose(vectors, model.vectors, atol=1e-5)
    assert sum(block_sizes) == 600
    assert 4 * vectors[: max(block_sizes)].nbytes < workspace_bytes


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_apply_names_word_with_non_finite_vector(synthetic_dataset, device, value):
    model = fuse_dataset(synthetic_dataset, "ridge", device="cpu")
    text = synthetic_dataset.text.vectors.copy()
    text[555, 3] = value
    for apply_device in None, device:
        with pytest.raises(ValueError, match="'w555' holds NaN or infinity"):
            model.fusion.apply(text, model.index_to_key, device=apply_device)
