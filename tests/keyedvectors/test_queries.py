"""Every query method against stock gensim, and the queries that gensim lacks."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from gensim_mmfuse import MultimodalKeyedVectors
from tests import reference
from tests.helpers import build_model, make_gaussian_rows

VECTOR, TWO_VECTORS = make_gaussian_rows(1, 24, 5)[0] * 3, make_gaussian_rows(2, 24, 6)
WORDS = ["w1", "w20", "w300", "w7"]


class Indexer:
    def most_similar(self, vector, topn):
        return [(topn, float(vector[0]))]


CALLS = {
    "key": lambda kv: kv.most_similar("w1"),
    "row index": lambda kv: kv.most_similar(np.int64(3), topn=np.int32(4)),
    "analogy": lambda kv: kv.most_similar(["w1", "w2"], ["w3"]),
    "negative alone": lambda kv: kv.most_similar(negative="w3"),
    "a weight replaces the sign": lambda kv: kv.most_similar(["w1"], [("w3", 1.0)]),
    "arrays are not normalized": lambda kv: kv.most_similar(["w1", VECTOR]),
    "a 2-D array is averaged": lambda kv: kv.most_similar(TWO_VECTORS),
    "an array leaves nothing out": lambda kv: kv.most_similar(kv["w1"]),
    "no results before keys are checked": lambda kv: kv.most_similar("missing", topn=0),
    "all scores": lambda kv: kv.most_similar("w1", topn=None, clip_start=1, clip_end=40),
    "more than there are": lambda kv: kv.most_similar("w1", topn=10**12, restrict_vocab=9),
    "restrict overrides clips": lambda kv: kv.most_similar("w400", clip_start=90, clip_end=95, restrict_vocab=30),
    "restrict 0": lambda kv: kv.most_similar("w400", restrict_vocab=0),
    "empty range": lambda kv: kv.most_similar("w1", clip_start=50, clip_end=20),
    "cancelling": lambda kv: kv.most_similar(["w1"], ["w1"], topn=None),
    "indexer": lambda kv: kv.most_similar("w1", indexer=Indexer()),
    "by key": lambda kv: kv.similar_by_key("w1", 3, 100) + kv.similar_by_vector(VECTOR) + kv.similar_by_word("w2"),
    "cosmul": lambda kv: kv.most_similar_cosmul(["w1", "w2"], ["w3"]),
    "cosmul array": lambda kv: kv.most_similar_cosmul([VECTOR / 20], topn=None),
    "similarity": lambda kv: [kv.similarity("w1", "w2"), kv.distance("w1", 9), kv.n_similarity(WORDS, ["w9", "no"])],
    "distances": lambda kv: [kv.distances("w1"), kv.distances(VECTOR, WORDS)],
    "rank": lambda kv: [kv.rank("w1", "w2"), kv.closer_than("w1", "w2"), kv.most_similar_to_given("w5", WORDS)],
    "centrality": lambda kv: [kv.rank_by_centrality([*WORDS, "no"], norm) for norm in (True, False)],
    "odd one out": lambda kv: kv.doesnt_match(WORDS),
    "relative": lambda kv: kv.relative_cosine_similarity("w1", "w2"),
    "means": lambda kv: [
        kv.get_mean_vector([*WORDS, "no", VECTOR], [1, -2, 3, 4, 5, 6], pre, post) for pre in (0, 1) for post in (0, 1)
    ],
    "mean of nothing known": lambda kv: kv.get_mean_vector(["no"]),
    "look-ups": lambda kv: [kv["w1"], kv[WORDS], kv[4], kv.get_vector("w1", norm=True), kv.get_index("no", 7)],
    "norms": lambda kv: [kv.get_normed_vectors(), kv.norms],
    "membership": lambda kv: ["w1" in kv, "no" in kv, 499 in kv, 500 in kv, -1 in kv, len(kv)],
}


def assert_equivalent(actual, expected):
    if isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        for a, b in zip(actual, expected, strict=True):
            assert_equivalent(a, b)
    elif isinstance(expected, float | np.floating | np.ndarray):
        assert type(actual) is type(expected) or isinstance(expected, np.float64)
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, atol=1e-6, rtol=2e-6)
    else:
        assert actual == expected


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_query_equals_gensim(call, model, gensim_model, search_path):
    assert_equivalent(call(model), call(gensim_model))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda kv: kv.most_similar("no"), KeyError),
        (lambda kv: kv.most_similar(), ValueError),
        (lambda kv: kv.most_similar(np.ones(5)), ValueError),
        (lambda kv: kv.most_similar_cosmul(negative=["w1"]), ValueError),
        (lambda kv: kv.similarity("w1", "no"), KeyError),
        (lambda kv: kv.distances("w1", ["no"]), KeyError),
        (lambda kv: kv.doesnt_match(["no"]), ValueError),
        (lambda kv: kv.get_mean_vector(["no"], ignore_missing=False), KeyError),
        (lambda kv: kv.n_similarity([], ["w1"]), ZeroDivisionError),
        (lambda kv: kv["w1"].fill(0), ValueError),
        (lambda kv: kv[[]], ValueError),
    ],
)
def test_query_raises_same_error_as_gensim(call, error, model, gensim_model):
    for kv in gensim_model, model:
        with pytest.raises(error):
            call(kv)


def test_signatures_extend_gensims_by_keywords_only():
    for name, method in inspect.getmembers(KeyedVectors, inspect.isroutine):
        expected = inspect.signature(method).parameters.values() if name[0] != "_" or name == "__init__" else []
        if expected and name != "save":
            actual = inspect.signature(getattr(MultimodalKeyedVectors, name)).parameters.values()
            positional = [(p.name, p.default) for p in actual if p.kind != p.KEYWORD_ONLY]
            assert positional == [(p.name, p.default) for p in expected], name


def test_int_key_takes_precedence_over_row_index(model):
    model[3] = VECTOR
    assert (model[3] == VECTOR).all()
    assert model.most_similar(3) == model.most_similar(VECTOR, topn=11)[1:]


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda rows: (rows * 100).astype(int), lambda rows: rows[::-1]])
@pytest.mark.slow
def test_most_similar_accepts_any_assigned_matrix(convert, model, gensim_model):
    model.vectors, gensim_model.vectors = (
        convert(gensim_model.vectors),
        convert(gensim_model.vectors).astype(np.float32),
    )
    reference.assert_same_ranking(
        model.most_similar(VECTOR), gensim_model.most_similar(VECTOR, topn=None), model.index_to_key, 10
    )


def test_most_similar_is_empty_for_empty_model():
    assert MultimodalKeyedVectors(24).most_similar(VECTOR) == []
    assert MultimodalKeyedVectors(24).search(TWO_VECTORS)[0].shape == (2, 0)


@pytest.mark.parametrize("options", [{}, {"topn": 3, "restrict_vocab": 77}, {"among": WORDS}, {"min_score": 0.5}])
def test_most_similar_batch_equals_loop(model, options):
    queries = [*WORDS * 10, VECTOR, ["w1", ("w2", 0.5)], {"positive": ["w1", "w2"], "negative": ["w3"]}]
    expected = [model.most_similar(**(q if isinstance(q, dict) else {"positive": q}), **options) for q in queries]
    assert model.most_similar_batch(queries, **options) == expected
    assert model.most_similar_batch([]) == []
    assert model.most_similar_batch(TWO_VECTORS) == [model.most_similar(row) for row in TWO_VECTORS]


def test_search_excludes_no_row(model, gensim_model):
    scores, rows = model.search(gensim_model.vectors[:50], topn=7)
    expected_scores, expected_rows = reference.find_nearest(gensim_model.vectors, gensim_model.vectors[:50], 7)
    assert (rows == expected_rows).all()
    assert_equivalent(scores, expected_scores.astype(np.float32))


def test_search_marks_missing_results(model):
    scores, rows = model.search(model[["w1"]], topn=3, min_score=0.99)
    assert rows.tolist() == [[1, -1, -1]]
    assert np.isnan(scores[0, 1:]).all()


def test_among_and_min_score_filter_gensim_ranking(model, gensim_model):
    ranking, allowed_keys = gensim_model.most_similar("w1", topn=500), {f"w{n}" for n in range(1, 500, 7)} | {"unknown"}
    assert_equivalent(
        model.most_similar("w1", among=allowed_keys), [entry for entry in ranking if entry[0] in allowed_keys][:10]
    )
    assert_equivalent(
        model.most_similar("w1", topn=None, min_score=0.3), [entry for entry in ranking if entry[1] >= 0.3]
    )
    assert model.most_similar("w1", among=[]) == []


def test_case_fallback_is_opt_in_and_follows_edits(model):
    model.add_vectors(["iPhone", "IPHONE"], TWO_VECTORS)
    assert "iphone" not in model
    model.case_fallback = True
    assert model.most_similar("iphone") == model.most_similar("iPhone")
    assert (model["IPHONE"] == TWO_VECTORS[1]).all()
    model.remove_keys(["iPhone"])
    assert (model["iphone"] == TWO_VECTORS[1]).all()
    with pytest.raises(KeyError, match="Nokia"):
        model["Nokia"]


def test_cosmul_obeys_restrict_vocab(model, gensim_model):
    expected = [
        entry
        for entry in gensim_model.most_similar_cosmul(["w400"], topn=500)
        if gensim_model.key_to_index[entry[0]] < 50
    ]
    assert_equivalent(model.most_similar_cosmul(["w400"], restrict_vocab=50), expected[:10])


@pytest.mark.parametrize("options", [{}, {"case_insensitive": False, "dummy4unknown": True}, {"restrict_vocab": 500}])
@pytest.mark.slow
def test_evaluators_equal_gensim(options):
    lines = Path(datapath("questions-words.txt")).read_text().splitlines()
    words = list(dict.fromkeys(word for line in lines if line[0] != ":" for word in line.split()))[:420]
    words += [word.upper() for word in words[:200]] + ["tiger", "cat", "book", "paper", "money", "bank"]
    vectors = make_gaussian_rows(len(words), 4)
    results = []
    for cls in MultimodalKeyedVectors, KeyedVectors:
        model = cls(4)
        model.add_vectors(words, vectors)
        results.append(model.evaluate_word_analogies(datapath("questions-words.txt"), **options))
        results.append(model.evaluate_word_pairs(datapath("wordsim353.tsv"))[1][0])
    assert results[2][1][-1]["correct"]
    assert results[0] == results[2]
    assert results[1] == pytest.approx(results[3])


def test_zero_and_nan_rows_sort_last(search_path):
    model = build_model(
        MultimodalKeyedVectors, np.array([[0, 0], [np.nan, 1], [-1, 0], [1, 0], [np.inf, 0]], np.float32)
    )
    actual = model.most_similar("w3")
    assert [key for key, _ in actual] == ["w2", "w0", "w1", "w4"]
    np.testing.assert_equal([score for _, score in actual], [-1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("query", ["w3", "w4", np.full(200, np.inf)], ids=["zero row", "NaN row", "infinite vector"])
def test_most_similar_returns_topn_for_undefined_query(query, search_path):
    rows = make_gaussian_rows(40, 200)
    rows[3], rows[4, 0] = 0, np.nan
    model = build_model(MultimodalKeyedVectors, rows)
    for actual in model.most_similar(query, topn=2), *model.most_similar_batch([query] * 5, topn=2):
        np.testing.assert_equal(actual, [("w0", np.nan), ("w1", np.nan)])
    assert model.most_similar(query, min_score=-1) == model.most_similar("w0", min_score=np.nan) == []


def test_rankings_omit_unfilled_preallocated_rows(search_path):
    model = MultimodalKeyedVectors(24, count=6)
    model.add_vectors(["a", "b", "zero"], [*TWO_VECTORS, np.zeros(24)])
    for ranking in model.most_similar("a"), model.most_similar_cosmul("a"), *model.most_similar_batch(["a"]):
        assert [key for key, _ in ranking] == ["b", "zero"]
