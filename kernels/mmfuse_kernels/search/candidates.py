"""Filtering rows, and rescoring the candidates whose bounds reach the threshold."""

import math
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_precise_cosine, prefetch_row
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.search.heap import TopKHeap, push_result
from mmfuse_kernels.search.layout import ROWS_PER_BLOCK

CANDIDATE = np.dtype([("row", np.int64), ("query", np.int32), ("bound", np.float32)])
ALL_ROWS = np.empty(0, np.int64)
_PREFETCH_DISTANCE = 4


class SearchFilter(NamedTuple):
    """Search filter: rows `start` to `stop`, bit mask `allowed`, scores >= `min_score`."""

    start: int
    stop: int
    allowed: Array = ALL_ROWS  # or one little-endian int64 for each block of 64 rows
    min_score: float = -math.inf


class Scorer(NamedTuple):
    """The inputs and the output of rescoring."""

    matrix: Array
    column_offset: int
    units: Array  # float64 (queries, columns)
    min_score: float
    heaps: TopKHeap
    heap_offset: int  # query i uses heap `heap_offset + i`
    is_symmetric: bool  # heap i belongs to row i, so that each score serves both rows of a pair


@jit_function
def get_row_mask(search_filter: SearchFilter, block: int) -> int:
    """Return a bit for each row of `block` that passes the filter. The block must overlap the filter's range."""
    mask = -1 << max(search_filter.start - ROWS_PER_BLOCK * block, 0)
    if search_filter.stop < ROWS_PER_BLOCK * (block + 1):
        mask &= ~(-1 << search_filter.stop - ROWS_PER_BLOCK * block)
    if len(search_filter.allowed):
        mask &= search_filter.allowed[block]
    return mask


@jit_function
def get_threshold(scorer: Scorer, query: int, row: int) -> np.float32:
    """Return the score below which the pair of `query` and `row` enters no heap."""
    threshold = scorer.heaps.thresholds[scorer.heap_offset + query]
    return min(threshold, scorer.heaps.thresholds[row]) if scorer.is_symmetric else threshold


@kernel
def rescore_candidates(scorer: Scorer, candidates: Array) -> None:
    """Score from the matrix those `candidates` whose bound reaches the threshold, and push the results."""
    count = 0
    for position in range(len(candidates)):
        candidates[count] = candidates[position]
        count += candidates[count].bound >= get_threshold(scorer, candidates[count].query, candidates[count].row)
    matrix = scorer.matrix
    column_stop = scorer.column_offset + scorer.units.shape[1]
    for position in range(count + _PREFETCH_DISTANCE):
        if position < count:
            prefetch_row(matrix[candidates[position].row, scorer.column_offset : column_stop])
        if position < _PREFETCH_DISTANCE:
            continue
        candidate = candidates[position - _PREFETCH_DISTANCE]
        vector = matrix[candidate.row, scorer.column_offset : column_stop]
        score = compute_precise_cosine(vector, scorer.units[candidate.query])
        if matrix.itemsize < 8:
            score = float(np.float64(np.float32(score)))
        if math.isnan(score):
            score = -math.inf
        if score >= scorer.min_score:
            push_result(scorer.heaps, scorer.heap_offset + candidate.query, score, candidate.row)
            if scorer.is_symmetric:
                push_result(scorer.heaps, candidate.row, score, scorer.heap_offset + candidate.query)
