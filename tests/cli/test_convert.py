"""`mmfuse convert`."""

from pathlib import Path

import numpy as np
import pytest

from gensim_mmfuse import fuse, load_vectors
from tests.io.assertions import assert_same_model


@pytest.fixture(autouse=True)
def _write_inputs(model, tmp_path):
    model.export(tmp_path / "model.kv")
    model.export(tmp_path / "model.txt")
    (tmp_path / "words.txt").write_text("w7\nw3\nw400\n")


def test_convert_preserves_vectors_through_every_format(mmfuse, model):
    source = "model.txt"
    for output in "a.npz", "b.safetensors", "c.tsv", "d/", "e.zip", "f.model":
        mmfuse("convert", source, output)
        source = output
    assert_same_model(load_vectors(source), model)


@pytest.mark.parametrize("source", ["model.kv", "model.txt"])
@pytest.mark.slow
def test_convert_options_equal_python_method(mmfuse, model, source):
    mmfuse("convert", source, "small.kv", "--dim", 6, "--words", "words.txt", "--dtype", "int8")
    assert_same_model(load_vectors("small.kv"), model.convert(dim=6, words=["w3", "w7", "w400"], dtype="int8"))
    mmfuse("convert", source, "small.kv", "--limit", 100, "--words", "words.txt")
    assert_same_model(load_vectors("small.kv"), model.subset(["w3", "w7"]))


def test_convert_keeps_mapping_only_if_requested(mmfuse, synthetic_dataset):
    fused = fuse(synthetic_dataset.text, synthetic_dataset.vision, method="ridge")
    fused.save("fused.kv")
    mmfuse("convert", "fused.kv", "plain.kv", "--limit", 9)
    assert load_vectors("plain.kv").fusion is None
    mmfuse("convert", "fused.kv", "mapped.kv", "--limit", 9, "--keep-mapping")
    mapped = load_vectors("mapped.kv")
    mapped.add_text_vectors(["w599"], synthetic_dataset.text[["w599"]])
    np.testing.assert_allclose(mapped["w599"], fused["w599"], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.npy"], "the format .npy is not supported"),
        (["./model.kv", "--limit", "2"], "also the input model.kv"),
        (["words.txt", "--words", "words.txt"], "also the input words.txt"),
        (["out.txt", "--dtype", "int8"], "always holds float32"),
        (["out.zip", "--half"], "always holds float32"),
        (["out.kv", "--half", "--dtype", "int8"], "contradicts"),
        (["out.npz", "--keep-mapping"], "needs the native format"),
        (["out.kv", "--dim", "25"], "dim must be"),
    ],
)
def test_convert_rejects_invalid_request_without_writing(mmfuse, arguments, message):
    contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in mmfuse("convert", "model.kv", *arguments, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == contents
