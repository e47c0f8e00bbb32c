"""Converting gensim's forms of a query to one vector each."""

from collections.abc import Iterable

import numpy as np

from gensim_mmfuse.keyedvectors.base import KEY_TYPES, KeyedVectorsBase
from gensim_mmfuse.search.brute_force import normalize_precisely
from gensim_mmfuse.utils.types import Array, Float64Array, Key
from mmfuse_kernels.linalg.pooling import sum_segments

type Term = Key | Array
# The `positive` or `negative` of a query: a term, or several, each with or without a weight.
type Terms = Term | Iterable[Term | tuple[Term, float]] | None

_TERM_TYPES = (*KEY_TYPES, np.ndarray)
_MAX_ROWS_WITHOUT_KERNEL = 256


def to_term_list(terms: Terms) -> list:
    """Return the items of a query's `positive` or `negative` as a list."""
    if terms is None:
        return []
    if isinstance(terms, KEY_TYPES) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return [terms]
    return list(terms)


def select_columns(vectors: Array, columns: range, dim: int) -> Array:
    """Return `columns` of query `vectors`, which have either `dim` columns or only those."""
    if vectors.ndim == 0 or vectors.shape[-1] not in (dim, len(columns)):
        raise ValueError(f"a query vector must have {dim} values, got shape {vectors.shape}")
    return vectors if vectors.shape[-1] == len(columns) else vectors[..., columns.start : columns.stop]


class WeightedSums:
    """Weighted sums of keys and vectors, computed together.

    Parameters
    ----------
    model : KeyedVectorsBase
        The model whose keys are summed.
    columns : range
        The columns to sum.
    normalize_keys : bool, default=True
        Whether a key stands for its normalized vector. An array is never normalized, as in gensim.

    Attributes
    ----------
    key_rows : list of list of int
        For each sum, the rows of its keys.
    """

    def __init__(self, model: KeyedVectorsBase, columns: range, *, normalize_keys: bool = True) -> None:
        self._model = model
        self._columns = columns
        self._normalize_keys = normalize_keys
        self._rows: list[int] = []
        self._weights: list[float] = []
        self._offsets = [0]
        self._vectors: list[tuple[int, Array]] = []
        self.key_rows: list[list[int]] = []

    def add_sum(self, terms: Iterable[tuple[Term, float]]) -> None:
        """Add a sum of (key or vector, weight) terms."""
        model = self._model
        reads_matrix = not model.has_custom_vectors and (self._normalize_keys or model.row_scales is None)
        key_rows = []
        for term, weight in terms:
            if isinstance(term, np.ndarray):
                self._add_vector(len(self.key_rows), term, weight, normalize=False)
                continue
            row = model.get_index(term, -1)
            if row >= 0:
                key_rows.append(row)
            if row >= 0 and reads_matrix:
                self._rows.append(row)
                self._weights.append(weight)
            else:
                self._add_vector(len(self.key_rows), model.lookup_vector(term), weight, normalize=self._normalize_keys)
        self._offsets.append(len(self._rows))
        self.key_rows.append(key_rows)

    def _add_vector(self, sum_index: int, vector: Array, weight: float, *, normalize: bool) -> None:
        vector = select_columns(vector, self._columns, self._model.readonly_vectors.shape[1])
        vector = normalize_precisely(vector) if normalize else vector
        self._vectors.append((sum_index, np.multiply(vector, weight, dtype=np.float64)))

    def add_query(self, positive: Terms, negative: Terms) -> None:
        """Add the sum that `most_similar` searches with. A term's own weight replaces its sign."""
        if negative is None and isinstance(positive, str):  # the most frequent form
            self.add_sum([(positive, 1.0)])
            return
        terms = [
            (term, sign) if isinstance(term, _TERM_TYPES) else (term[0], term[1])
            for sign, side in ((1.0, positive), (-1.0, negative))
            for term in to_term_list(side)
        ]
        if not terms:
            raise ValueError("cannot compute mean with no input")
        self.add_sum(terms)

    def compute(self, *, use_kernel: bool = True) -> Float64Array:
        """Compute the sums, once. Without `use_kernel`, a few rows are summed without compiling anything."""
        sums = np.zeros((len(self.key_rows), len(self._columns)))
        if self._rows:
            matrix = self._model.kernel_vectors
            if max(self._rows) >= len(matrix):
                raise IndexError(f"a key points to row {max(self._rows)}, but there are {len(matrix)} vectors")
            offsets = np.array(self._offsets)
            if use_kernel or len(self._rows) > _MAX_ROWS_WITHOUT_KERNEL:
                rows = np.array(self._rows, np.int64)
                weights = np.array(self._weights, np.float64)
                sum_segments(matrix, self._columns.start, rows, offsets, weights, self._normalize_keys, 0.0, sums)
            else:
                sum_indices = np.repeat(range(len(sums)), np.diff(offsets))
                for sum_index, row, weight in zip(sum_indices, self._rows, self._weights, strict=True):
                    vector = self._model.readonly_vectors[row]
                    self._add_vector(sum_index, vector, weight, normalize=self._normalize_keys)
        for sum_index, vector in self._vectors:
            sums[sum_index] += vector
        return sums
