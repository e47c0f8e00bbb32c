"""The search for one query, which is bound by memory and so reads as few bits as it can.

The first pass reads the sign plane alone and rescores the rows with the best estimates, which sets a threshold close to
the final one. The second pass reads more only of rows whose bound reaches it: the second plane in chunks where many do,
then their 4-bit records, then the matrix.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.linalg.cosine import prefetch_row
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.runtime.thread_pool import get_num_threads, get_thread_index, run_on_threads
from mmfuse_kernels.search.bounds import (
    bound_from_planes,
    bound_from_record,
    bound_from_signs,
    compute_error_weight,
    estimate_from_signs,
)
from mmfuse_kernels.search.candidates import CANDIDATE, Scorer, SearchFilter, get_row_mask, rescore_candidates
from mmfuse_kernels.search.heap import TopKHeap, heap_push, sort_heaps
from mmfuse_kernels.search.layout import ERROR, ROWS_PER_BLOCK, Index, Queries, get_rotated_dim
from mmfuse_kernels.search.query_encoding import allocate_queries, encode_queries_into, fill_tables
from mmfuse_kernels.search.rotation import allocate_rotation_workspace, build_rotation, compute_quantile
from mmfuse_kernels.simd.float32x16 import WIDTH, greater_equal_mask, splat, store
from mmfuse_kernels.simd.intrinsics import count_set_bits, count_trailing_zeros, fetch_add, prefetch
from mmfuse_kernels.simd.table_lookup import sum_lookups

_BLOCKS_PER_CHUNK = 64
_ROWS_PER_CHUNK = _BLOCKS_PER_CHUNK * ROWS_PER_BLOCK
_PLANE_BYTES_PER_THREAD = 1 << 20  # less is scanned before another thread has started
# With more surviving rows than this in the average block, the second plane is cheaper to read than their records.
_MAX_RECORDS_PER_BLOCK = 4
_RECORD_PREFETCH_DISTANCE = 16
_TERM_PREFETCH_DISTANCE = 4

_thread_state = threading.local()


class _Workspace(NamedTuple):
    tables: Array  # uint8 (dim / 8, 2, 16)
    sign_sums: Array  # float32 (blocks, 64); NaN for rows that are already rescored
    block_values: Array  # float32 (64,)
    chunks: Array  # int64: the first block of each chunk that this thread has claimed
    masks: Array  # int64 (_BLOCKS_PER_CHUNK,): the surviving rows of the current chunk
    seed_scores: Array  # float64: a heap of the best estimates
    seed_rows: Array  # int64
    candidates: Array  # CANDIDATE


@jit_function
def _scan_signs(
    index: Index, query_terms: Array, search_filter: SearchFilter, cursors: Array, thread: int, workspace: _Workspace
) -> tuple[int, int]:
    """Run the first pass on the chunks that this thread claims. Return the numbers of chunks and of seeds."""
    first_block = search_filter.start // ROWS_PER_BLOCK
    block_stop = (search_filter.stop + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK
    threshold = search_filter.min_score
    chunk_count = 0
    seed_count = int(np.int64(0))  # a literal would compile heap_push twice
    # A thread starts with the same chunks at every query, which its cache may still hold, and then helps the others.
    turn = 0
    while turn < len(cursors):
        owner = (thread + turn) % len(cursors)
        start = first_block + (fetch_add(cursors, owner, 1) * len(cursors) + owner) * _BLOCKS_PER_CHUNK
        if start >= block_stop:
            turn += 1
            continue
        workspace.chunks[chunk_count] = start
        chunk_count += 1
        for block in range(start, min(start + _BLOCKS_PER_CHUNK, block_stop)):
            row_mask = get_row_mask(search_filter, block)
            if not row_mask:
                continue
            for offset in range(0, (ERROR + 1) * index.terms.strides[1], 64):
                prefetch(index.terms[block], _TERM_PREFETCH_DISTANCE * index.terms.strides[0] + offset)
            sums = workspace.sign_sums[block]
            sum_lookups(index.sign_plane[block], workspace.tables, len(workspace.tables), sums)
            mask = 0
            for lane in range(0, ROWS_PER_BLOCK, WIDTH):
                estimates = estimate_from_signs(sums, index.terms[block], lane, query_terms)
                store(workspace.block_values, lane, estimates)
                mask |= greater_equal_mask(estimates, splat(threshold)) << lane
            mask &= row_mask
            while mask:
                lane = count_trailing_zeros(mask)
                mask &= mask - 1
                estimate = np.float64(workspace.block_values[lane])
                row = ROWS_PER_BLOCK * block + lane
                seed_count = heap_push(workspace.seed_scores, workspace.seed_rows, seed_count, estimate, row)
                if seed_count == len(workspace.seed_scores):
                    threshold = workspace.seed_scores[0]
    return chunk_count, seed_count


@jit_function
def _filter_by_planes(
    index: Index,
    query_terms: Array,
    error_weight: np.float32,
    threshold: np.float32,
    start: int,
    masks: Array,
    workspace: _Workspace,
) -> None:
    """Clear the bits of `masks`, one for each block from `start`, of the rows whose bound is below `threshold`."""
    survivor_count = 0
    for position in range(len(masks)):
        if masks[position]:
            sums = workspace.sign_sums[start + position]
            mask = 0
            for lane in range(0, ROWS_PER_BLOCK, WIDTH):
                bounds = bound_from_signs(sums, index.terms[start + position], lane, query_terms, error_weight)
                mask |= greater_equal_mask(bounds, splat(threshold)) << lane
            masks[position] &= mask
            survivor_count += count_set_bits(masks[position])
    if survivor_count <= _MAX_RECORDS_PER_BLOCK * len(masks):
        return
    for position in range(len(masks)):
        if masks[position]:
            block = start + position
            sums = workspace.sign_sums[block]
            second_sums = workspace.block_values
            sum_lookups(index.second_plane[block], workspace.tables, len(workspace.tables), second_sums)
            mask = 0
            for lane in range(0, ROWS_PER_BLOCK, WIDTH):
                bounds = bound_from_planes(sums, second_sums, index.terms[block], lane, query_terms, error_weight)
                mask |= greater_equal_mask(bounds, splat(threshold)) << lane
            masks[position] &= mask


@jit_function
def _bound_survivors(
    records: Array, queries: Queries, error_weight: np.float32, start: int, masks: Array, candidates: Array
) -> int:
    """Write the rows of `masks` to `candidates`, with the bounds from their records. Return their number."""
    count = 0
    for position in range(len(masks)):
        mask = masks[position]
        while mask:
            candidates[count].row = ROWS_PER_BLOCK * (start + position) + count_trailing_zeros(mask)
            mask &= mask - 1
            count += 1
    for position in range(count + _RECORD_PREFETCH_DISTANCE):
        if position < count:
            prefetch_row(records[candidates[position].row])
        if position >= _RECORD_PREFETCH_DISTANCE:
            candidate = candidates[position - _RECORD_PREFETCH_DISTANCE]
            record = records[candidate.row]
            candidate.bound = bound_from_record(record, queries.codes[0], queries.terms[0], error_weight)
    return count


# The arguments hold plain tuples, because Numba is slow to check the type of a named tuple.
@kernel
def scan_kernel(
    matrix: Array, column_offset: int, vector: Array, fields: tuple, state: tuple, cursors: Array, thread: int
) -> None:
    """Run both passes on one thread."""
    index = Index(*fields[0])
    search_filter = SearchFilter(*fields[1])
    heaps = TopKHeap(*fields[2])
    workspace = _Workspace(*state[0])
    queries = Queries(*state[1])
    rotation, rotation_workspace, quantile = state[2:]
    scorer = Scorer(
        matrix, column_offset, queries.units, search_filter.min_score, heaps, int(np.int64(0)), bool(np.bool_(False))
    )
    candidates = workspace.candidates

    encode_queries_into(vector, index.direction, rotation, queries, rotation_workspace)
    fill_tables(queries.codes[0], workspace.tables)
    chunk_count, seed_count = _scan_signs(index, queries.terms[0], search_filter, cursors, thread, workspace)
    for position in range(seed_count):
        row = workspace.seed_rows[seed_count - 1 - position]  # a heap's better entries are near its end
        workspace.sign_sums[row // ROWS_PER_BLOCK, row % ROWS_PER_BLOCK] = math.nan
        candidates[position].row = row
        candidates[position].bound = math.inf
    rescore_candidates(scorer, candidates[:seed_count])

    block_stop = (search_filter.stop + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK
    for chunk in range(chunk_count):
        start = workspace.chunks[chunk]
        masks = workspace.masks[: min(_BLOCKS_PER_CHUNK, block_stop - start)]
        for position in range(len(masks)):
            masks[position] = get_row_mask(search_filter, start + position)
        threshold = heaps.thresholds[0]
        error_weight = compute_error_weight(queries.terms[0], quantile, np.float64(threshold))
        _filter_by_planes(index, queries.terms[0], error_weight, threshold, start, masks, workspace)
        count = _bound_survivors(index.records, queries, error_weight, start, masks, candidates)
        rescore_candidates(scorer, candidates[:count])
    if len(cursors) == 1:
        sort_heaps(heaps)


def _get_thread_state(column_count: int, block_count: int, seed_count: int) -> tuple:
    """Return this thread's buffers for `scan_kernel`, reused from its previous query if the sizes are the same."""
    sizes = column_count, block_count, seed_count
    previous_sizes, state = getattr(_thread_state, "entry", (None, ()))
    if sizes != previous_sizes:
        dim = get_rotated_dim(column_count)
        rotation = build_rotation(dim)
        workspace = _Workspace(
            np.empty((dim // 8, 2, 16), np.uint8),
            allocate_aligned((block_count, ROWS_PER_BLOCK), np.float32),
            allocate_aligned((ROWS_PER_BLOCK,), np.float32),
            np.empty(block_count // _BLOCKS_PER_CHUNK + 1, np.int64),
            np.empty(_BLOCKS_PER_CHUNK, np.int64),
            np.empty(seed_count),
            np.empty(seed_count, np.int64),
            np.zeros(max(seed_count, _ROWS_PER_CHUNK), CANDIDATE),
        )
        queries = allocate_queries(1, column_count)
        state = workspace[:], queries[:], rotation, allocate_rotation_workspace(rotation, 1), compute_quantile(dim)
        _thread_state.entry = sizes, state
    return state


def scan_query(
    matrix: Array, column_offset: int, index: Index, vector: Array, search_filter: SearchFilter, heaps: TopKHeap
) -> None:
    """Fill and sort the one heap in `heaps` with the rows nearest to the float64 (1, columns) `vector`."""
    row_count = search_filter.stop - search_filter.start
    thread_count = row_count * index.sign_plane.shape[1] // _PLANE_BYTES_PER_THREAD
    thread_count = min(thread_count, get_num_threads()) if thread_count > 1 else 1
    k = heaps.scores.shape[1]
    seed_count = k + 2 if thread_count == 1 else min(2 * k, k // thread_count + 16)
    cursors = np.zeros(thread_count, np.int64)
    fields = index[:], search_filter[:], heaps[:]

    def scan() -> None:
        state = _get_thread_state(vector.shape[1], len(index.terms), seed_count)
        scan_kernel(matrix, column_offset, vector, fields, state, cursors, get_thread_index())

    if thread_count == 1:
        scan()
    else:
        run_on_threads(scan, thread_count)
        sort_heaps(heaps)
