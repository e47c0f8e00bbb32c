"""The k-nearest-neighbor graph of a matrix's rows."""

import numpy as np
import scipy.sparse

from gensim_mmfuse.search.index import build_row_mask
from gensim_mmfuse.search.planner import choose_search_device, find_nearest, should_use_index
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.utils.types import BoolArray
from mmfuse_kernels.search.batch_scan import scan_batch
from mmfuse_kernels.search.candidates import SearchFilter
from mmfuse_kernels.search.heap import allocate_heaps

_ROWS_PER_BATCH = 1 << 15


def _find_valid_rows(vectors: np.ndarray) -> BoolArray:
    """Flag the rows that have a direction: those that are finite and not zero."""
    blocks = np.array_split(vectors, len(vectors) // _ROWS_PER_BATCH + 1)
    return np.concatenate([np.isfinite(block).all(axis=1) & block.any(axis=1) for block in blocks])


def build_graph(
    matrix: TrackedMatrix, columns: range, k: int, row_count: int, min_score: float, device: str
) -> scipy.sparse.csr_matrix:
    """Build the graph of the first `row_count` rows, with cosines as weights. Zero and NaN rows have no edges."""
    vectors = matrix.view[:row_count, columns.start : columns.stop]
    is_valid = _find_valid_rows(vectors)
    search_filter = SearchFilter(0, row_count, build_row_mask(np.flatnonzero(is_valid), row_count), min_score)
    k = max(min(k, row_count - 1), 0)
    heaps = allocate_heaps(row_count, k, min_score)
    device = choose_search_device(device, row_count // 2, row_count, len(columns))
    if k and device == "cpu" and should_use_index(matrix, columns, row_count):
        index = matrix.index(columns)
        scan_batch(matrix.data, columns.start, index, vectors, search_filter, heaps, is_symmetric=True)
    elif k:
        for start in range(0, row_count, _ROWS_PER_BATCH):
            batch = slice(start, start + _ROWS_PER_BATCH)
            queries = np.ascontiguousarray(vectors[batch], np.float64)
            nearest = find_nearest(matrix, columns, queries, k + 1, search_filter, device)
            is_self = nearest.rows == np.arange(row_count)[batch, None]
            is_self &= np.arange(k + 1) < nearest.sizes[:, None]
            order = np.argsort(is_self, axis=1, kind="stable")[:, :k]
            heaps.rows[batch] = np.take_along_axis(nearest.rows, order, axis=1)
            heaps.scores[batch] = np.take_along_axis(nearest.scores, order, axis=1)
            heaps.sizes[batch] = np.minimum(nearest.sizes - is_self.sum(axis=1), k) * is_valid[batch]
    is_edge = np.arange(k) < heaps.sizes[:, None]
    offsets = np.concatenate([[0], np.cumsum(heaps.sizes)])
    weights = heaps.scores[is_edge].astype(matrix.precision)
    return scipy.sparse.csr_matrix((weights, heaps.rows[is_edge], offsets), (row_count, row_count))
