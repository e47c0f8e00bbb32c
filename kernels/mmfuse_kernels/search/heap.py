"""Top-k min-heaps of scored rows. Of equal scores, the lower row index is the better."""

import math
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.simd.intrinsics import exchange


class TopKHeap(NamedTuple):
    """One heap for each query, which threads share."""

    scores: Array  # float64 (queries, k)
    rows: Array  # int64 (queries, k)
    sizes: Array  # int64 (queries,): the number of entries in each heap
    locks: Array  # int64 (queries,)
    thresholds: Array  # float32 (queries,): a row with a lower score cannot enter the heap


def allocate_heaps(query_count: int, k: int, min_score: float) -> TopKHeap:
    """Allocate empty heaps of capacity `k` for rows that score at least `min_score`."""
    thresholds = np.empty(query_count, np.float32)
    thresholds.fill(min_score)
    return TopKHeap(
        np.empty((query_count, k)),
        np.empty((query_count, k), np.int64),
        np.zeros(query_count, np.int64),
        np.zeros(query_count, np.int64),
        thresholds,
    )


@jit_function
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row > other_row))


@jit_function
def _replace_root(scores: Array, rows: Array, size: int, score: float, row: int) -> None:
    node = 0
    child = 1
    while child < size:
        sibling = min(child + 1, size - 1)
        child += _is_worse(scores[sibling], rows[sibling], scores[child], rows[child])
        if not _is_worse(scores[child], rows[child], score, row):
            break
        scores[node] = scores[child]
        rows[node] = rows[child]
        node = child
        child = 2 * node + 1
    scores[node] = score
    rows[node] = row


@jit_function
def heap_push(scores: Array, rows: Array, size: int, score: float, row: int) -> int:
    """Push an entry on one heap of `size` entries, evicting the worst if it is full. Return the new size."""
    if size == len(scores):
        if _is_worse(scores[0], rows[0], score, row):
            _replace_root(scores, rows, size, score, row)
        return size
    node = size
    while node and _is_worse(score, row, scores[(node - 1) >> 1], rows[(node - 1) >> 1]):
        parent = (node - 1) >> 1
        scores[node] = scores[parent]
        rows[node] = rows[parent]
        node = parent
    scores[node] = score
    rows[node] = row
    return size + 1


@jit_function
def push_result(heaps: TopKHeap, query: int, score: float, row: int) -> None:
    """Push an entry on the heap of `query`, under its lock. NaN must be passed as minus infinity."""
    if not np.float32(score) >= heaps.thresholds[query]:
        return
    scores = heaps.scores[query]
    while exchange(heaps.locks, query, 1):
        pass
    heaps.sizes[query] = heap_push(scores, heaps.rows[query], heaps.sizes[query], score, row)
    if heaps.sizes[query] == len(scores):
        heaps.thresholds[query] = scores[0]
    exchange(heaps.locks, query, 0)


@kernel
def sort_heaps(heaps: TopKHeap) -> None:
    """Sort each heap in place, best first, and restore NaN scores."""
    for query in range(len(heaps.sizes)):
        scores = heaps.scores[query]
        rows = heaps.rows[query]
        for size in range(heaps.sizes[query] - 1, -1, -1):
            worst_score = scores[0]
            worst_row = rows[0]
            _replace_root(scores, rows, size, scores[size], rows[size])
            scores[size] = worst_score if worst_score > -math.inf else math.nan
            rows[size] = worst_row
