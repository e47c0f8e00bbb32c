"""Similarities, distances and means of given keys."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gensim_mmfuse.keyedvectors.base import KEY_TYPES, KeyedVectorsBase
from gensim_mmfuse.keyedvectors.queries import Term, WeightedSums, select_columns
from gensim_mmfuse.search import planner
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray, Key
from mmfuse_kernels.linalg.cosine import compute_cosines, compute_norm, compute_pair_cosine
from mmfuse_kernels.search.candidates import SearchFilter

logger = logging.getLogger(__name__)

# `closer_than` and `rank` use the index if a sample shows that few rows are closer; otherwise it would prune little.
_MIN_INDEXED_ROWS = 20_000
_SAMPLE_SIZE = 256
_MAX_CLOSER_IN_SAMPLE = 4


class SimilarityMixin(KeyedVectorsBase):
    """The methods that compare given keys."""

    def similarity(self, w1: Key, w2: Key) -> np.floating:
        """Compute the cosine of two keys.

        Parameters
        ----------
        w1, w2 : key
            The keys to compare.

        Returns
        -------
        numpy.floating
            The cosine, or 0 if a vector is zero.
        """
        if isinstance(w1, KEY_TYPES) and isinstance(w2, KEY_TYPES) and not self.has_custom_vectors:
            row1 = self.get_index(w1, -1)
            row2 = self.get_index(w2, -1)
            if row1 >= 0 and row2 >= 0:
                matrix = self._matrix
                return matrix.precision.type(compute_pair_cosine(matrix.data[row1], matrix.data[row2]))
        return super().similarity(w1, w2)

    def n_similarity(self, ws1: Sequence[Term], ws2: Sequence[Term]) -> np.floating:
        """Compute the cosine of the mean vectors of two lists.

        Parameters
        ----------
        ws1, ws2 : sequence of keys or ndarrays
            The lists. Unknown keys are ignored.

        Returns
        -------
        numpy.floating
            The cosine.
        """
        if not (len(ws1) and len(ws2)):
            raise ZeroDivisionError("At least one of the passed list is empty.")
        sums = WeightedSums(self, self._matrix.columns, normalize_keys=False)
        for terms in ws1, ws2:
            sums.add_sum([(term, 1.0) for term in terms if isinstance(term, np.ndarray) or term in self])
        totals = sums.compute()
        return self._matrix.precision.type(compute_pair_cosine(totals[0], totals[1]))

    def distances(self, word_or_vector: Term, other_words: Iterable[Key] = ()) -> FloatArray:
        """Compute one minus the cosine with each of several keys.

        Parameters
        ----------
        word_or_vector : key or ndarray of shape (vector_size,)
            The query.
        other_words : iterable of keys, optional
            By default, every key.

        Returns
        -------
        ndarray of shape (n_keys,)
            The distances, from 0 to 2.
        """
        matrix = self._matrix
        vector = self[word_or_vector] if isinstance(word_or_vector, KEY_TYPES) else np.asarray(word_or_vector)
        others = matrix.data
        if keys := [] if other_words is None else list(other_words):
            rows = [self.get_index(key, -1) for key in keys]
            has_rows = min(rows) >= 0 and not self.has_custom_vectors
            others = others.take(rows, axis=0) if has_rows else self[keys].astype(matrix.precision)
        return self._compute_distances(select_columns(vector, matrix.columns, len(matrix.columns)), others)

    def _compute_distances(self, vector: Array, others: Array) -> FloatArray:
        query = vector.astype(np.float64).reshape(1, others.shape[1])
        query = (query / (compute_norm(query[0]) or np.nan)).astype(self._matrix.precision)
        others.setflags(write=False)  # like the matrix, which avoids compiling the kernel twice
        scores = compute_cosines(others, query)[0]
        return np.subtract(1, scores, out=scores)

    def _search_closer_rows(self, vector: Array, row: int) -> IntArray | None:
        """Find the rows that are closer to `vector` than `row` is through the index, or `None` if they are many."""
        matrix = self._matrix
        row_count = len(matrix.view)
        sample = self._compute_distances(vector, matrix.data[np.r_[row, : row_count : row_count // _SAMPLE_SIZE]])
        if not np.isfinite(sample[0]) or np.count_nonzero(sample < sample[0]) > _MAX_CLOSER_IN_SAMPLE:
            return None
        if not planner.should_use_index(matrix, matrix.columns, 1):
            return None
        search_filter = SearchFilter(0, row_count, min_score=1 - float(sample[0]) - 1e-5)
        k = 4 * _MAX_CLOSER_IN_SAMPLE * row_count // _SAMPLE_SIZE
        nearest = planner.find_nearest(matrix, matrix.columns, np.array([vector], np.float64), k, search_filter)
        rows = nearest.rows[0, : nearest.sizes[0]]
        scores = nearest.scores[0, : len(rows)]
        return np.sort(rows[scores > scores[rows == row]]) if row in rows else None

    def _find_closer_rows(self, key1: Key, key2: Key) -> IntArray:
        row1 = self.get_index(key1, -1)
        row2 = self.get_index(key2)
        rows = self._search_closer_rows(self[key1], row2) if len(self._matrix.view) >= _MIN_INDEXED_ROWS else None
        if rows is None:
            distances = self.distances(key1)
            rows = np.flatnonzero(distances < distances[row2])
        return rows[rows != row1]

    def closer_than(self, key1: Key, key2: Key) -> list[Any]:
        """List the keys that are closer to `key1` than `key2` is.

        Parameters
        ----------
        key1, key2 : key
            The query, and the key that sets the distance.

        Returns
        -------
        list of keys
            In row order, without `key1`.
        """
        keys = self.index_to_key
        return [keys[row] for row in self._find_closer_rows(key1, key2).tolist()]

    def rank(self, key1: Key, key2: Key) -> int:
        """Return the rank of `key2` among the neighbors of `key1`.

        Parameters
        ----------
        key1, key2 : key
            The query, and the key to rank.

        Returns
        -------
        int
            1 for the nearest neighbor.
        """
        return len(self._find_closer_rows(key1, key2)) + 1

    def get_mean_vector(
        self,
        keys: Sequence[Term] | Array,
        weights: Sequence[float] | Array | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> FloatArray:
        """Compute the weighted mean of keys and vectors, as in gensim.

        Parameters
        ----------
        keys : sequence of keys or ndarrays
            The terms.
        weights : sequence of float, optional
            One for each term; 1 by default.
        pre_normalize : bool, default=True
            Whether each key's vector is normalized first.
        post_normalize : bool, default=False
            Whether the mean is normalized.
        ignore_missing : bool, default=True
            Whether an unknown key is skipped instead of raising `KeyError`.

        Returns
        -------
        ndarray of shape (vector_size,)
            The mean.
        """
        if len(keys) == 0:
            raise ValueError("cannot compute mean with no input")
        if weights is None:
            weights = [1.0] * len(keys)
        if len(keys) != len(weights):
            raise ValueError("keys and weights array must have same number of elements")
        terms = [
            (key, float(weight))
            for key, weight in zip(keys, weights, strict=True)
            if not ignore_missing or isinstance(key, np.ndarray) or key in self
        ]
        sums = WeightedSums(self, self._matrix.columns, normalize_keys=pre_normalize)
        sums.add_sum(terms)
        total = sums.compute()[0]
        if post_normalize:
            return (total / (compute_norm(total) or 1.0)).astype(np.float32)
        dtype = self._matrix.view.dtype
        mean = total / (sum(abs(weight) for _, weight in terms) or 1.0)
        return mean.astype(dtype if dtype.kind == "f" else self._matrix.precision)

    def rank_by_centrality(self, words: Sequence[Key], use_norm: bool = True) -> list[tuple[np.float32, Any]]:
        """Rank words from the nearest to their mean to the farthest.

        Parameters
        ----------
        words : sequence of keys
            Unknown ones are ignored, with a warning.
        use_norm : bool, default=True
            Whether the vectors are normalized.

        Returns
        -------
        list of (float, key)
            Each word after its dot product with the normalized mean.
        """
        known_words = [word for word in words if word in self]
        if len(known_words) != len(words):
            logger.warning("ignoring words that are not in the model: %s", set(words) - set(known_words))
        if not known_words:
            raise ValueError("cannot select a word from an empty list")
        sums = WeightedSums(self, self._matrix.columns, normalize_keys=use_norm)
        for word in known_words:
            sums.add_sum([(word, 1.0)])
        vectors = sums.compute()
        total = vectors.sum(axis=0)
        scores = (vectors @ total / (compute_norm(total) or 1.0)).astype(np.float32)
        return sorted(zip(scores, known_words, strict=True), reverse=True)
