"""Training on a synthetic corpus, in which text determines one factor of a word's meaning and vision the other."""

import dataclasses
import inspect
import itertools
import shutil
import typing
from pathlib import Path

import numpy as np
import pytest
from gensim.models import Word2Vec

from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors
from gensim_mmfuse.skipgram import SkipGram, TextFiles
from gensim_mmfuse.skipgram.checkpoint import save_checkpoint
from gensim_mmfuse.skipgram.config import SkipGramConfig, SkipGramOptions
from gensim_mmfuse.skipgram.corpus import read_corpus
from gensim_mmfuse.skipgram.trainer import compute_keep_probabilities
from tests.helpers import COLORS, ROOT, SMALL_BACKBONE, build_model, make_gaussian_rows, write_rows

RNG = np.random.default_rng(0)
# The words of a sentence share their units digit. The words of a scene, and visually similar ones, share their tens.
SENTENCES = [[f"w{10 * tens + index % 10}" for tens in RNG.integers(6, size=8)] for index in range(2000)]
OPTIONS = {"vector_size": 24, "workers": 1, "epochs": 4, "sample": 0}
HEADER = "image", "name", "x", "y", "w", "h"
STORED_DIRECTORY = ROOT / "tests/stored/46c2512/skipgram"


def compute_separation(vectors, modality):
    """Return the mean cosine of the words that `modality` relates, minus that of unrelated words."""
    pairs = list(itertools.combinations(range(60), 2))
    cosines = np.array([vectors.similarity(f"w{a}", f"w{b}") for a, b in pairs])
    is_related = np.array([a % 10 == b % 10 if modality == "text" else a // 10 == b // 10 for a, b in pairs])
    is_unrelated = np.array([a % 10 != b % 10 and a // 10 != b // 10 for a, b in pairs])
    return cosines[is_related].mean() - cosines[is_unrelated].mean()


def write_corpus(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(map(" ".join, SENTENCES)))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    samples = np.random.default_rng(1).integers(1, 11, (3000, 5)).tolist()
    rows = [(index // 5, f"w{index // 5 % 6 * 10 + digit - 1}", *box) for index, (digit, *box) in enumerate(samples)]
    return {
        "scenes": write_rows(tmp_path_factory.mktemp("scenes") / "scenes.csv", [HEADER, *rows]),
        "vision": build_model(
            MultimodalKeyedVectors, make_gaussian_rows(6, 30).repeat(10, axis=0) + 0.1 * make_gaussian_rows(60, 30, 1)
        ),
    }


@pytest.fixture
def saved_epochs(monkeypatch):
    """Record the epochs that are saved, and raise KeyboardInterrupt after epoch 2."""
    epochs = []

    def save_and_interrupt(path, identity, completed_epochs, parameters):
        save_checkpoint(path, identity, completed_epochs, parameters)
        epochs.append(completed_epochs)
        if completed_epochs == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("gensim_mmfuse.skipgram.model.save_checkpoint", save_and_interrupt)
    return epochs


def test_config_has_word2vec_names_and_defaults():
    expected = {name: parameter.default for name, parameter in inspect.signature(Word2Vec).parameters.items()}
    shared = {name: value for name, value in dataclasses.asdict(SkipGramConfig()).items() if name in expected}
    assert shared == {name: expected[name] for name in shared} | {"sg": 1}
    assert len(shared) == 15
    assert typing.get_type_hints(SkipGramOptions) == typing.get_type_hints(SkipGramConfig)


@pytest.mark.parametrize("workers", [1, 3])
def test_skipgram_on_text_matches_gensim_quality(workers):
    actual = SkipGram(iter(SENTENCES), **OPTIONS | {"workers": workers}).wv
    expected = Word2Vec(SENTENCES, sg=1, **OPTIONS).wv
    assert compute_separation(actual, "text") > compute_separation(expected, "text") - 0.1 > 0.4
    assert abs(compute_separation(actual, "vision")) < 0.02
    assert all(actual.get_vecattr(key, "count") == expected.get_vecattr(key, "count") for key in expected.index_to_key)


@pytest.mark.parametrize("sample", [0, 1e-3, 50])
def test_compute_keep_probabilities_matches_gensim(sample):
    sentences = [[f"w{rank}" for rank in ranks] for ranks in np.random.default_rng(0).zipf(1.5, (500, 20))]
    gensim_model = Word2Vec(sample=sample)
    gensim_model.build_vocab(sentences)
    expected = {key: gensim_model.wv.get_vecattr(key, "sample_int") / 2**32 for key in gensim_model.wv.index_to_key}
    corpus = read_corpus(sentences, 5, None)
    probabilities = compute_keep_probabilities(corpus, sample).clip(max=1)
    actual = {corpus.keys[row]: value for row, value in zip(corpus.rows, probabilities, strict=True) if row >= 0}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["vision"], {}),
        (["vision"], {"model": "B"}),
        (["vision"], {"sequential": True}),
        (["scenes"], {}),
        (["scenes"], {"geometry": "numbers", "merge": "bilinear"}),
        (["scenes"], {"geometry": "flags"}),
        (["scenes"], {"sequential": True}),
        (["scenes", "vision"], {}),
    ],
)
@pytest.mark.slow
def test_skipgram_learns_visual_similarity_from_each_objective(sources, names, options):
    vectors = SkipGram(SENTENCES, **OPTIONS, **options, context_weight=1, **{name: sources[name] for name in names}).wv
    assert vectors.vector_size == 24
    assert compute_separation(vectors, "vision") > 0.05
    assert compute_separation(vectors, "text") > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"context": "masked"}, {"context": "patches", "geometry": "flags"}])
