"""Exact nearest-neighbor search on a torch device.

A float16 matrix product approximates every cosine to within a bound `e`. If `k` rows have approximate scores of at
least `t`, the k-th exact score is at least ``t - e``, so no row with an approximate score below ``t - 2e`` is among the
best `k`. The few others are rescored by the CPU search's own kernel, which makes the results identical to its results.

`t` is the k-th largest of the maxima of disjoint groups of rows. Computing those maxima is the only pass over the
scores, whereas ``torch.topk`` makes several.
"""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gensim_mmfuse.search.device_matrix import (
    PADDING_SCORE,
    UNDEFINED_SCORE,
    compute_error_bound,
    encode_queries,
    get_device_matrix,
    get_encoded_dim,
)
from gensim_mmfuse.utils.devices import get_workspace_bytes
from gensim_mmfuse.utils.types import Array, Float32Array, Float64Array, IntArray
from mmfuse_kernels.linalg.cosine import compute_row_norms
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.search.candidates import CANDIDATE, Scorer, SearchFilter, rescore_candidates
from mmfuse_kernels.search.heap import TopKHeap, allocate_heaps, sort_heaps
from mmfuse_kernels.search.layout import Index

_MIN_THRESHOLD = (UNDEFINED_SCORE + PADDING_SCORE) / 2  # selects every row except the padding
_MAX_GROUP_SIZE = 128
_MIN_GROUPS_PER_RESULT = 16  # so that the best k rows seldom share a group, and the threshold is tight
_GROUP_COUNT_ALIGNMENT = 64
_MAX_ROWS_PER_BLOCK = 1 << 21
_MAX_SCORES_PER_BLOCK = 1 << 30  # torch splits reductions whose byte offsets exceed 32 bits
_MAX_CANDIDATES_PER_CHUNK = 1 << 24
_BYTES_PER_SCORE = 4  # of the workspace: the score takes half, and the rows and candidates share the rest
_BYTES_PER_GROUP = 32  # the maximum, the top-k selection, and the indices of a selected group
_BYTES_PER_CANDIDATE = 256
_VALUES_PER_TASK = 1 << 18
_CANDIDATES_PER_TASK = 1 << 12

_precision_lock = threading.Lock()


@contextlib.contextmanager
def _accumulate_in_float32() -> Iterator[None]:
    """Disable cuBLAS's float16 accumulation, which the error bound does not cover. The settings are process-wide."""
    backend = torch.backends.cuda.matmul
    with _precision_lock:
        previous = backend.allow_fp16_reduced_precision_reduction, backend.allow_fp16_accumulation
        try:
            backend.allow_fp16_reduced_precision_reduction = backend.allow_fp16_accumulation = False
            with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
                yield
        finally:
            backend.allow_fp16_reduced_precision_reduction, backend.allow_fp16_accumulation = previous


def _get_allowed_rows(search_filter: SearchFilter) -> IntArray:
    if not len(search_filter.allowed):
        return np.arange(search_filter.start, search_filter.stop)
    flags = np.unpackbits(search_filter.allowed.view(np.uint8), bitorder="little")
    return search_filter.start + np.flatnonzero(flags[search_filter.start : search_filter.stop])


