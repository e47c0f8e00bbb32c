"""Device search against the CPU search, whose results it must reproduce, and against NumPy."""

import gc
import weakref

import numpy as np
import pytest
import torch

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.search import device_matrix, device_search
from gensim_mmfuse.search.device_search import find_nearest_on_device
from gensim_mmfuse.search.index import build_row_mask
from gensim_mmfuse.search.planner import find_nearest
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from mmfuse_kernels.search.candidates import SearchFilter
from tests import reference
from tests.helpers import build_model, make_gaussian_rows

ROW_COUNT = 1500
DIM = 40
QUERIES = make_gaussian_rows(9, DIM, seed=1, dtype=np.float64)
ALL_ROWS = SearchFilter(0, ROW_COUNT)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_cuda)])
def device(request):
    return request.param


@pytest.fixture
def matrix():
    return TrackedMatrix(make_gaussian_rows(ROW_COUNT, DIM))


@pytest.fixture
def uploaded_row_counts(monkeypatch):
    counts = []
    encode_rows = device_matrix.encode_rows

    def count_rows(rows, device):
        counts.append(len(rows))
        return encode_rows(rows, device)

    monkeypatch.setattr(device_matrix, "encode_rows", count_rows)
    return counts


def assert_matches_cpu(matrix, device, queries=QUERIES, k=10, search_filter=ALL_ROWS, columns=None):
    columns = columns or matrix.columns
    actual = find_nearest_on_device(
        matrix.data, columns.start, matrix.index(columns), queries, k, search_filter, device
    )
    expected = find_nearest(matrix, columns, queries, k, search_filter)
    np.testing.assert_array_equal(actual.sizes, expected.sizes)
    assert actual.rows.shape == expected.rows.shape
    is_filled = np.arange(expected.rows.shape[1]) < expected.sizes[:, None]
    np.testing.assert_array_equal(actual.rows[is_filled], expected.rows[is_filled])
    np.testing.assert_allclose(actual.scores[is_filled], expected.scores[is_filled], rtol=0, atol=1e-15)
    return actual


def test_find_nearest_on_device_matches_numpy(matrix, device):
    cosines = reference.normalize_rows(QUERIES) @ reference.normalize_rows(matrix.view).T
    actual = assert_matches_cpu(matrix, device)
    np.testing.assert_array_equal(actual.rows, np.argsort(-cosines)[:, :10])
    np.testing.assert_allclose(actual.scores, -np.sort(-cosines)[:, :10], atol=1e-6)


@pytest.mark.parametrize("k", [0, 1, 100, ROW_COUNT + 1])
def test_find_nearest_on_device_accepts_any_k(matrix, device, k):
    assert_matches_cpu(matrix, device, k=k)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
@pytest.mark.slow
def test_find_nearest_on_device_accepts_other_dtypes(device, dtype):
    assert_matches_cpu(TrackedMatrix((20 * make_gaussian_rows(ROW_COUNT, DIM)).astype(dtype)), device)


@pytest.mark.parametrize(
    "search_filter",
    [
        SearchFilter(37, 1201),
        SearchFilter(5, 5),
        SearchFilter(100, 1400, build_row_mask(np.arange(0, ROW_COUNT, 7), ROW_COUNT)),
        SearchFilter(0, ROW_COUNT, build_row_mask(np.array([3, 900, 1499]), ROW_COUNT)),
        SearchFilter(0, ROW_COUNT, build_row_mask(np.array([], int), ROW_COUNT)),
        SearchFilter(0, ROW_COUNT, min_score=0.42),
        SearchFilter(0, ROW_COUNT, min_score=np.inf),
    ],
)
def test_find_nearest_on_device_applies_filter(matrix, device, search_filter):
    assert_matches_cpu(matrix, device, search_filter=search_filter)


def test_find_nearest_on_device_includes_score_equal_to_min_score(matrix, device):
    for score in assert_matches_cpu(matrix, device).scores[:, 4]:
        actual = assert_matches_cpu(matrix, device, search_filter=SearchFilter(0, ROW_COUNT, min_score=score))
        assert (actual.scores[np.arange(10) < actual.sizes[:, None]] == score).any()


def test_find_nearest_on_device_compares_column_range(matrix, device):
    assert_matches_cpu(matrix, device)
    assert_matches_cpu(matrix, device, np.ascontiguousarray(QUERIES[:, :32]), columns=range(5, 37))


