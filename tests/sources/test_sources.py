"""Classifiers, pipelines and downloads as sources, against the libraries themselves; and the vector cache."""

import errno

import gensim.downloader
import numpy as np
import pytest
import spacy
import timm

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.sources.cached import load_or_compute_vectors
from tests.helpers import make_gaussian_rows

KEYS = [f"w{row}" for row in range(200)]
VECTORS = make_gaussian_rows(200, 50)


@pytest.mark.slow
def test_timm_gives_mean_class_weights_per_word():
    model = load_vectors("timm:resnet18.a1_in1k")
    weights = timm.create_model("resnet18.a1_in1k", True).fc.weight.detach()
    np.testing.assert_array_equal(model["carassius_auratus"], weights[1])
    np.testing.assert_allclose(model["crane"], weights[[134, 517]].mean(0), atol=1e-7)  # the bird and the machine
    with pytest.raises(ValueError, match="timm cannot load 'no_such_model'"):
        load_vectors("timm:no_such_model")


@pytest.mark.slow
def test_spacy_round_trip_preserves_vectors(model, tmp_path):
    model.save_word2vec_format(tmp_path / "export.txt")
    spacy.cli.init_pipeline.init_vectors_cli(
        "en", tmp_path / "export.txt", tmp_path / "pipeline", -1, 0, "default", None, False, None, "ORTH"
    )
    assert np.array_equal(spacy.load(tmp_path / "pipeline")("w3")[0].vector, model["w3"])
    loaded = load_vectors(f"spacy:{tmp_path / 'pipeline'}")
    assert loaded.index_to_key == model.index_to_key
    assert np.array_equal(loaded.vectors, model.vectors)


def test_spacy_skips_keys_without_string(tmp_path, caplog):
    pipeline = spacy.blank("xx")
    for key, vector in zip(KEYS[:3], VECTORS, strict=False):
        pipeline.vocab.set_vector(key, vector)
    pipeline.vocab.vectors.add(987654321, vector=VECTORS[3])
    pipeline.to_disk(tmp_path)
    loaded = load_vectors(f"spacy:{tmp_path}")
    assert loaded.index_to_key == KEYS[:3]
    assert np.array_equal(loaded.vectors, VECTORS[:3])
    assert "skipped 1 vector keys" in caplog.text


def test_gensim_source_reads_downloaded_file(model, tmp_path, monkeypatch):
    model.save_word2vec_format(tmp_path / "some-vectors.gz")
    monkeypatch.setattr(gensim.downloader, "load", lambda name, return_path: str(tmp_path / f"{name}.gz"))
    assert np.array_equal(load_vectors("gensim:some-vectors").vectors, model.vectors)


@pytest.fixture
def count_computations(tmp_path, monkeypatch):
    """A function that loads the cached vectors, checks them, and returns how often they have been computed."""
    monkeypatch.setenv("MMFUSE_CACHE", str(tmp_path / "cache"))
    calls = []

    def compute():
        calls.append(None)
        return list(KEYS), VECTORS.copy()

    def load_and_count():
        model = load_or_compute_vectors("identity", compute)
        assert model.index_to_key == KEYS
        assert np.array_equal(model.vectors, VECTORS)
        return len(calls)

    return load_and_count


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:100],
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content.replace(b"w17", b"x17"),
        lambda content: content.replace(VECTORS[100].tobytes(), VECTORS[101].tobytes()),
    ],
    ids=["empty", "header_only", "truncated", "zeroed", "changed_key", "changed_vector"],
)
def test_corrupt_cache_file_is_recomputed_and_replaced(count_computations, tmp_path, corrupt):
    assert [count_computations(), count_computations()] == [1, 1]
    (path,) = tmp_path.rglob("*.kv")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [count_computations(), count_computations()] == [2, 2]


def test_full_cache_gives_computed_vectors(count_computations, monkeypatch, caplog):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(MultimodalKeyedVectors, "save", raise_disk_full)
    assert [count_computations(), count_computations()] == [1, 2]
    assert "No space left" in caplog.text


def test_cache_path_that_is_a_file_gives_computed_vectors(count_computations, tmp_path):
    (tmp_path / "cache").touch()
    assert count_computations() == 1
