"""`hf:` sources that hold static vectors."""

import shutil

import numpy as np
import pytest

from gensim_mmfuse import load_vectors
from gensim_mmfuse.sources.static_vectors import find_static_vectors
from tests.helpers import run_python
from tests.io.assertions import assert_same_model

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize("name", ["", "words.kv", "model.safetensors", "words.npz"])
def test_load_vectors_opens_static_repository(model, tmp_path, monkeypatch, name):
    (remote := tmp_path / "remote").mkdir()
    (local := tmp_path / "local").mkdir()
    model.export(f"{remote}/{name}")

    def download_snapshot(repository, revision, allow_patterns):
        assert (repository, revision) == ("owner/words", "v2")
        for pattern in allow_patterns:
            for path in remote.glob(pattern):
                shutil.copy(path, local)
        return str(local)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    for source in "hf:owner/words@v2", f"hf:{remote}":
        assert_same_model(load_vectors(source), model)
    assert load_vectors("hf:owner/words@v2", words=["w3", "unknown"]).index_to_key == ["w3"]


def test_find_static_vectors_skips_encoder_and_rejects_ambiguity(model, tmp_path):
    for name in "a.safetensors", "b.safetensors":
        model.export(tmp_path / name)
    with pytest.raises(ValueError, match=r"several vector files \(a.safetensors, b.safetensors\)"):
        find_static_vectors(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert find_static_vectors(str(tmp_path)) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", "words.kv"])
def test_load_vectors_uses_hub_cache_offline_without_torch(model, tmp_path, name):
    (snapshot := tmp_path / f"models--owner--words/snapshots/{COMMIT}").mkdir(parents=True)
    (references := snapshot.parents[1] / "refs").mkdir()
    (references / "main").write_text(COMMIT)
    model.export(f"{snapshot}/{name}")
    code = """
        import sys
        from gensim_mmfuse import load_vectors
        print(load_vectors("hf:owner/words")["w3"].tolist())
        assert "torch" not in sys.modules
    """
    assert run_python(code, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1").stdout.strip() == str(model["w3"].tolist())


@pytest.mark.slow
def test_load_vectors_equals_published_model2vec_model():
    from model2vec import StaticModel

    try:
        reference = StaticModel.from_pretrained("minishlab/potion-base-2M", normalize=False, force_download=False)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    words = ["horse", "violin", "the"]
    np.testing.assert_allclose(load_vectors("hf:minishlab/potion-base-2M")[words], reference.encode(words), rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"), [("hf:", "empty name"), ("", "empty name"), ("hf:./absent", "no such file")]
)
def test_load_vectors_rejects_empty_name_and_missing_directory(source, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_vectors(source)
