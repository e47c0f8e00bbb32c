"""Upper bounds on Levy and Goldberg's multiplicative objective (3CosMul).

The objective is the product of (1 + cosine) / 2 over the positive terms, divided by EPSILON plus that product over the
negative terms. Negative terms are encoded negated, so that an upper bound on their cosine is the one needed.
"""

import math
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.linalg.cosine import prefetch_row
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.search.bounds import bound_from_planes, bound_from_record, compute_error_weight
from mmfuse_kernels.search.layout import ROWS_PER_BLOCK, Index, Queries, get_rotated_dim
from mmfuse_kernels.search.query_encoding import encode_queries, fill_tables
from mmfuse_kernels.search.rotation import BOUND_FAILURE_PROBABILITY, compute_quantile
from mmfuse_kernels.simd.float32x16 import WIDTH, store
from mmfuse_kernels.simd.table_lookup import sum_lookups

EPSILON = 1e-6
_BLOCKS_PER_TASK = 512
_RECORDS_PER_TASK = 8192
_PREFETCH_DISTANCE = 8


class Objective(NamedTuple):
    """The encoded terms of one query, the positive ones first."""

    queries: Queries
    positive_count: int
    error_weights: Array  # float32 (terms,)
    tables: Array  # uint8 (terms, dim / 8, 2, 16)


@kernel
def _prepare_objective(objective: Objective, quantile: float) -> None:
    for term in range(len(objective.tables)):
        fill_tables(objective.queries.codes[term], objective.tables[term])
        objective.error_weights[term] = compute_error_weight(objective.queries.terms[term], quantile, np.float64(0))


def encode_objective(index: Index, vectors: Array, positive_count: int) -> Objective:
    """Encode the normalized float64 `vectors`, of which the first `positive_count` are the positive terms."""
    dim = get_rotated_dim(vectors.shape[1])
    queries = encode_queries(np.vstack([vectors[:positive_count], -vectors[positive_count:]]), index.direction)
    tables = np.empty((len(vectors), dim // 8, 2, 16), np.uint8)
    objective = Objective(queries, positive_count, np.empty(len(vectors), np.float32), tables)
    _prepare_objective(objective, compute_quantile(dim, BOUND_FAILURE_PROBABILITY / len(vectors)))
    return objective


@jit_function
def _combine_bounds(term_bounds: Array, positive_count: int, bounds: Array) -> None:
    """Write the objective's bounds, given float32 (terms, 64) bounds on the cosines."""
    half = np.float32(0.5)
    bounds.fill(1)
    for term in range(positive_count, len(term_bounds)):
        for lane in range(len(bounds)):
            bounds[lane] *= max(half - half * term_bounds[term, lane], np.float32(0))
    for lane in range(len(bounds)):
        bounds[lane] = np.float32(1) / (bounds[lane] + np.float32(EPSILON))
    for term in range(positive_count):
        for lane in range(len(bounds)):
            bounds[lane] *= half + half * term_bounds[term, lane]


@kernel
def _bound_blocks(index: Index, objective: Objective, start: int, bounds: Array, workspace: Array) -> None:
    sign_sums = workspace[0]
    second_sums = workspace[1]
    term_bounds = workspace[2:]
    for position in range(len(bounds)):
        block = start + position
        for term in range(len(term_bounds)):
            tables = objective.tables[term]
            query_terms = objective.queries.terms[term]
            weight = objective.error_weights[term]
            sum_lookups(index.sign_plane[block], tables, len(tables), sign_sums)
            sum_lookups(index.second_plane[block], tables, len(tables), second_sums)
            for lane in range(0, ROWS_PER_BLOCK, WIDTH):
                lanes = bound_from_planes(sign_sums, second_sums, index.terms[block], lane, query_terms, weight)
                store(term_bounds[term], lane, lanes)
        _combine_bounds(term_bounds, objective.positive_count, bounds[position])


def bound_all_rows(index: Index, objective: Objective, row_count: int) -> Array:
    """Bound the objective for the first `row_count` rows from their 2-bit codes."""
    bounds = np.empty((math.ceil(row_count / ROWS_PER_BLOCK), ROWS_PER_BLOCK), np.float32)

    def bound_blocks(start: int, stop: int) -> None:
        workspace = np.empty((2 + len(objective.tables), ROWS_PER_BLOCK), np.float32)
        _bound_blocks(index, objective, start, bounds[start:stop], workspace)

    parallel_for(bound_blocks, len(bounds), _BLOCKS_PER_TASK)
    return bounds.reshape(-1)[:row_count]


@kernel
def _bound_records(records: Array, objective: Objective, rows: Array, bounds: Array, term_bounds: Array) -> None:
    queries = objective.queries
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        count = min(ROWS_PER_BLOCK, len(rows) - start)
        for lane in range(count):
            prefetch_row(records[rows[min(start + lane + _PREFETCH_DISTANCE, len(rows) - 1)]])
            record = records[rows[start + lane]]
            for term in range(len(term_bounds)):
                weight = objective.error_weights[term]
                term_bounds[term, lane] = bound_from_record(record, queries.codes[term], queries.terms[term], weight)
        _combine_bounds(term_bounds, objective.positive_count, bounds[start : start + count])


def bound_listed_rows(index: Index, objective: Objective, rows: Array) -> Array:
    """Bound the objective for `rows` from their 4-bit records."""
    bounds = np.empty(len(rows), np.float32)

    def bound_records(start: int, stop: int) -> None:
        term_bounds = np.empty((len(objective.tables), ROWS_PER_BLOCK), np.float32)
        _bound_records(index.records, objective, rows[start:stop], bounds[start:stop], term_bounds)

    parallel_for(bound_records, len(rows), _RECORDS_PER_TASK)
    return bounds
