"""fastText models against gensim: Facebook's files, gensim's files and gensim's objects."""

import copy
import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import load_facebook_vectors, save_facebook_model
from gensim.test.utils import common_texts, datapath

from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors
from gensim_mmfuse.downstream import MeanVectorizer
from tests.helpers import make_gaussian_rows

UNKNOWN_WORDS = ["computers", "humanity", "grafové", "деревья", "木", "sea otter"]


def train_fasttext(**options):
    options = {"vector_size": 12, "min_count": 1, "bucket": 300, "workers": 1, "sample": 0, "epochs": 20} | options
    return FastText([*common_texts, ["příliš", "хозяин"]], **options)


@pytest.fixture(scope="module")
def trainer():
    return train_fasttext()


def assert_same_vectors(actual, expected, atol=1e-6):
    assert actual.index_to_key == expected.index_to_key
    np.testing.assert_allclose(actual.readonly_vectors, expected.vectors, atol=atol)
    for word in UNKNOWN_WORDS:
        assert word in actual and not actual.has_index_for(word)
        np.testing.assert_allclose(actual[word], expected[word], atol=atol)
        np.testing.assert_allclose(actual.get_vector(word, norm=True), expected.get_vector(word, norm=True), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "utf8") for name in ("lee_fasttext", "lee_fasttext_new", "non_ascii_fasttext", "cp852_fasttext")),
        *((name, "utf8") for name in ("crime-and-punishment", "toy-model", "toy-model-pretrained")),
        ("cp852_fasttext", "cp852"),
    ],
)
def test_load_vectors_matches_gensim_on_facebook_files(name, encoding):
    expected = load_facebook_vectors(datapath(f"{name}.bin"), encoding)
    actual = load_vectors(datapath(f"{name}.bin"), encoding=encoding)
    assert_same_vectors(actual, expected)
    np.testing.assert_array_equal(actual.expandos["count"], expected.expandos["count"])


def test_load_vectors_matches_vec_file_of_classifier():
    expected = KeyedVectors.load_word2vec_format(datapath("pang_lee_polarity_fasttext.vec"), encoding="latin1")
    actual = load_vectors(datapath("pang_lee_polarity_fasttext.bin"), encoding="latin1")
    assert actual.index_to_key == expected.index_to_key
    np.testing.assert_allclose(actual.readonly_vectors, expected.vectors, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "key_count"),
    [("ft_kv_3.6.0.model.gz", 12), ("fasttext_old_sep", 12), ("ft_model_2.3.0", 1763), ("lee_fasttext", 1762)],
)
def test_load_vectors_reads_words_of_files_with_old_hash(name, key_count, caplog):
    model = load_vectors(datapath(name))
    assert (len(model), "humanityy" in model) == (key_count, False)
    assert "n-gram hash" in caplog.text


def test_load_vectors_restores_buckets_of_gensim_3_7_file():
    """Each stored word vector is the mean of its own row and its n-grams, which checks the rebuilt table."""
    reference = FastText.load(datapath("compatible-hash-true.model")).wv
    model = load_vectors(datapath("compatible-hash-true.model"))
    model.key_to_index = {}
    for row, key in enumerate(reference.index_to_key):
        count = len(reference.buckets_word[row])
        actual = (count * model[key] + reference.vectors_vocab[row]) / (count + 1)
        np.testing.assert_allclose(actual, reference.vectors[row], atol=1e-6)


def open_facebook_file(trainer, path):
    save_facebook_model(trainer, str(path))
    return load_vectors(path)


def open_compressed_facebook_file(trainer, path):
    save_facebook_model(trainer, str(path))
    path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
    return load_vectors(path.with_suffix(".gz"))


def open_facebook_stream(trainer, path):
    save_facebook_model(trainer, str(path))
    return load_vectors(io.BytesIO(path.read_bytes()))


def open_full_model(trainer, path):
    trainer.save(str(path), sep_limit=100)
    return MultimodalKeyedVectors.load(path, mmap="r")


def open_word_vectors(trainer, path):
    trainer.wv.save(str(path))
    return load_vectors(path)


def open_object(trainer, path):
    return load_vectors(trainer.wv)


