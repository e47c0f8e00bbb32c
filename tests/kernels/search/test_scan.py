"""Both scans against a full sort. test_instruction_sets runs this directory again for other CPUs."""

import numpy as np
import pytest

from gensim_mmfuse.search.index import build_row_mask
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from mmfuse_kernels.search import batch_scan, scan
from mmfuse_kernels.search.candidates import SearchFilter
from mmfuse_kernels.search.heap import TopKHeap, allocate_heaps
from tests import reference
from tests.helpers import make_gaussian_rows


@pytest.fixture(params=["single", "batch"])
def find_nearest(request, monkeypatch):
    """Search with one of the kernels, on several threads even if the matrix is small."""
    monkeypatch.setenv("MMFUSE_NUM_THREADS", "3")
    monkeypatch.setattr(scan, "_PLANE_BYTES_PER_THREAD", 1 << 16)
    monkeypatch.setattr(batch_scan, "_MIN_PRODUCTS_PER_THREAD", 1 << 20)

    def run_scan(rows, vectors, k, search_filter=None):
        matrix = TrackedMatrix(rows)
        arguments = matrix.data, 0, matrix.index(matrix.columns)
        search_filter = search_filter or SearchFilter(0, len(rows))
        heaps = allocate_heaps(len(vectors), k, search_filter.min_score)
        if request.param == "batch":
            batch_scan.scan_batch(*arguments, vectors, search_filter, heaps)
            return heaps
        for query in range(len(vectors)):
            heap = TopKHeap(*(field[query : query + 1] for field in heaps))
            scan.scan_query(*arguments, vectors[query : query + 1], search_filter, heap)
        return heaps

    return run_scan


@pytest.mark.parametrize(("query_count", "k"), [(1, 10), (1, 300), (3, 1), (17, 300), (203, 5)])
@pytest.mark.parametrize("cluster_weight", [0, 2], ids=["both planes", "sign plane"])
def test_scan_equals_full_sort(find_nearest, query_count, k, cluster_weight):
    rows = make_gaussian_rows(20_003, 130)
    rows += cluster_weight * rows[np.arange(len(rows)) % 500]
    vectors = rows[:query_count] + make_gaussian_rows(query_count, 130, 1, float)
    actual = find_nearest(rows, vectors, k)
    expected_scores, _ = reference.find_nearest(rows, vectors, k)
    np.testing.assert_allclose(actual.scores, expected_scores, atol=1e-7)
    scores_of_rows = np.take_along_axis(reference.compute_cosines(rows, vectors), actual.rows, 1)
    np.testing.assert_allclose(scores_of_rows, expected_scores, atol=1e-7)
    assert (np.diff(np.sort(actual.rows)) > 0).all()


@pytest.mark.parametrize(("start", "stop", "k"), [(0, 1000, 10), (5, 9, 10), (37, 803, 1), (64, 960, 600)])
@pytest.mark.parametrize("fraction", [1, 0.3, 0.004])
@pytest.mark.parametrize("min_score", [-np.inf, 0.1])
def test_scan_returns_only_rows_within_filter(find_nearest, start, stop, k, fraction, min_score):
    rows = make_gaussian_rows(1000, 130)
    vector = make_gaussian_rows(1, 130, 1, float)
    allowed = np.flatnonzero(np.random.default_rng(0).random(1000) < fraction)
    actual = find_nearest(rows, vector, k, SearchFilter(start, stop, build_row_mask(allowed, 1000), min_score))
    scores, ranked = (array[0] for array in reference.find_nearest(rows, vector, 1000))
    expected = ranked[np.isin(ranked, allowed) & (ranked >= start) & (ranked < stop) & (scores >= min_score)][:k]
    assert actual.rows[0, : actual.sizes[0]].tolist() == expected.tolist()


def test_scan_orders_ties_by_row_when_every_row_is_a_candidate(find_nearest):
    rows = np.repeat(make_gaussian_rows(2, 64), 30_000, axis=0)
    assert find_nearest(rows, rows[-1:].astype(float), 20).rows[0].tolist() == list(range(30_000, 30_020))


def test_scan_rescores_full_candidate_buffers(find_nearest, monkeypatch):
    monkeypatch.setattr(batch_scan, "_MAX_DEFERRED_CANDIDATES", 3)
    monkeypatch.setattr(batch_scan, "_MAX_IMMEDIATE_CANDIDATES", 2)
    monkeypatch.setattr(batch_scan, "_PRODUCTS_PER_TASK", 1 << 25)
    rows = make_gaussian_rows(3000, 200)
    vectors = make_gaussian_rows(5, 200, 1, float)
    assert (find_nearest(rows, vectors, 10).rows == reference.find_nearest(rows, vectors, 10)[1]).all()
