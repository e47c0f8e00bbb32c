"""Each export format, read back by `load_vectors` and by its own consumer."""

import json
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tokenizers
from gensim.models import KeyedVectors
from model2vec import StaticModel

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from tests.helpers import make_gaussian_rows
from tests.io.assertions import assert_same_model

KEYS = ["otter", "sea", "sea otter", "e-mail", "mail", "u.s.", ",", "can't", "naïve", "किताब", "🦦", "1.5", '"', "#x"]
DTYPES = ["float32", "float16", "int8"]


def build_text_model(dtype="float32", keys=KEYS):
    return MultimodalKeyedVectors.from_arrays(keys, make_gaussian_rows(len(keys), 8)).convert(dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.safetensors.gz", "static/", "a.kv.zip"])
@pytest.mark.slow
def test_export_round_trips_keys_and_dtype(tmp_path, name, dtype):
    model = build_text_model(dtype)
    model.export(f"{tmp_path}/{name}")
    actual = load_vectors(tmp_path / name)
    assert_same_model(actual, model)
    assert actual.vectors.dtype == dtype
    np.testing.assert_array_equal(actual[KEYS], model[KEYS])
    actual["new"] = actual["sea"]
    assert load_vectors(tmp_path / name, limit=3, words=["sea", "mail"]).index_to_key == ["sea"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["a.tsv", "a.tsv.gz"])
def test_export_projector_round_trips_values(tmp_path, name, dtype):
    model = build_text_model(dtype)
    model.export(tmp_path / name)
    actual = load_vectors(tmp_path / name)
    assert actual.index_to_key == KEYS
    np.testing.assert_array_equal(actual.vectors, model[KEYS])


@pytest.mark.parametrize("file_format", ["npz", "safetensors", "projector", "model2vec", "zip", "binary", "native"])
def test_export_format_overrides_suffix_and_skips_preallocated_rows(tmp_path, file_format):
    model = MultimodalKeyedVectors(2, count=4)
    model.add_vector("otter", [1, 2])
    model.export(tmp_path / "output.dat", format=file_format)
    actual = load_vectors(tmp_path / "output.dat")
    assert (actual.key_to_index, actual["otter"].tolist()) == ({"otter": 0}, [1, 2])
    assert len(actual) == (4 if file_format == "native" else 1)


@pytest.mark.parametrize("name", ["a.npy", "a.CSV", "a.parquet", "a.json.gz", "a.tar.gz", "a.csv.zip", "a.npz.gz"])
def test_export_rejects_foreign_suffix(model, tmp_path, name):
    with pytest.raises(ValueError, match="cannot write"):
        model.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "key"), [("a.tsv", "a\tb"), ("a.tsv", " "), ("a.npz", "a\0"), ("a.npz", 7)])
def test_export_rejects_unrepresentable_key(tmp_path, name, key):
    with pytest.raises(ValueError, match=r"safetensors|native"):
        build_text_model(keys=["7", key]).export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_npz_is_readable_by_numpy(tmp_path):
    model = build_text_model("int8")
    model.export(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as archive:
        assert archive["keys"].tolist() == KEYS
        np.testing.assert_array_equal(archive["vectors"] * archive["row_scales"][:, None], model[KEYS])


def test_load_vectors_reads_foreign_npz(tmp_path, caplog):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, vocab=np.array([b"a", b"b", b"a"]), weights=np.arange(6).reshape(2, 3).T)
    assert load_vectors(path).vectors.tolist() == [[0, 3], [1, 4]]
    assert "duplicate key, such as 'a'" in caplog.text
    np.savez(path, words=np.array(["a"], object), vectors=np.ones((1, 2)))
    with pytest.raises(ValueError, match="trusted=True"):
        load_vectors(path)
    assert load_vectors(path, trusted=True).index_to_key == ["a"]
    np.savez(path, keys=["a"], vectors=np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"a\.npz: .* each of 1 keys"):
        load_vectors(path)
    np.savez(path, np.ones((2, 2)))
    with pytest.raises(ValueError, match="expected a 1-D string array 'keys'"):
        load_vectors(path)