def _normalize_queries(vectors: Float64Array) -> tuple[Float64Array, Float32Array]:
    """Return `vectors` at unit norm, exactly as the CPU search computes them, and a smaller copy for the upload."""
    units = np.empty(vectors.shape)
    rounded = np.empty(vectors.shape, np.float32)

    def normalize_block(start: int, stop: int) -> None:
        norms = compute_row_norms(vectors[start:stop])
        with np.errstate(all="ignore"):
            rounded[start:stop] = np.divide(vectors[start:stop], np.where(norms, norms, 1)[:, None], units[start:stop])

    parallel_for(normalize_block, len(vectors), _VALUES_PER_TASK // vectors.shape[1] + 1)
    return units, rounded


def _rescore_pairs(scorer: Scorer, queries: Tensor, rows: Tensor) -> None:
    """Score each of `queries` with its entry of `rows` on the CPU, and push the results on the heaps."""
    query_indices, row_indices = torch.stack([queries, rows]).cpu().numpy()

    def rescore_block(start: int, stop: int) -> None:
        candidates = np.empty(stop - start, CANDIDATE)
        candidates["query"] = query_indices[start:stop]
        candidates["row"] = row_indices[start:stop]
        candidates["bound"] = np.inf
        rescore_candidates(scorer, candidates)

    parallel_for(rescore_block, len(row_indices), _CANDIDATES_PER_TASK)


def _iter_candidates(
    scores: Tensor, is_finite: Tensor, k: int, min_scores: Tensor, error_bound: float, max_count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield query indices and row offsets, in chunks of about `max_count` at most.

    `scores` has shape (queries, group_size, group_count). Groups are strided, so that their maxima are read with
    coalesced loads, and related words in adjacent rows fall into different groups. `min_scores` is each
    query's exact lower bound: the filter's, or the k-th score of earlier row blocks.
    """
    _, group_size, group_count = scores.shape
    maxima = scores.amax(dim=1)
    thresholds = (min_scores - error_bound).clamp_min(_MIN_THRESHOLD)
    if k <= group_count:
        kth_maxima = maxima.topk(k, sorted=False).values.amin(dim=1).float()
        thresholds = thresholds.maximum(kth_maxima - 2 * error_bound)
    thresholds = thresholds.where(is_finite, _MIN_THRESHOLD)  # all rows tie for a non-finite query
    for selected in (maxima >= thresholds[:, None]).nonzero().split(max_count // group_size + 1):
        queries, groups = selected.unbind(dim=1)
        indices, members = (scores[queries, :, groups] >= thresholds[queries, None]).nonzero(as_tuple=True)
        yield queries[indices], members * group_count + groups[indices]


def find_nearest_on_device(
    matrix: Array,
    column_offset: int,
    index: Index,
    vectors: Float64Array,
    k: int,
    search_filter: SearchFilter,
    device: str,
) -> TopKHeap:
    """Return the result of `planner.find_nearest`, computed on `device`.

    Parameters
    ----------
    matrix : ndarray of shape (row_count, column_count)
        In the kernels' dtypes.
    column_offset : int
        First of the ``dim`` columns that are compared.
    index : Index
        Up-to-date index of those columns. The device copy of the matrix is cached for its lifetime.
    vectors : float64 ndarray of shape (query_count, dim)
    k : int
    search_filter : SearchFilter
    device : str
        A torch device name, such as ``"cuda"``. ``"cpu"`` runs the same code.

    Returns
    -------
    TopKHeap
        For each query, the best ``sizes[query]`` scores and rows, best first.
    """
    query_count, dim = vectors.shape
    k = max(min(k, search_filter.stop - search_filter.start), 0)
    heaps = allocate_heaps(query_count, k, search_filter.min_score)
    if not heaps.scores.size:
        return heaps
    target = torch.empty(0, device=device).device  # has an explicit index, so that "cuda" and "cuda:0" share a copy
    columns = matrix[:, column_offset : column_offset + dim]
    device_matrix = get_device_matrix(columns, index, target)
    units, queries = _normalize_queries(vectors)
    scorer = Scorer(matrix, column_offset, units, search_filter.min_score, heaps, 0, False)
    allowed_rows = _get_allowed_rows(search_filter)
    error_bound = compute_error_bound(dim)

    workspace_bytes = get_workspace_bytes(target)
    bytes_per_vector = 32 * get_encoded_dim(dim)  # of the workspace, so that encoded rows take 1/16 of it
    vectors_per_block = min(workspace_bytes // bytes_per_vector + 1, _MAX_ROWS_PER_BLOCK)
    max_candidate_count = min(workspace_bytes // _BYTES_PER_CANDIDATE, _MAX_CANDIDATES_PER_CHUNK)
    for row_start in range(0, len(allowed_rows), vectors_per_block):
        row_indices = allowed_rows[row_start : row_start + vectors_per_block]
        group_size = min(max(len(row_indices) // (_MIN_GROUPS_PER_RESULT * k), 1), _MAX_GROUP_SIZE)
        group_count = -(-len(row_indices) // (group_size * _GROUP_COUNT_ALIGNMENT)) * _GROUP_COUNT_ALIGNMENT
        rows = device_matrix.gather_rows(columns, row_indices, group_size * group_count)
        device_indices = torch.from_numpy(row_indices).to(target)
        bytes_per_query = _BYTES_PER_SCORE * len(rows) + _BYTES_PER_GROUP * group_count + bytes_per_vector
        queries_per_block = max(min(workspace_bytes // bytes_per_query, _MAX_SCORES_PER_BLOCK // len(rows)), 1)
        for query_start in range(0, query_count, queries_per_block):
            block = slice(query_start, query_start + queries_per_block)
            encoded_queries, is_finite = encode_queries(queries[block], target)
            min_scores = torch.tensor(heaps.thresholds[block], device=target)
            with _accumulate_in_float32():
                scores = (encoded_queries @ rows.T).view(-1, group_size, group_count)
            for query_offsets, row_offsets in _iter_candidates(
                scores, is_finite, k, min_scores, error_bound, max_candidate_count
            ):
                _rescore_pairs(scorer, query_start + query_offsets, device_indices[row_offsets])
            del scores  # before the next block is allocated
    sort_heaps(heaps)
    return heaps
