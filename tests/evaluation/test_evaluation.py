"""`evaluate` against gensim, SciPy and naive NumPy."""

import csv
import re

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVR

from gensim_mmfuse import MultimodalKeyedVectors, evaluate, fuse
from gensim_mmfuse.datasets.registry import locate_dataset
from gensim_mmfuse.io.word_tables import read_ratings, read_words
from gensim_mmfuse.numerics.statistics import compute_spearman_interval, compute_wilcoxon_p_value
from tests.helpers import make_gaussian_rows, write_rows

MODEL_CLASSES = [KeyedVectors, MultimodalKeyedVectors]


def build_keyed_model(keys, vectors, model_class=KeyedVectors):
    vectors = np.asarray(vectors, np.float32)
    model = model_class(vectors.shape[1])
    model.add_vectors(list(keys), vectors)
    return model


def evaluate_one(model, benchmark, **options):
    (scores,) = evaluate(model, [benchmark], **options).values()
    return scores


def compute_cosine(a, b):
    return a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)


def read_tsv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


@pytest.fixture
def rated_pairs(gensim_model):
    noise = np.random.default_rng(0).normal(0, 0.2, 200)
    return [
        (f"w{row}", f"W{row + 7}", round(gensim_model.similarity(row, row + 7) + noise[row], 1)) for row in range(200)
    ]


@pytest.fixture
def pairs_path(rated_pairs, tmp_path):
    return write_rows(tmp_path / "rated.csv", [*rated_pairs, ("w1", "unknown", 1)])


def test_evaluate_matches_gensim_score_and_coverage(gensim_model, model, pairs_path):
    _, (expected, _), unknown_percent = gensim_model.evaluate_word_pairs(str(pairs_path), delimiter=",")
    for vectors in gensim_model, model:
        actual = evaluate_one(vectors, pairs_path)
        assert (actual["spearman"], actual["coverage"]) == pytest.approx((expected, 1 - unknown_percent / 100))
        assert actual["interval"][0] < expected < actual["interval"][1]


def test_evaluate_splits_vis_and_zs_and_mixes_cosines(synthetic_dataset, rated_pairs, pairs_path):
    model = fuse(synthetic_dataset.text, synthetic_dataset.vision, method="ridge")
    ratings = [rating for *_, rating in rated_pairs]
    cosines = [model.similarity(row, row + 7) for row in range(200)]
    actual = evaluate_one(model, pairs_path, visual_words=[f"w{row}" for row in range(57)] + ["unknown"])
    for part, rows in ("vis", slice(50)), ("zs", slice(50, None)):
        assert actual[part]["spearman"] == pytest.approx(stats.spearmanr(cosines[rows], ratings[rows]).statistic)
    for text_weight, reference in (1, synthetic_dataset.text), (0.5, model):
        expected = evaluate_one(reference, pairs_path)["spearman"]
        assert evaluate_one(model, pairs_path, late_fusion=text_weight)["spearman"] == pytest.approx(expected, abs=1e-4)


def test_evaluate_prefers_exact_case(tmp_path):
    model = build_keyed_model(["us", "US", "canada", "them"], [[0, 1], [1, 0], [5, 1], [1, 3]])
    rows = [("US", "Canada", 4), ("us", "them", 3), ("US", "them", 2), ("us", "CANADA", 1)]
    assert evaluate_one(model, write_rows(tmp_path / "cased.csv", rows))["spearman"] == pytest.approx(1)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_oov_fallback_scores_inferred_vectors(model_class, tmp_path):
    keys = ["otter", "heron", "river", "sea", "violin"]
    model = build_keyed_model(keys, make_gaussian_rows(5, 8), model_class)
    reference = build_keyed_model(keys, make_gaussian_rows(5, 8), MultimodalKeyedVectors)
    reference.oov_fallback = True
    pairs = [("otters", "otter"), ("sea otter", "river"), ("herron", "violin"), ("sea", "river"), ("heron", "sea")]
    path = write_rows(
        tmp_path / "rare.csv", [(*pair, compute_cosine(*reference.infer_vectors(pair))) for pair in pairs]
    )
    assert evaluate_one(model, path)["pairs"] == evaluate_one(reference, path, oov_fallback=False)["pairs"] == 2
    for scores in evaluate_one(model, path, oov_fallback=True), evaluate_one(reference, path):
        assert (scores["spearman"], scores["pairs"], scores["inferred"]) == pytest.approx((1, 5, 3))


