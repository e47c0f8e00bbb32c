"""The native format: round trips, checksums and the stored index."""

import gzip
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.search import index as search_index
from tests.helpers import make_gaussian_rows, run_python
from tests.io.assertions import assert_same_model

load = MultimodalKeyedVectors.load
VERSION_1_PATH = Path(__file__).parents[1] / "stored/46c2512/cca.kv"


def read_header(path):
    return json.JSONDecoder().raw_decode(path.read_bytes()[7:].decode("latin1"))[0]


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def has_stored_index(model):
    return model._matrix.has_index(range(model.vector_size))


@pytest.fixture
def saved_path(model, tmp_path):
    model.save(tmp_path / "model.kv")
    return tmp_path / "model.kv"


@pytest.fixture
def indexed_path(model, tmp_path, monkeypatch):
    """A file with an index, and with several checksum blocks in each section."""
    monkeypatch.setattr("gensim_mmfuse.io.native.writer.MIN_SECTION_SIZE", 10_000)
    monkeypatch.setattr("gensim_mmfuse.io.native.layout.CHECKSUM_BLOCK_SIZE", 1001)
    model.save(tmp_path / "model.kv")
    return tmp_path / "model.kv"


@pytest.mark.parametrize(
    ("name", "mmap"), [("m.kv", None), ("m.kv", "r"), ("m.kv", "c"), ("m.kv", "r+"), ("m.gz", None)]
)
def test_save_round_trips_attributes(model, tmp_path, name, mmap):
    model.set_vecattr("w1", "tag", "noun")
    model.set_vecattr("w1", "count", 5)
    model.note = {"scale": np.float32(2), "arrays": [np.asfortranarray(make_gaussian_rows(2, 3))]}
    model[7] = model["w1"]
    model.save(tmp_path / name)
    for actual in load(tmp_path / name, mmap), KeyedVectors.load(str(tmp_path / name), mmap):
        assert_same_model(actual, model)
        assert (actual.get_vecattr("w1", "tag"), actual.get_vecattr("w1", "count")) == ("noun", 5)
        np.testing.assert_equal(actual.note, model.note)
    assert isinstance(load(tmp_path / name, mmap).vectors, np.memmap) == bool(mmap)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_save_accepts_empty_model_and_file_object(tmp_path):
    MultimodalKeyedVectors(3).save(tmp_path / "empty")
    assert load(tmp_path / "empty", "r").vectors.shape == (0, 3)
    MultimodalKeyedVectors(3).save(buffer := io.BytesIO())
    assert type(pickle.loads(buffer.getvalue())) is KeyedVectors


def test_save_makes_large_attributes_mappable(model, indexed_path):
    arrays = {f"table_{index}": make_gaussian_rows(70, 60, index).T for index in range(20)}  # exceeds a 1 KiB header
    vars(model).update(arrays)
    model.save(indexed_path)
    mapped = load(indexed_path, "r")
    for actual in mapped, load(indexed_path), KeyedVectors.load(str(indexed_path)):
        assert_same_model(actual, model)
        np.testing.assert_equal({name: getattr(actual, name) for name in arrays}, arrays)
    assert isinstance(mapped.table_7, np.memmap)
    assert all(section["offset"] % 64 == 0 for section in read_header(indexed_path)["sections"])


@pytest.mark.parametrize("mmap", [None, "r"])
def test_load_uses_stored_index(model, indexed_path, mmap):
    loaded = load(indexed_path, mmap)
    assert has_stored_index(loaded)
    assert_same_model(loaded, model)


def test_load_maps_stored_index(indexed_path):
    model = load(indexed_path, "r")
    codes = model._matrix.index(range(24))[0]
    assert isinstance(codes.base, np.memmap)
    codes[:] = 0  # private to this process, and overwritten if the rows were encoded again
    model.fill_norms(force=True)
    assert not model._matrix.index(range(24))[0].any()


@pytest.mark.parametrize("change", ["version", "layout"])
def test_load_discards_incompatible_index(model, indexed_path, monkeypatch, change):
    with monkeypatch.context() as patch:
        if change == "version":
            patch.setattr(search_index, "INDEX_VERSION", search_index.INDEX_VERSION + 1)
        else:
            patch.setattr(search_index, "get_index_layout", lambda rows, _: {"codes": ((rows,), np.uint8)})
        loaded = load(indexed_path)
    assert not has_stored_index(loaded)
    assert_same_model(loaded, model)


def test_load_rebuilds_corrupt_index(model, indexed_path, caplog):
    offset = read_header(indexed_path)["index"]["sections"][0]["offset"]
    indexed_path.write_bytes(flip_bit(indexed_path.read_bytes(), offset))
    loaded = load(indexed_path)
    assert not has_stored_index(loaded)
    assert "index is corrupt" in caplog.text
    assert_same_model(loaded, model)