@pytest.mark.parametrize(
    "open_model",
    [
        *(open_facebook_file, open_compressed_facebook_file, open_facebook_stream),
        *(open_full_model, open_word_vectors, open_object),
    ],
)
def test_ngrams_survive_loading_saving_and_copying(trainer, tmp_path, open_model):
    model = open_model(trainer, tmp_path / "model.bin")
    model.save(tmp_path / "model.kv")
    for clone in model, load_vectors(tmp_path / "model.kv"), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_same_vectors(clone, trainer.wv)
    assert KeyedVectors.load(str(tmp_path / "model.kv")).index_to_key == trainer.wv.index_to_key


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [
        ("__getitem__", [["human", "computers"]]),
        ("similarity", ["computers", "human"]),
        ("distance", ["computers", "humanity"]),
        ("distances", ["computers"]),
        ("n_similarity", [["computers", "graph"], ["humanity"]]),
        ("get_mean_vector", [["computers", "graph"]]),
        ("get_sentence_vector", [["computers", "graph"]]),
        ("wmdistance", [["computers", "graph"], ["humanity"]]),
        ("most_similar", [["computers", "graph"], ["humanity"], 5]),
        ("most_similar_cosmul", [["computers", "graph"], ["humanity"], 5]),
        ("similar_by_word", ["computers", 5]),
        ("most_similar_to_given", ["computers", ["humanity", "computer"]]),
        ("relative_cosine_similarity", ["computers", "humanity"]),
        ("doesnt_match", [["computers", "computer", "humanity"]]),
    ],
)
def test_queries_match_gensim_for_unknown_words(trainer, method_name, arguments):
    actual, expected = (getattr(model, method_name)(*arguments) for model in (load_vectors(trainer.wv), trainer.wv))
    if isinstance(expected, list):
        actual, expected = dict(actual), dict(expected)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_vectors_for_all_and_vectorizer_use_ngrams(trainer):
    model = load_vectors(trainer.wv)
    words = ["computers", "human", "humanity"]
    actual = model.vectors_for_all(words)
    np.testing.assert_allclose(actual.vectors, trainer.wv.vectors_for_all(words).vectors, atol=1e-6)
    assert (actual.index_to_key, "graphs" in actual) == (words, False)
    assert model.vectors_for_all(words, allow_inference=False).index_to_key == ["human"]
    means = MeanVectorizer(model).fit_transform([words, " ".join(words)])
    np.testing.assert_allclose(means, [trainer.wv.get_mean_vector(words)] * 2, atol=1e-6)


def test_model_without_buckets_raises_key_error(tmp_path):
    model = open_word_vectors(train_fasttext(bucket=0), tmp_path / "model")
    assert "computers" not in model
    with pytest.raises(KeyError):
        model["computers"]


def test_fuse_maps_unknown_words_through_gates(trainer, tmp_path):
    vision = MultimodalKeyedVectors.from_arrays(trainer.wv.index_to_key[:12], make_gaussian_rows(12, 5))
    fuse(trainer.wv, vision, method="ridge").save(tmp_path / "fused.kv")
    fused = load_vectors(tmp_path / "fused.kv")
    for model in fused, fused.convert(dim=6, keep_mapping=True):
        actual = model[UNKNOWN_WORDS]
        model.add_text_vectors(UNKNOWN_WORDS, trainer.wv[UNKNOWN_WORDS])
        np.testing.assert_allclose(actual, model[UNKNOWN_WORDS], atol=1e-6)
    assert not fused.convert(dtype="float16").has_ngrams


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"dtype": "int8"}, {"dim": 8}])
def test_convert_applies_to_ngrams(trainer, tmp_path, options):
    load_vectors(trainer.wv).convert(**options).save(tmp_path / "model.kv")
    model = load_vectors(tmp_path / "model.kv")
    assert model.vectors_ngrams.dtype == model.readonly_vectors.dtype
    projection = np.linalg.lstsq(trainer.wv.vectors, model.decode_rows())[0] if "dim" in options else np.eye(12)
    expected = trainer.wv[UNKNOWN_WORDS] @ projection
    np.testing.assert_allclose(model[UNKNOWN_WORDS], expected, atol=0.01 * np.abs(expected).max())


def test_subset_keeps_ngrams_only_on_request(trainer):
    model = load_vectors(trainer.wv)
    assert "computers" not in model.subset(["human"]) and "computers" not in model.convert(limit=3)
    np.testing.assert_array_equal(model.subset(["human"], keep_mapping=True)["computers"], model["computers"])


def test_training_continues_as_in_gensim():
    reference, trainer = train_fasttext(), train_fasttext()
    trainer.wv = load_vectors(trainer.wv)
    for model in reference, trainer:
        model.build_vocab([["otter", "human"]], update=True)
        model.train([["otter", "human"]], total_examples=1, epochs=20)
    assert_same_vectors(trainer.wv, reference.wv)


@pytest.mark.parametrize("size", [30, 200, 100_000])
def test_load_vectors_rejects_truncated_facebook_file(tmp_path, size):
    (tmp_path / "cut.bin").write_bytes(Path(datapath("lee_fasttext_new.bin")).read_bytes()[:size])
    with pytest.raises(ValueError, match=r"cut\.bin: it is truncated"):
        load_vectors(tmp_path / "cut.bin")