@pytest.fixture(scope="module")
def analogy_model():
    """The words of the first analogy section, with a noisy offset from each capital to its country, and others."""
    with open(datapath("questions-words.txt"), encoding="utf-8") as file:  # noqa: PTH123
        capitals = dict(line.lower().split()[:2] for line in file.readlines()[1:507])
    keys = [*capitals, *capitals.values(), "python", "perl", "mouse", "keyboard"]
    keys += [f"filler{index}" for index in range(200)]
    vectors = make_gaussian_rows(len(keys), 16)
    count = len(capitals)
    vectors[count : 2 * count] = 0.7 * vectors[count : 2 * count] + vectors[:count] + 0.5
    return build_keyed_model(keys, vectors)


@pytest.mark.slow
def test_analogies_and_sense_rank_match_gensim(analogy_model):
    expected_accuracy, sections = analogy_model.evaluate_word_analogies(datapath("questions-words.txt"))
    expected_ranks = [analogy_model.rank("python", "perl"), analogy_model.rank("mouse", "keyboard")]
    results = evaluate(analogy_model, ["analogies", "sense-rank"])
    assert 0.1 < expected_accuracy < 0.9
    assert results["analogies"]["accuracy"] == pytest.approx(expected_accuracy)
    assert results["analogies"]["questions"] == len(sections[-1]["correct"] + sections[-1]["incorrect"])
    assert results["sense-rank"]["rank"] == pytest.approx(stats.gmean(expected_ranks))


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_evaluate_ignores_unfilled_rows(analogy_model, model_class):
    model = model_class(16, count=len(analogy_model) + 50)
    for key in analogy_model.index_to_key:
        model.add_vector(key, analogy_model[key])
    names = ["analogies", "sense-rank", "wordsim353"]
    assert evaluate(model, names) == evaluate(analogy_model, names)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_evaluate_calls_overridden_get_vector(analogy_model, model_class):
    class AbsoluteVectors(model_class):
        def get_vector(self, key, norm=False):
            return np.abs(super().get_vector(key, norm))

    keys = analogy_model.index_to_key
    names = ["analogies", "sense-rank", "wordsim353"]
    actual = evaluate(build_keyed_model(keys, analogy_model.vectors, AbsoluteVectors), names)
    assert actual == evaluate(build_keyed_model(keys, np.abs(analogy_model.vectors)), names)
    assert actual != evaluate(analogy_model, names)


def test_rare_neighbors_matches_gensim(monkeypatch):
    monkeypatch.setattr("gensim_mmfuse.evaluation.neighbors._MIN_RARE_RANK", 300)
    keys = [chr(0x4E00 + index) for index in range(400)]
    model = build_keyed_model(keys, make_gaussian_rows(400, 8))
    for order in keys, keys[::-1]:
        expected = np.mean([key in order[300:] for word in order[200:] for key, _ in model.most_similar(word)])
        actual = evaluate_one(model, "rare-neighbors", frequency_order=None if order is keys else order)
        assert (actual["rare_fraction"], actual["words"]) == pytest.approx((expected, 200))


def test_evaluate_without_known_words_gives_none(data_directory):
    results = evaluate(build_keyed_model(["§"], [[1, 2]]), ["all", "feature-norms", "concreteness", "card-660"])
    assert len(results) == 12
    assert all(next(iter(scores.values())) is None and scores["coverage"] == 0 for scores in results.values())


def test_evaluate_unknown_name_lists_benchmarks(model):
    with pytest.raises(FileNotFoundError, match=r"no such file or benchmark .*analogies.*card-660"):
        evaluate(model, "analogy")


