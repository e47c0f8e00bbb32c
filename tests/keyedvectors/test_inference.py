"""`infer_vectors`, `oov_fallback` and `suggest_keys`."""

import json

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.search.spelling import index as spelling_index
from tests.helpers import make_gaussian_rows, run_python

WORDS = [
    *("the", "of", "sea", "otter", "friendly", "receive", "basket", "weaver", "cafe", "good", "parser", "html"),
    *("violin", "e-mail", "New_York", "деревья", "東京", "大学", "telescope", "harbor"),
]


@pytest.fixture
def model():
    keys = [*WORDS, *range(5000, 7000)]
    return MultimodalKeyedVectors.from_arrays(keys, 3 * make_gaussian_rows(len(keys), 144))


@pytest.mark.parametrize(
    ("text", "expected_keys"),
    [
        *(("otters", ["otter"]), ("unfriendliest", ["friendly"]), ("деревьями", ["деревья"])),
        *(("recieve", ["receive"]), ("telscope", ["telescope"]), ("viollin", ["violin"]), ("harbour", ["harbor"])),
        *(("basketweaver", ["basket", "weaver"]), ("HTMLParser", ["html", "parser"]), ("東京大学", ["東京", "大学"])),
        *((text, ["sea", "otter"]) for text in ("sea otter", "Sea_Otters", "sea-otter", " sea\totter\n")),
        *(("#violin!", ["violin"]), ("e mail", ["e-mail"])),
    ],
)
def test_infer_vectors_is_nearest_to_related_keys(model, text, expected_keys):
    (vector,) = model.infer_vectors([text])
    assert {key for key, _ in model.most_similar(vector, topn=len(expected_keys))} == set(expected_keys)
    assert np.linalg.norm(vector) == pytest.approx(36, rel=0.3)


def test_infer_vectors_returns_stored_vector_for_key_and_its_variants(model):
    actual = model.infer_vectors(["otter", "OTTER", "café", "gooooood", "new york"])
    np.testing.assert_array_equal(actual, model[["otter", "otter", "cafe", "good", "New_York"]])


def test_infer_vectors_returns_zeros_without_evidence(model):
    assert not model.infer_vectors(["", " ", "_", "🦦", "\0", "\ud800", "ξψω"]).any()
    assert model.infer_vectors([]).shape == (0, 144)
    assert not MultimodalKeyedVectors(3).infer_vectors(["otter"]).any()


def test_infer_vectors_is_independent_of_batch(model):
    strings = ["otters", "sea otter", "🦦", "violin", "x" * 500, "basketweavers"] * 50
    expected = [model.infer_vectors([string])[0] for string in strings[:6]] * 50
    np.testing.assert_allclose(model.infer_vectors(iter(strings)), expected, atol=1e-5)


def test_infer_vectors_ignores_zero_and_nan_rows(model):
    model.add_vectors(["otterz", "otterx"], [np.zeros(144), np.full(144, np.nan)])
    np.testing.assert_allclose(model.infer_vectors(["otters"])[0], model["otter"], atol=0.3)


@pytest.mark.parametrize("strings", ["otter", [b"otter"], [None]])
def test_infer_vectors_rejects_non_strings(model, strings):
    with pytest.raises(TypeError, match="strings must"):
        model.infer_vectors(strings)


def test_infer_vectors_follows_edits_and_indexes_appended_keys_incrementally(model, monkeypatch):
    def find_nearest_key(text):
        return model.most_similar(model.infer_vectors([text])[0], topn=1)[0][0]

    assert find_nearest_key("otters") == "otter"
    with monkeypatch.context() as patch:
        patch.delattr(spelling_index.SpellingIndex, "__init__")
        model["zeppelin"] = make_gaussian_rows(1, 144, seed=1)[0]
        assert find_nearest_key("zeppelinist") == find_nearest_key("zepppelyn") == "zeppelin"
    model.remove_keys(["the"])
    model["otter"] = -model["otter"]
    assert find_nearest_key("otters") == "otter"


def test_oov_fallback_enables_lookups_and_queries(model, tmp_path):
    assert "otters" not in model
    with pytest.raises(KeyError, match="Key 'otters' not present"):
        model["otters"]
    model.oov_fallback = True
    model.save(tmp_path / "model.kv")
    for source in model, load_vectors(tmp_path / "model.kv"):
        (expected,) = source.infer_vectors(["sea otter"])
        assert "sea otter" in source and not source.has_index_for("sea otter")
        np.testing.assert_array_equal(source[["violin", "sea otter"]], [source["violin"], expected])
        assert dict(source.most_similar("sea otter")) == pytest.approx(dict(source.most_similar(expected)), abs=1e-6)
        assert source.similarity("otters", "otter") > 0.9
        assert source.doesnt_match(["otters", "otter", "violins"]) == "violins"
    assert len(model) == len(WORDS) + 2000


@pytest.mark.parametrize("key", ["🦦", 9999])
def test_oov_fallback_raises_key_error_without_evidence(model, key):
    model.oov_fallback = True
    assert key not in model
    with pytest.raises(KeyError, match=str(key)):
        model[["otters", key]]


def test_suggest_keys_orders_by_edit_distance(model):
    model.add_vectors(["Otters"], make_gaussian_rows(1, 144))
    assert model.suggest_keys("ottres") == ["Otters", "otter"]
    assert model.suggest_keys("quartz") == model.suggest_keys("") == []


def test_similar_command_suggests_keys_or_infers(model, mmfuse):
    model.save("model.kv")
    message = mmfuse("similar", "model.kv", "recieve", fails=True)
    assert "did you mean 'receive'?" in message and "--oov-fallback" in message
    rankings = json.loads(mmfuse("similar", "model.kv", "recieve", "--oov-fallback", "--json"))
    assert rankings["recieve"][0][0] == "receive"


@pytest.mark.slow
def test_infer_vectors_does_not_import_torch():
    run_python("""
        import sys
        from gensim_mmfuse import MultimodalKeyedVectors
        assert MultimodalKeyedVectors.from_arrays(["otter"], [[1, 2]]).infer_vectors(["otters"]).any()
        assert "torch" not in sys.modules
    """)