@pytest.mark.slow
def test_load_and_small_save_compile_no_kernel(tmp_path):
    model = MultimodalKeyedVectors.from_arrays(range(3000), make_gaussian_rows(3000, 100))
    model.save(tmp_path / "large.kv")
    assert read_header(tmp_path / "large.kv")["index"] is not None
    code = """
        import sys
        from gensim_mmfuse import load_vectors
        load_vectors(sys.argv[1] + "/large.kv").subset([1, 2]).save(sys.argv[1] + "/small.kv")
    """
    run_python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "numba"))
    assert not list(tmp_path.rglob("*.nbc"))
    assert read_header(tmp_path / "small.kv")["index"] is None
    assert (tmp_path / "small.kv").stat().st_size < 5000


def test_save_replaces_file_that_model_maps(saved_path, gensim_model):
    reader = load(saved_path, "r")
    editor = load(saved_path, "r")
    editor["w1"] = -gensim_model["w2"]
    editor.remove_keys([f"w{row}" for row in range(100, 500)])
    editor.save(saved_path)
    assert_same_model(reader, gensim_model)
    assert_same_model(load(saved_path), editor)
    reader.save(saved_path)
    assert_same_model(load(saved_path), gensim_model)


@pytest.mark.parametrize("verify", [True, False])
def test_load_discards_index_after_edit_through_mmap(indexed_path, gensim_model, verify):
    load(indexed_path, "r+").vectors[444] = gensim_model["w1"]
    edited = load(indexed_path, "r", verify=verify)
    assert not has_stored_index(edited)
    assert edited.most_similar("w1")[0] == ("w444", pytest.approx(1))
    assert np.array_equal(KeyedVectors.load(str(indexed_path))["w444"], gensim_model["w1"])
    assert np.array_equal(load(io.BytesIO(indexed_path.read_bytes()))["w444"], gensim_model["w1"])


def test_save_restores_verification_after_edit(saved_path):
    load(saved_path, "r+").save(saved_path)
    saved_path.write_bytes(flip_bit(saved_path.read_bytes(), read_header(saved_path)["sections"][0]["offset"]))
    with pytest.raises(ValueError, match="checksum mismatch in 'vectors'"):
        load(saved_path)


@pytest.mark.parametrize("mmap", [None, "r", "c", "r+"])
def test_load_detects_flipped_bit_in_any_matrix_block(model, indexed_path, mmap):
    content = indexed_path.read_bytes()
    start = read_header(indexed_path)["sections"][0]["offset"]
    for offset in [*range(start, start + model.vectors.nbytes, 997), start + model.vectors.nbytes - 1]:
        indexed_path.write_bytes(flip_bit(content, offset))
        with pytest.raises(ValueError, match=r"model\.kv.*checksum mismatch in 'vectors'"):
            load(indexed_path, mmap)
        assert indexed_path.read_bytes() == flip_bit(content, offset)
    assert (load(indexed_path, mmap, verify=False).vectors != model.vectors).sum() == 1


@pytest.mark.parametrize("mmap", [None, "r"])
def test_load_rejects_truncated_or_corrupt_file(saved_path, mmap):
    content = saved_path.read_bytes()
    variants = [content[:size] for size in (0, 3, 40, 1100, 5000, len(content) // 2, len(content) - 1)]
    variants += [flip_bit(content, offset) for offset in (1040, 2000, len(content) - 2000, len(content) - 1)]
    variants.append(content.replace(b'"shape": [500, 24]', b'"shape": [5e9, 24]'))
    for variant in variants:
        saved_path.write_bytes(variant)
        with pytest.raises(ValueError, match=r"model\.kv"):
            load(saved_path, mmap)


def test_load_rejects_or_ignores_fuzzed_header(indexed_path, gensim_model):
    content = indexed_path.read_bytes()
    rng = np.random.default_rng(0)
    for offset in range(content.index(b"}   ")):
        indexed_path.write_bytes(content[:offset] + bytes([rng.choice(list(b"0189-e "))]) + content[offset + 1 :])
        try:
            assert_same_model(load(indexed_path, "r"), gensim_model)
        except ValueError as error:
            assert "model.kv" in str(error)


def test_load_requests_upgrade_for_later_version(saved_path):
    saved_path.write_bytes(saved_path.read_bytes().replace(b'"version": 2', b'"version": 3', 1))
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        load(saved_path)


def test_load_verifies_version_1_checksum(tmp_path):
    content = VERSION_1_PATH.read_bytes()
    (tmp_path / "old.kv.gz").write_bytes(gzip.compress(content))
    for actual in load(VERSION_1_PATH, "r"), load_vectors(tmp_path / "old.kv.gz"):
        assert not has_stored_index(actual)
        assert_same_model(actual, KeyedVectors.load(str(VERSION_1_PATH)))
    offsets = read_header(VERSION_1_PATH)["offsets"]
    for offset in 2000, offsets["codes"], offsets["hashes"], len(content) - 1:
        (tmp_path / "old.kv").write_bytes(flip_bit(content, offset))
        with pytest.raises(ValueError, match="checksum mismatch"):
            load(tmp_path / "old.kv")


def test_load_names_loader_for_text_file(model, tmp_path):
    model.save_word2vec_format(tmp_path / "vectors.txt")
    with pytest.raises(ValueError, match="load_word2vec_format"):
        load(tmp_path / "vectors.txt")