def test_safetensors_is_readable_by_its_library(tmp_path):
    model = build_text_model("float16")
    model.export(tmp_path / "a.safetensors")
    with safetensors.safe_open(tmp_path / "a.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["keys"]) == KEYS
        np.testing.assert_array_equal(file.get_tensor("vectors"), model.vectors, strict=True)


def test_load_vectors_reads_safetensors_of_any_header_size(tmp_path):
    first_bytes = set()
    for length in range(1, 260, 8):
        build_text_model(keys=["k" * length]).export(tmp_path / "a.safetensors")
        first_bytes.add((tmp_path / "a.safetensors").read_bytes()[0])
        assert load_vectors(tmp_path / "a.safetensors").index_to_key == ["k" * length]
    assert 0x80 in first_bytes  # the first byte of a pickle


def test_load_vectors_rejects_safetensors_without_keys(tmp_path):
    safetensors.numpy.save_file({"weight": np.ones((2, 2))}, tmp_path / "a.safetensors")
    with pytest.raises(ValueError, match="without keys"):
        load_vectors(tmp_path / "a.safetensors")


@pytest.mark.slow
def test_projector_files_are_readable_by_tensorboard(tmp_path):
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
    from werkzeug.test import Client

    model = build_text_model()
    model.export(tmp_path / "a.tsv")
    config = 'embeddings { tensor_name: "words" tensor_path: "a.tsv" metadata_path: "a.metadata.tsv" }'
    (tmp_path / "projector_config.pbtxt").write_text(config)
    routes = ProjectorPlugin(TBContext(logdir=str(tmp_path))).get_plugin_apps()
    assert Client(routes["/tensor"]).get("?run=.&name=words").data == model.vectors.tobytes()
    assert Client(routes["/metadata"]).get("?run=.&name=words").text.splitlines() == KEYS


@pytest.mark.parametrize(
    ("name", "metadata_name"), [("a_tensor.tsv", "a_metadata.tsv"), ("tensors.tsv", "metadata.tsv")]
)
def test_load_vectors_reads_foreign_projector_files(tmp_path, name, metadata_name):
    (tmp_path / metadata_name).write_bytes(b"\xef\xbb\xbfword\tcount\r\nsea otter\t5\r\nmink\t3\r\n")
    (tmp_path / name).write_bytes(b"0.5\t1\r\n2\t3\r\n")
    actual = load_vectors(tmp_path / name)
    assert (actual.index_to_key, actual.vectors.tolist()) == (["sea otter", "mink"], [[0.5, 1], [2, 3]])
    for content, message in [(b"0.5\t1\n", "each of 2 keys"), (b"0.5\t1\n2\n", "line 2: has 1 values, 2 expected")]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load_vectors(tmp_path / name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("extra_keys", [[], ["Otter", "New York"]], ids=["uncased", "cased"])
def test_model2vec_encodes_each_key_as_its_vector(tmp_path, dtype, extra_keys):
    keys = KEYS + extra_keys
    model = build_text_model(dtype, keys)
    model.export(tmp_path / "static", format="model2vec")
    consumer = StaticModel.from_pretrained(tmp_path / "static")
    np.testing.assert_allclose(consumer.encode(keys), model[keys], rtol=1e-6)
    expected = model[["Otter" if extra_keys else "otter", ",", "e-mail", "mail"]].astype(np.float32).mean(axis=0)
    np.testing.assert_allclose(consumer.encode("Otter, e-mail unknown mail"), expected, atol=1e-3)


@pytest.mark.parametrize("is_vocabulary_quantized", [False, True])
def test_load_vectors_equals_model2vec_token_vectors(tmp_path, is_vocabulary_quantized):
    tokens = ["[UNK]", "otter", "mink", "heron"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(token, -1.0) for token in tokens], 0))
    mapping = np.array([0, 1, 1, 0]) if is_vocabulary_quantized else None
    embeddings = make_gaussian_rows(2 if is_vocabulary_quantized else 4, 3)
    producer = StaticModel(embeddings, tokenizer, weights=np.array([0, 1, 0.5, 2]), token_mapping=mapping)
    producer.save_pretrained(tmp_path)
    actual = load_vectors(tmp_path)
    assert actual.index_to_key == tokens
    np.testing.assert_allclose(actual[tokens[1:]], producer.encode(tokens[1:]), rtol=1e-6)


def test_export_model2vec_replaces_only_model2vec_directory(model, tmp_path):
    build_text_model().export(f"{tmp_path}/static/")
    model.export(tmp_path / "static")
    assert_same_model(load_vectors(tmp_path / "static"), model)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(FileExistsError, match="neither empty nor"):
        model.export(f"{tmp_path}/")
    assert (tmp_path / "config.json").read_text() == "{}"


@pytest.mark.parametrize(("name", "member"), [("a.zip", "a.txt"), ("a.bin.zip", "a.bin")])
def test_zip_member_is_readable_by_gensim(model, tmp_path, name, member):
    model.export(tmp_path / name)
    with zipfile.ZipFile(tmp_path / name) as archive:
        assert archive.namelist() == [member]
        path = archive.extract(member, tmp_path)
    assert_same_model(KeyedVectors.load_word2vec_format(path, binary=member.endswith("bin")), model)


def test_load_vectors_selects_only_vector_file_in_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "data/", "README.txt", "meta.json", "__MACOSX/data/._a.vec", "data/.DS_Store":
            archive.writestr(name, "")
        archive.writestr("data/a.vec", "otter 1 2\n")
    assert load_vectors(tmp_path / "a.zip")["otter"].tolist() == [1, 2]
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("data/b.vec", "otter 3 4\n")
    with pytest.raises(ValueError, match=r"got 2 \(data/a.vec, data/b.vec\)"):
        load_vectors(tmp_path / "a.zip")
