"""The search for many queries, which is bound by arithmetic: 4-bit records times 8-bit queries, in register tiles."""

import math
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.runtime.thread_pool import get_num_threads, parallel_for
from mmfuse_kernels.search.bounds import compute_error_weight, get_record_term
from mmfuse_kernels.search.candidates import (
    CANDIDATE,
    Scorer,
    SearchFilter,
    get_row_mask,
    get_threshold,
    rescore_candidates,
)
from mmfuse_kernels.search.heap import TopKHeap, sort_heaps
from mmfuse_kernels.search.layout import (
    CODE_SUM,
    CONSTANT,
    ERROR,
    MEAN,
    RECORD_CENTER,
    RECORD_STEP,
    RECORD_TERM_COUNT,
    ROWS_PER_BLOCK,
    SCALE,
    Index,
    get_rotated_dim,
)
from mmfuse_kernels.search.query_encoding import encode_queries
from mmfuse_kernels.search.rotation import compute_quantile
from mmfuse_kernels.search.tile import QUERIES_PER_TILE, ROWS_PER_TILE, compute_tile_dots
from mmfuse_kernels.simd.float32x16 import add, greater_equal_mask, load, minimum, multiply, multiply_add, splat, store
from mmfuse_kernels.simd.intrinsics import count_trailing_zeros

_QUERIES_PER_TASK = 256  # their codes stay in the level-2 cache
_PRODUCTS_PER_TASK = 1 << 35  # a fraction of a second, so that Ctrl-C is prompt
_MIN_PRODUCTS_PER_THREAD = 1 << 24
_MAX_IMMEDIATE_CANDIDATES = 1024
_MAX_DEFERRED_CANDIDATES = 1 << 19
# The rows of a tile's query terms, after MEAN, SCALE and ERROR, which multiply the record's terms.
_TILE_CONSTANT, _TILE_CENTER, _TILE_THRESHOLD = range(3, 6)
_ROW_THRESHOLD = RECORD_TERM_COUNT


class _Workspace(NamedTuple):
    tile_codes: Array  # int8 (tiles, dim / 4, 16, 4)
    tile_terms: Array  # float32 (tiles, 6, 16)
    levels: Array  # uint8 (64, dim): the unpacked records of one block
    row_terms: Array  # float32 (64, 4)
    rows: Array  # int64 (64,)
    tile_values: Array  # float32 (4 * 16,): dot products, then bounds
    immediate: Array  # CANDIDATE: rows whose estimate reaches the threshold, which rescoring will probably raise
    deferred: Array  # CANDIDATE: the others, most of which fall below the final threshold unread


@jit_function
def _unpack_block(records: Array, scorer: Scorer, block: int, row_mask: int, workspace: _Workspace) -> int:
    """Unpack the records of the rows in `row_mask`, and return their number."""
    half = workspace.levels.shape[1] // 2
    count = 0
    while row_mask:
        row = ROWS_PER_BLOCK * block + count_trailing_zeros(row_mask)
        row_mask &= row_mask - 1
        record = records[row]
        low_levels = workspace.levels[count, :half]
        high_levels = workspace.levels[count, half:]
        for byte in range(half):
            low_levels[byte] = record[byte] & 15
            high_levels[byte] = record[byte] >> 4
        for field in range(RECORD_TERM_COUNT):
            workspace.row_terms[count, field] = get_record_term(record, field)
        workspace.row_terms[count, _ROW_THRESHOLD] = scorer.heaps.thresholds[row] if scorer.is_symmetric else math.nan
        workspace.rows[count] = row
        count += 1
    for position in range(count, ROWS_PER_BLOCK):
        workspace.row_terms[position, MEAN] = math.nan  # a NaN bound reaches no threshold
    return count