def test_skipgram_with_image_contexts_relates_words_of_same_image(image_directory, tmp_path, options):
    rows = [(f"{COLORS[index // 10]}0", f"w{index}", 10 + index % 2, 10, 9, 9) for index in range(60)]
    files = {"scenes": write_rows(tmp_path / "scenes.csv", [HEADER, *rows]), "images": image_directory}
    # So few objects need a large weight, at which unclipped updates would diverge.
    options = OPTIONS | options | {"backbone": SMALL_BACKBONE, "context_weight": 30, "epochs": 10}
    assert compute_separation(SkipGram(SENTENCES, **options, **files).wv, "vision") > 0.05
    write_rows(files["scenes"], [HEADER, *rows, ("red0", "w1", 500, 10, 9, 9)])
    with pytest.raises(ValueError, match=r"box of 'w1', .* is outside its image 'red0' of 120 x 96"):
        SkipGram(SENTENCES, **options, **files)


@pytest.mark.slow
def test_skipgram_resumed_run_equals_uninterrupted_run(sources, tmp_path, saved_epochs):
    options = OPTIONS | sources | {"model": "B", "geometry": "flags"}
    expected = SkipGram(SENTENCES, **options).wv.vectors
    options["checkpoint"] = tmp_path / "state"
    with pytest.raises(KeyboardInterrupt):
        SkipGram(SENTENCES, **options)
    assert np.array_equal(SkipGram(SENTENCES, **options).wv.vectors, expected)
    assert saved_epochs == [1, 2, 3, 4]
    for sentences, seed in (SENTENCES[::-1], 1), (SENTENCES, 2):
        with pytest.raises(ValueError, match="other data or settings"):
            SkipGram(sentences, seed=seed, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [("joint", {"model": "B", "geometry": "flags"}), ("sequential", {"sequential": True})],
)
def test_skipgram_resumes_checkpoint_of_46c2512(name, options, tmp_path, saved_epochs):
    vectors = SkipGram(
        TextFiles(STORED_DIRECTORY / "corpus.txt"),
        vision=STORED_DIRECTORY / "vision.txt",
        scenes=STORED_DIRECTORY / "scenes.csv",
        checkpoint=shutil.copy(STORED_DIRECTORY / f"{name}.checkpoint", tmp_path),
        vector_size=8,
        epochs=4,
        workers=1,
        sample=0,
        **options,
    ).wv.readonly_vectors
    assert saved_epochs == [3, 4]
    expected = np.load(STORED_DIRECTORY / f"{name}-expected.npy")
    # Dot products do not depend on the signs of the sequential model's principal axes.
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=0.01)


def test_skipgram_skips_checkpoint_in_corpus_directory(tmp_path, saved_epochs):
    write_corpus(tmp_path / "part.txt")
    with pytest.raises(KeyboardInterrupt):
        SkipGram(corpus_file=tmp_path, checkpoint=tmp_path / "state.npz", **OPTIONS)
    actual = SkipGram(corpus_file=tmp_path, checkpoint=tmp_path / "state.npz", **OPTIONS).wv.vectors
    assert saved_epochs == [1, 2, 3, 4]
    assert np.array_equal(actual, SkipGram(SENTENCES, **OPTIONS).wv.vectors)


@pytest.mark.parametrize(("corpus_name", "message"), [("a.txt", "also the input"), (".", "not a valid checkpoint")])
def test_skipgram_does_not_overwrite_corpus_with_checkpoint(tmp_path, corpus_name, message):
    for name in "a.txt", "b.txt":
        write_corpus(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        SkipGram(corpus_file=tmp_path / corpus_name, checkpoint=tmp_path / "a.txt", **OPTIONS)
    assert (tmp_path / "a.txt").read_bytes() == (tmp_path / "b.txt").read_bytes()


def test_skipgram_rejects_strings_as_sentences():
    with pytest.raises(ValueError, match="pass lists of tokens"):
        SkipGram(["a whole sentence"])


@pytest.mark.slow
def test_skipgram_command_matches_class_and_provides_text_for_fuse(mmfuse, sources):
    write_corpus("corpus.txt")
    mmfuse("skipgram", "corpus.txt", "--dim", 24, "--workers", 1, "--scenes", sources["scenes"], "-o", "out.kv")
    expected = SkipGram(corpus_file="corpus.txt", vector_size=24, workers=1, scenes=sources["scenes"]).wv
    assert np.array_equal(load_vectors("out.kv").vectors, expected.vectors)
    assert not Path("out.kv.checkpoint").exists()
    fused = fuse("out.kv", sources["vision"], method="ridge")
    assert compute_separation(fused, "vision") > compute_separation(expected, "vision")


def test_skipgram_command_skips_previous_output_in_corpus_directory(mmfuse):
    write_corpus("corpus.txt")
    results = []
    for _ in range(2):
        mmfuse("skipgram", ".", "--dim", 8, "--workers", 1, "--epochs", 1)
        results.append(load_vectors("skipgram.kv").vectors.copy())
    assert np.array_equal(*results)


def test_skipgram_command_reports_invalid_inputs(mmfuse):
    write_corpus("corpus/part.txt")
    Path("empty.txt").write_text("\n...\n")
    assert "the corpus is empty" in mmfuse("skipgram", "empty.txt", fails=True)
    write_rows(Path("scenes.txt"), [HEADER, (1, "cat", 0, 0, 5, 5), (1, "dog", 1, 1, 5, 5)])
    assert "no word is shared with the scenes" in mmfuse("skipgram", "corpus", "--scenes", "scenes.txt", fails=True)
    for output in "corpus/part.txt", "scenes.txt":
        error = mmfuse("skipgram", "corpus", "--scenes", "scenes.txt", "-o", output, fails=True)
        assert f"cannot write {output}" in error
