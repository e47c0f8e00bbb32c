"""The choice between NumPy and the index, and the queries that are built on the index."""

import numpy as np
import pytest
from gensim.models import KeyedVectors
from sklearn.neighbors import kneighbors_graph

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors import similarity
from gensim_mmfuse.search import cosmul, planner
from gensim_mmfuse.search.index import get_index_layout
from tests import reference
from tests.helpers import build_model, make_gaussian_rows, run_python


def make_clustered_rows(row_count, dim):
    rows = make_gaussian_rows(row_count, dim)
    return rows + 1.5 * make_gaussian_rows(100, dim, 1)[np.arange(row_count) % 100] + 0.3


@pytest.fixture(scope="module")
def large_models():
    return [build_model(cls, make_clustered_rows(20_003, 96)) for cls in (MultimodalKeyedVectors, KeyedVectors)]


@pytest.mark.parametrize(
    "dtype", ["f4", pytest.param("f2", marks=pytest.mark.slow), pytest.param("i1", marks=pytest.mark.slow)]
)
def test_brute_force_returns_same_results_as_index(monkeypatch, dtype):
    rows = (make_gaussian_rows(700, 40) * 20).astype(dtype)
    rows[100:110] = rows[3]
    rows[5] = 0
    if dtype == "f4":
        rows[6:9] *= np.array([[np.nan], [1e30], [1e-30]], dtype)
    queries = ["w3", "w5", "w6", "w7", "w8", np.zeros(40), ["w1", ("w2", -0.5)]] * 2
    results = []
    for free_seconds in -np.inf, np.inf:
        monkeypatch.setattr(planner, "_FREE_SETUP_SECONDS", free_seconds)
        model = MultimodalKeyedVectors.from_arrays([f"w{row}" for row in range(700)], rows)
        filters = [
            {},
            {"topn": 800},
            {"clip_start": 70, "clip_end": 333},
            {"min_score": 0.3},
            {"among": range(0, 700, 3)},
        ]
        results.append([model.most_similar_batch(queries, **options) for options in filters])
        assert model._matrix.has_index(range(40)) == (free_seconds > 0)
    np.testing.assert_equal(*results)
    np.testing.assert_allclose(model.search(rows[:3], 5)[0], reference.find_nearest(rows, rows[:3], 5)[0], atol=1e-7)


@pytest.mark.slow
def test_first_queries_after_install_compile_nothing(tmp_path):
    code = """
        import numpy as np
        from numba.core import event
        from gensim_mmfuse import MultimodalKeyedVectors
        model = MultimodalKeyedVectors.from_arrays(list("abc"), np.array([[1, 0], [1, 1], [0, 1]], np.float32))
        with event.install_recorder("numba:compile") as recorder:
            print(model.most_similar("a")[0][0], model.most_similar(["b"], ["a"])[0][0], len(recorder.buffer))
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split() == ["b", "c", "0"]


def test_should_use_index_switches_after_enough_queries(model, monkeypatch):
    monkeypatch.setattr(planner, "_FREE_SETUP_SECONDS", 1.0)
    monkeypatch.setattr(planner, "_brute_force_seconds", 0.0)
    monkeypatch.setattr(planner, "is_compiled", lambda kernel: False)
    decisions = [planner.should_use_index(model._matrix, range(24), 1) for _ in range(1000)]
    assert decisions.index(True) > 100
    assert planner.should_use_index(model._matrix, range(24), 10_000)


def test_build_index_prepares_index(model, monkeypatch):
    monkeypatch.setattr(planner, "_FREE_SETUP_SECONDS", -np.inf)
    model.build_index()
    assert planner.is_index_ready(model._matrix, range(24))


def test_search_builds_no_index_for_few_very_long_rows():
    rows = make_gaussian_rows(20, 30_000)
    model = build_model(MultimodalKeyedVectors, rows)
    assert (model.search(rows, 3)[1] == reference.find_nearest(rows, rows, 3)[1]).all()
    assert not model._matrix.has_index(range(30_000))


@pytest.mark.parametrize("dim", [50, 100, 300, 1024])
def test_index_is_within_30_percent_of_matrix(dim):
    layout = get_index_layout(100_000, dim).values()
    assert sum(np.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout) < 0.3 * 100_000 * dim * 4


@pytest.mark.parametrize("topn", [1, 10])
def test_build_knn_graph_equals_scikit_learn(search_path, topn):
    rows = make_clustered_rows(1500, 70)
    graph = build_model(MultimodalKeyedVectors, rows).build_knn_graph(topn)
    expected = kneighbors_graph(rows.astype(float), topn, mode="distance", metric="cosine")
    assert graph.shape == expected.shape
    assert (graph.indptr == expected.indptr).all()
    assert (graph.indices == expected.indices).all()
    np.testing.assert_allclose(graph.data, 1 - expected.data, atol=1e-7)


@pytest.mark.parametrize(
    "options", [{"topn": 3}, {"topn": 500}, {"topn": 0}, {"min_score": 0.5}, {"restrict_vocab": 70}]
)
def test_build_knn_graph_equals_most_similar(search_path, options):
    rows = make_gaussian_rows(150, 20)
    rows[20:30] = rows[3]
    rows[5] = 0
    rows[6, 0] = np.nan
    model = build_model(MultimodalKeyedVectors, rows)
    graph = model.build_knn_graph(**options)
    assert graph.shape == (options.get("restrict_vocab", 150),) * 2
    for row, edges in enumerate(graph):
        expected = [(key, score) for key, score in model.most_similar(row, **options) if not np.isnan(score)]
        assert list(zip(map("w{}".format, edges.indices), edges.data.tolist(), strict=True)) == expected


@pytest.mark.parametrize(
    ("positive", "negative"), [(["w1"], []), (["w1", "w2"], ["w101"]), (["w1", "w2", "w3"], ["w4", "w5"])]
)
def test_cosmul_through_index_equals_gensim(large_models, monkeypatch, positive, negative):
    monkeypatch.delattr(cosmul, "score_all_rows")
    actual, expected = (dict(model.most_similar_cosmul(positive, negative)) for model in large_models)
    assert list(actual) == list(expected)
    assert actual == pytest.approx(expected, rel=1e-5)


def test_cosmul_does_not_normalize_array_term(large_models):
    actual, expected = (dict(model.most_similar_cosmul([model["w1"]], ["w2"])) for model in large_models)
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("key", ["w1", "w101", "w9001"])
def test_rank_through_index_equals_gensim(large_models, monkeypatch, key):
    monkeypatch.delattr(similarity.SimilarityMixin, "distances")
    actual, expected = ((model.rank("w1", key), model.closer_than("w1", key)) for model in large_models)
    assert actual == expected


def test_rank_of_distant_key_equals_gensim(large_models):
    actual, expected = (model.rank("w1", "w2") for model in large_models)
    assert actual == pytest.approx(expected, abs=1)
    assert expected > 1000