def test_find_nearest_on_device_orders_ties_by_row(device):
    rows = np.tile(make_gaussian_rows(3, DIM), (ROW_COUNT // 3, 1))
    actual = assert_matches_cpu(TrackedMatrix(rows), device, rows[1:2].astype(np.float64))
    assert actual.rows[0].tolist() == list(range(1, 30, 3))


@pytest.mark.parametrize("noise", [1e-4, 1e-2, 1e-1])
def test_find_nearest_on_device_resolves_differences_below_float16_precision(device, noise):
    rows = (QUERIES[0] + noise * make_gaussian_rows(ROW_COUNT, DIM)).astype(np.float32)
    assert_matches_cpu(TrackedMatrix(rows), device)


@pytest.mark.parametrize("k", [10, ROW_COUNT - 2, ROW_COUNT])
@pytest.mark.parametrize("min_score", [-np.inf, -5.0])
def test_find_nearest_on_device_handles_degenerate_rows_and_queries(device, k, min_score):
    rows = make_gaussian_rows(ROW_COUNT, DIM)
    rows[[2, 700]] = 0
    rows[[4, 5], 3] = np.nan, np.inf
    rows[10:400] *= np.float32(1e-30)
    rows[400:690] *= np.float32(1e30)
    queries = QUERIES * np.array([0, np.nan, np.inf, 1e-200, 1e200, 1, 1, 1, 1])[:, None]
    assert_matches_cpu(TrackedMatrix(rows), device, queries, k, SearchFilter(0, ROW_COUNT, min_score=min_score))


@pytest.mark.parametrize(
    "search_filter", [ALL_ROWS, SearchFilter(9, 1400, build_row_mask(np.arange(0, 1400, 2), 1500))]
)
def test_find_nearest_on_device_streams_matrix_larger_than_workspace(
    matrix, device, search_filter, monkeypatch, uploaded_row_counts
):
    for module in device_matrix, device_search:
        monkeypatch.setattr(module, "get_workspace_bytes", lambda device: 20_000)
    assert_matches_cpu(matrix, device, search_filter=search_filter)
    assert len(uploaded_row_counts) > 10


def test_find_nearest_on_device_uploads_only_changed_groups(matrix, device, uploaded_row_counts):
    assert_matches_cpu(matrix, device)
    assert_matches_cpu(matrix, device)
    assert sum(uploaded_row_counts) == ROW_COUNT
    exported = matrix.export_array()
    for row in 1499, 77:
        uploaded_row_counts.clear()
        exported[row] = QUERIES[0]
        assert assert_matches_cpu(matrix, device).rows[0, 0] == row
        assert 1 <= sum(uploaded_row_counts) <= 8


def test_find_nearest_on_device_sees_appended_rows(matrix, device):
    assert_matches_cpu(matrix, device)
    for query in range(2):
        row = ROW_COUNT + query
        matrix.edit([row], QUERIES[query : query + 1], detach=False)
        assert assert_matches_cpu(matrix, device, search_filter=SearchFilter(0, row + 1)).rows[query, 0] == row


def test_find_nearest_on_device_recovers_from_interrupted_upload(matrix, device, monkeypatch):
    def raise_interrupt(rows, device):
        raise KeyboardInterrupt

    assert_matches_cpu(matrix, device)
    matrix.export_array()[600] = QUERIES[0]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device_matrix, "encode_rows", raise_interrupt)
        assert_matches_cpu(matrix, device)
    assert assert_matches_cpu(matrix, device).rows[0, 0] == 600


def test_get_device_matrix_frees_copy_with_index(device):
    matrix = TrackedMatrix(make_gaussian_rows(50, DIM))
    copy = weakref.ref(device_matrix.get_device_matrix(matrix.data, matrix.index(matrix.columns), torch.device(device)))
    assert copy() is not None
    del matrix
    gc.collect()
    assert copy() is None


def test_find_nearest_on_device_ignores_caller_precision_settings(device, request):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", False))
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    rows = (QUERIES[0] + 0.1 * make_gaussian_rows(ROW_COUNT, DIM)).astype(np.float32)
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        assert_matches_cpu(matrix := TrackedMatrix(rows), device)
    assert torch.backends.cuda.matmul.allow_fp16_accumulation
    matrix.export_array()[8] = QUERIES[1]
    assert assert_matches_cpu(matrix, device).rows[1, 0] == 8


@pytest.mark.parametrize("dim", [3, 300, 4000])
def test_compute_error_bound_covers_worst_case_rounding(device, dim):
    """Values just below a float16 rounding boundary are all rounded down, so that their errors add up."""
    vectors = np.abs(make_gaussian_rows(64, dim, dtype=np.float64))
    vectors[:8, :-1] = 2.0 ** -np.ceil(np.log2(dim) / 2) * (1 + 0.999 * 2.0**-11)
    vectors[:8, -1] = np.sqrt(1 - (vectors[:8, :-1] ** 2).sum(axis=1))
    vectors = reference.normalize_rows(vectors)
    queries, _ = device_matrix.encode_queries(vectors, torch.device(device))
    with device_search._accumulate_in_float32():
        scores = queries @ device_matrix.encode_rows(vectors, torch.device(device)).T
    error = np.abs(scores.cpu().numpy() - vectors @ vectors.T).max()
    assert 0.05 < error / device_matrix.compute_error_bound(dim) <= 1


def test_model_methods_with_device_match_cpu(device, monkeypatch, uploaded_row_counts):
    model = build_model(MultimodalKeyedVectors, make_gaussian_rows(300, DIM))
    calls = [
        lambda name: model.search(QUERIES, among=["w3", "w200", "w299"], device=name),
        lambda name: model.most_similar_batch(["w1", {"positive": ["w2", "w3"], "negative": ["w4"]}], device=name),
        lambda name: model.build_knn_graph(5, min_score=0.35, device=name).toarray(),
    ]
    expected = [call("cpu") for call in calls]
    if device == "cpu":
        monkeypatch.setattr(
            "gensim_mmfuse.search.planner.resolve_device", lambda name, **_: name.replace("cuda", "cpu:0")
        )
    np.testing.assert_equal([call("cuda") for call in calls], expected)
    assert sum(uploaded_row_counts) == 300
