"""Choosing how to answer queries: by NumPy, by the index on the CPU, or on a GPU. All give the same results."""

import numpy as np

from gensim_mmfuse.search.brute_force import search_brute_force
from gensim_mmfuse.search.index import is_indexable
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.utils.devices import resolve_device
from gensim_mmfuse.utils.types import Float64Array
from mmfuse_kernels.runtime.jit import is_compiled, is_loaded
from mmfuse_kernels.runtime.thread_pool import get_num_threads
from mmfuse_kernels.search.batch_scan import scan_batch
from mmfuse_kernels.search.candidates import SearchFilter
from mmfuse_kernels.search.heap import TopKHeap, allocate_heaps
from mmfuse_kernels.search.scan import scan_kernel, scan_query

_MIN_BATCH_SIZE = 8  # fewer queries are faster one by one than in a tile of 16

# A rough cost model, in seconds. Set-up serves all later queries, and compiled kernels all later processes, so it
# starts once brute force has cost a sixteenth of it.
_COMPILE_SECONDS = 15.0
_FREE_SETUP_SECONDS = 1.0
_SETUP_PER_BRUTE_FORCE_SECOND = 16
_SECONDS_PER_QUERY = 1e-3
_VALUES_PER_SECOND = 2e9
_PRODUCTS_PER_SECOND = 5e10
_MAX_INDEX_PRODUCTS_PER_THREAD_SECOND = 2e11

_brute_force_seconds = 0.0  # since the last set-up in this process


def is_index_ready(matrix: TrackedMatrix, columns: range) -> bool:
    """Return whether the index over `columns` exists and this process has loaded the kernels."""
    return matrix.has_index(columns) and is_loaded(scan_kernel)


def should_use_index(matrix: TrackedMatrix, columns: range, query_count: int) -> bool:
    """Decide whether `query_count` queries use the index, and otherwise add their cost to that of brute force."""
    global _brute_force_seconds
    if is_index_ready(matrix, columns):
        return True
    if not is_indexable(len(matrix.view), len(columns)):
        return False
    value_count = len(matrix.view) * len(columns)
    # Even cached kernels take longer to load than one query, and many processes ask only one.
    is_first_query = query_count == 1 and not _brute_force_seconds and not is_loaded(scan_kernel)
    setup_seconds = _COMPILE_SECONDS if is_first_query or not is_compiled(scan_kernel) else 0.0
    if not matrix.has_index(columns):
        setup_seconds += (value_count + 10 * len(columns) ** 2) * len(columns) / _PRODUCTS_PER_SECOND
    _brute_force_seconds += value_count / _VALUES_PER_SECOND
    _brute_force_seconds += query_count * (_SECONDS_PER_QUERY + value_count / _PRODUCTS_PER_SECOND)
    if setup_seconds > _FREE_SETUP_SECONDS + _SETUP_PER_BRUTE_FORCE_SECOND * _brute_force_seconds:
        return False
    _brute_force_seconds = 0.0
    return True


def choose_search_device(device: str, query_count: int, row_count: int, column_count: int) -> str:
    """Validate `device`, and resolve "auto" to "cpu" or "cuda" by the size of the job."""
    products_per_second = _MAX_INDEX_PRODUCTS_PER_THREAD_SECOND * get_num_threads()
    device = resolve_device(device, cpu_seconds=query_count * row_count * column_count / products_per_second)
    return device if is_indexable(row_count, column_count) else "cpu"


def search_index(
    matrix: TrackedMatrix, columns: range, vectors: Float64Array, search_filter: SearchFilter, heaps: TopKHeap
) -> None:
    """Fill and sort `heaps` from the index, building it and compiling the kernels if necessary."""
    index = matrix.index(columns)
    if len(vectors) == 1:
        scan_query(matrix.data, columns.start, index, vectors, search_filter, heaps)
        return
    # The first query of a batch goes alone if that kernel, by which `is_index_ready` judges, is not loaded yet.
    single_count = len(vectors) if len(vectors) < _MIN_BATCH_SIZE else int(not is_loaded(scan_kernel))
    for query in range(single_count):
        heap = TopKHeap(*(field[query : query + 1] for field in heaps))
        scan_query(matrix.data, columns.start, index, vectors[query : query + 1], search_filter, heap)
    if single_count < len(vectors):
        batch_heaps = TopKHeap(*(field[single_count:] for field in heaps))
        scan_batch(matrix.data, columns.start, index, vectors[single_count:], search_filter, batch_heaps)


def find_nearest(
    matrix: TrackedMatrix,
    columns: range,
    vectors: Float64Array,
    k: int,
    search_filter: SearchFilter,
    device: str = "cpu",
) -> TopKHeap:
    """Find the `k` nearest rows for each of the C-contiguous `vectors`, best first. `sizes` has the number found."""
    row_count = search_filter.stop - search_filter.start
    if device != "cpu" and (device := choose_search_device(device, len(vectors), row_count, len(columns))) != "cpu":
        from gensim_mmfuse.search.device_search import find_nearest_on_device

        index = matrix.index(columns)
        return find_nearest_on_device(matrix.data, columns.start, index, vectors, k, search_filter, device)
    heaps = allocate_heaps(len(vectors), max(min(k, row_count), 0), search_filter.min_score)
    if not heaps.scores.size:
        return heaps
    if should_use_index(matrix, columns, len(vectors)):
        search_index(matrix, columns, vectors, search_filter, heaps)
    else:
        view = matrix.view[:, columns.start : columns.stop]
        search_brute_force(view, matrix.precision, vectors, search_filter, heaps)
    return heaps


def prepare_index(matrix: TrackedMatrix, columns: range) -> None:
    """Build the index over `columns`, and compile the kernels by running a query."""
    if len(matrix.view) and is_indexable(len(matrix.view), len(columns)):
        search_filter = SearchFilter(0, 1)
        heaps = allocate_heaps(1, 1, search_filter.min_score)
        search_index(matrix, columns, np.ones((1, len(columns))), search_filter, heaps)