def test_interval_and_wilcoxon_match_scipy():
    rng = np.random.default_rng(0)
    a = rng.normal(size=150)
    b = (a + rng.normal(size=150)).round()
    expected = stats.bootstrap(
        (a, b), lambda x, y: stats.spearmanr(x, y)[0], paired=True, method="percentile", n_resamples=1000, rng=0
    )
    assert compute_spearman_interval(a, b) == pytest.approx(list(expected.confidence_interval))
    assert compute_wilcoxon_p_value([2, 4, 6, 8, 10, 12, None], [1, 2, 3, 4, 5, 6, 7]) == pytest.approx(2 / 2**6)


def read_targets(task, data_directory):
    """Return the words of a prediction task, and the values to predict."""
    if task == "feature-norms":
        flags = [line.split(",")[2:] for line in read_words(locate_dataset("mcrae-features"))]
        return read_words(locate_dataset("mcrae-words")), np.array(flags, float).T
    if task == "concreteness":
        words, ratings = zip(*read_ratings(locate_dataset("concreteness"))[:500], strict=True)
        return words, np.c_[ratings,]
    file_name, column_count = {"color": ("coda-colors", 11), "size": ("things-size", 1)}[task]
    rows = {row[0]: row[1 : 1 + column_count] for row in read_tsv(data_directory / f"perception/{file_name}.tsv")}
    targets = np.array(list(rows.values()), float)
    return list(rows), np.c_[targets / targets.max() / 2, np.ones(len(rows))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "metric"), [("feature-norms", "f1"), ("concreteness", "r2"), ("color", "r2"), ("size", "r2")]
)
def test_prediction_task_scores_only_informative_vectors(data_directory, task, metric):
    words, targets = read_targets(task, data_directory)
    informative, shuffled = (
        evaluate_one(build_keyed_model(words, vectors), task)[metric]
        for vectors in (targets, np.random.default_rng(0).permutation(targets))
    )
    assert informative > 0.95 > 0.25 > shuffled


def test_concreteness_uses_settings_of_zablocki(data_directory):
    words, ratings = read_targets("concreteness", data_directory)
    model = build_keyed_model(words, ratings + 3 * make_gaussian_rows(len(words), 6))
    folds = KFold(5, shuffle=True, random_state=1234)
    expected = cross_val_score(SVR(gamma="auto"), model.vectors, ratings[:, 0], cv=folds).mean()
    actual = evaluate_one(model, "concreteness")
    assert actual["r2"] == pytest.approx(expected)
    scaled = evaluate_one(build_keyed_model(words, model.vectors / 64), "concreteness")
    assert scaled["scale_invariant_r2"] == pytest.approx(actual["scale_invariant_r2"])
    assert scaled["mean_norm"] == pytest.approx(actual["mean_norm"] / 64)


@pytest.mark.slow
def test_sentence_benchmarks_match_gensim_mean_vectors(data_directory):
    pairs, train, test = (
        read_tsv(data_directory / f"downstream/{name}.tsv") for name in ("stsb-dev", "trec-train", "trec-test")
    )
    keys = sorted({word for row in pairs + test for word in re.findall(r"\w+", " ".join(row).lower())})
    model = build_keyed_model(keys, make_gaussian_rows(len(keys), 16))

    def embed_column(rows, column):
        token_lists = (re.findall(r"\w+", row[column].lower()) for row in rows)
        return np.array([model.get_mean_vector(tokens, post_normalize=True) for tokens in token_lists])

    cosines = (embed_column(pairs, 0) * embed_column(pairs, 1)).sum(axis=1)
    expected_correlation = stats.spearmanr(cosines, [float(row[2]) for row in pairs]).statistic
    classifier = LogisticRegression(alpha=0.1, tol=1e-6, max_iter=1000).fit(
        embed_column(train, 1), [row[0] for row in train]
    )
    expected_accuracy = classifier.score(embed_column(test, 1), [row[0] for row in test])
    results = evaluate(model, ["stsb", "trec"], intervals=False)
    assert results["stsb"]["spearman"] == pytest.approx(expected_correlation, abs=1e-4)
    assert results["trec"]["accuracy"] == pytest.approx(expected_accuracy, abs=0.003)