@jit_function
def _bound_tile(values: Array, row_terms: Array, terms: Array) -> int:
    """Turn a tile's dot products into bounds. Bit `16 * row + query` of the result says if one reaches a threshold."""
    mask = 0
    for row in range(ROWS_PER_TILE):
        dots = add(load(values, QUERIES_PER_TILE * row), load(terms[_TILE_CENTER], 0))
        bounds = multiply_add(splat(row_terms[row, MEAN]), load(terms[MEAN], 0), load(terms[_TILE_CONSTANT], 0))
        bounds = multiply_add(splat(row_terms[row, ERROR]), load(terms[ERROR], 0), bounds)
        bounds = multiply_add(multiply(splat(row_terms[row, SCALE]), load(terms[SCALE], 0)), dots, bounds)
        store(values, QUERIES_PER_TILE * row, bounds)
        thresholds = minimum(splat(row_terms[row, _ROW_THRESHOLD]), load(terms[_TILE_THRESHOLD], 0))
        mask |= greater_equal_mask(bounds, thresholds) << QUERIES_PER_TILE * row
    return mask


@kernel
def batch_kernel(
    records: Array, scorer: Scorer, query_terms: Array, quantile: float, row_filter: SearchFilter, workspace: _Workspace
) -> None:
    """Search the rows of `row_filter` for all queries of `scorer`."""
    query_count = len(scorer.units)
    for query in range(query_count):
        terms = workspace.tile_terms[query // QUERIES_PER_TILE, :, query % QUERIES_PER_TILE]
        terms[MEAN] = query_terms[query, MEAN]
        terms[SCALE] = query_terms[query, SCALE] * RECORD_STEP
        terms[ERROR] = compute_error_weight(query_terms[query], quantile, np.float64(0))
        terms[_TILE_CONSTANT] = query_terms[query, CONSTANT]
        terms[_TILE_CENTER] = -RECORD_CENTER * query_terms[query, CODE_SUM]

    values = workspace.tile_values
    immediate_count = 0
    deferred_count = 0
    first_block = row_filter.start // ROWS_PER_BLOCK
    last_block = (row_filter.stop - 1) // ROWS_PER_BLOCK
    for step in range(last_block + 1 - first_block):
        # A word's neighbors tend to have a similar frequency, so a graph's thresholds rise fastest near the diagonal.
        block = last_block - step if scorer.is_symmetric else first_block + step
        row_count = _unpack_block(records, scorer, block, get_row_mask(row_filter, block), workspace)
        for tile in range(len(workspace.tile_terms) if row_count else 0):
            first_query = QUERIES_PER_TILE * tile
            codes = workspace.tile_codes[tile]
            tile_terms = workspace.tile_terms[tile]
            thresholds = scorer.heaps.thresholds[scorer.heap_offset + first_query :]
            for lane in range(min(QUERIES_PER_TILE, query_count - first_query)):
                tile_terms[_TILE_THRESHOLD, lane] = thresholds[lane]
            for first_row in range(0, row_count, ROWS_PER_TILE):
                compute_tile_dots(workspace.levels[first_row], codes, workspace.levels.shape[1], values)
                mask = _bound_tile(values, workspace.row_terms[first_row:], tile_terms)
                while mask:
                    bit = count_trailing_zeros(mask)
                    mask &= mask - 1
                    position = first_row + bit // QUERIES_PER_TILE
                    row = workspace.rows[position]
                    lane = bit % QUERIES_PER_TILE
                    query = first_query + lane
                    if scorer.is_symmetric and row >= scorer.heap_offset + query:
                        continue
                    estimate = values[bit] - workspace.row_terms[position, ERROR] * tile_terms[ERROR, lane]
                    if estimate >= get_threshold(scorer, query, row):
                        candidate = workspace.immediate[immediate_count]
                        immediate_count += 1
                    else:
                        candidate = workspace.deferred[deferred_count]
                        deferred_count += 1
                    candidate.row = row
                    candidate.query = query
                    candidate.bound = values[bit]
                    if immediate_count == len(workspace.immediate):
                        rescore_candidates(scorer, workspace.immediate[:immediate_count])
                        immediate_count = 0
                    elif deferred_count == len(workspace.deferred):
                        rescore_candidates(scorer, workspace.deferred[:deferred_count])
                        deferred_count = 0
        rescore_candidates(scorer, workspace.immediate[:immediate_count])  # while the block's rows are in the cache
        immediate_count = 0
    rescore_candidates(scorer, workspace.deferred[:deferred_count])


class _Task(NamedTuple):
    queries: range
    rows: range


def _allocate_workspace(codes: Array, row_count: int) -> _Workspace:
    """Allocate the buffers of `batch_kernel`, and interleave the queries' int8 (queries, dim) `codes` by tile."""
    query_count, dim = codes.shape
    tile_count = -(-query_count // QUERIES_PER_TILE)
    padded = np.zeros((tile_count * QUERIES_PER_TILE, dim), np.int8)
    padded[:query_count] = codes
    tile_codes = allocate_aligned((tile_count, dim // 4, QUERIES_PER_TILE), np.int32)
    tile_codes[:] = padded.view(np.int32).reshape(tile_count, QUERIES_PER_TILE, -1).mT
    return _Workspace(
        tile_codes.view(np.int8),
        np.full((tile_count, _TILE_THRESHOLD + 1, QUERIES_PER_TILE), np.nan, np.float32),
        np.zeros((ROWS_PER_BLOCK, dim), np.uint8),
        np.zeros((ROWS_PER_BLOCK, _ROW_THRESHOLD + 1), np.float32),
        np.empty(ROWS_PER_BLOCK, np.int64),
        np.empty(ROWS_PER_TILE * QUERIES_PER_TILE, np.float32),
        np.empty(_MAX_IMMEDIATE_CANDIDATES, CANDIDATE),
        np.empty(min(query_count * row_count, _MAX_DEFERRED_CANDIDATES), CANDIDATE),
    )


def _split_range(items: range, max_size: int) -> list[range]:
    return [items[start : start + max_size] for start in range(0, len(items), max_size)]


def scan_batch(
    matrix: Array,
    column_offset: int,
    index: Index,
    vectors: Array,
    search_filter: SearchFilter,
    heaps: TopKHeap,
    *,
    is_symmetric: bool = False,
) -> None:
    """Fill and sort `heaps` with the rows nearest to each of `vectors`.

    With `is_symmetric`, `vectors` are the matrix's rows. Each gets its nearest other rows, and a pair is scored once.
    """
    query_count = len(heaps.sizes)
    column_count = len(index.direction)
    dim = get_rotated_dim(column_count)
    rows = range(search_filter.start, search_filter.stop)
    thread_count = min(query_count * len(rows) * dim // _MIN_PRODUCTS_PER_THREAD + 1, get_num_threads())
    # Threads divide the queries if each gets several tiles, and otherwise the rows.
    block_count = thread_count * math.ceil(query_count / (thread_count * _QUERIES_PER_TASK))
    max_row_count = _PRODUCTS_PER_TASK // (_QUERIES_PER_TASK * dim)
    if query_count < 4 * QUERIES_PER_TILE * thread_count:
        block_count = math.ceil(query_count / _QUERIES_PER_TASK)
        max_row_count = min(max_row_count, math.ceil(len(rows) / thread_count))
    block_size = QUERIES_PER_TILE * math.ceil(query_count / (block_count * QUERIES_PER_TILE))
    tasks = [
        _Task(queries, task_rows)
        for queries in _split_range(range(query_count), block_size)
        for task_rows in _split_range(range(rows.start, queries.stop) if is_symmetric else rows, max_row_count)
    ]

    def run_task(task_index: int, _: int) -> None:
        query_range, task_rows = tasks[task_index]
        queries = encode_queries(
            np.array(vectors[query_range.start : query_range.stop], np.float64, order="C"), index.direction
        )
        if is_symmetric:
            queries.terms[~(np.abs(queries.units).max(axis=1) > 0), CONSTANT] = math.nan  # zero and NaN rows
        scorer = Scorer(
            matrix, column_offset, queries.units, search_filter.min_score, heaps, query_range.start, is_symmetric
        )
        row_filter = search_filter._replace(start=task_rows.start, stop=task_rows.stop)
        workspace = _allocate_workspace(queries.codes[:, :dim], len(task_rows))
        batch_kernel(index.records, scorer, queries.terms, compute_quantile(dim), row_filter, workspace)

    parallel_for(run_task, len(tasks), 1)
    sort_heaps(heaps)
