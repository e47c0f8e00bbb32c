"""Nearest-neighbor queries."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from gensim_mmfuse.keyedvectors.base import KeyedVectorsBase, Modality
from gensim_mmfuse.keyedvectors.queries import Terms, WeightedSums, select_columns, to_term_list
from gensim_mmfuse.search import cosmul, planner
from gensim_mmfuse.search.graph import build_graph
from gensim_mmfuse.search.index import build_row_mask
from gensim_mmfuse.utils.types import Array, Float64Array, FloatArray, IntArray, Key
from mmfuse_kernels.linalg.cosine import compute_norm
from mmfuse_kernels.search.candidates import ALL_ROWS, SearchFilter

type Ranking = list[tuple[Any, float]]

_RESULTS_PER_BATCH = 1 << 24  # bounds a batch's working memory


class _Indexer(Protocol):
    def most_similar(self, vector: FloatArray, topn: int, /) -> Ranking: ...


def _normalize_vector(vector: Float64Array) -> Float64Array:
    return vector / (compute_norm(vector) or 1.0)


class NeighborsMixin(KeyedVectorsBase):
    """The methods that search the whole vocabulary."""

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        indexer: _Indexer | None = None,
        *,
        among: Iterable[Key] | None = None,
        min_score: float | None = None,
        modality: Modality | None = None,
    ) -> Any:
        """Find the keys nearest to a query by cosine, as in gensim. Equal scores are in row order.

        Parameters
        ----------
        positive, negative : key, ndarray, or list of these or of (key or ndarray, weight)
            The terms that are added to and subtracted from the query. Keys are normalized and left out of the result.
        topn : int or None, default=10
            The number of results. `None` gives every row's score or, with `among` or `min_score`, every match.
        clip_start, clip_end : int, optional
            The range of rows to search.
        restrict_vocab : int, optional
            Search only this many leading rows. It overrides `clip_start` and `clip_end`.
        indexer : object, optional
            An approximate index, such as gensim's `AnnoyIndexer`, that answers instead.
        among : iterable of keys, optional
            Search only these keys. Unknown ones are ignored.
        min_score : float, optional
            The least cosine of a result.
        modality : str, optional
            Compare only the columns of this modality, such as "text" or "vision".

        Returns
        -------
        list of (key, float), or ndarray of shape (n_rows,)
            The results, best first, or every row's score.
        """
        if topn is not None and topn < 1:
            return []
        columns = self.get_modality_columns(modality)
        search_filter = self._build_filter(clip_start, clip_end, restrict_vocab, among, min_score)
        is_single_key = isinstance(positive, str) and negative is None and indexer is None
        if is_single_key and topn and (ranking := self._search_key(positive, columns, topn, search_filter)) is not None:
            return ranking
        sums = WeightedSums(self, columns)
        sums.add_query(positive, negative)
        if indexer is not None and isinstance(topn, int):
            if among is not None or min_score is not None or modality is not None:
                raise ValueError("indexer cannot be combined with among, min_score or modality")
            return indexer.most_similar(_normalize_vector(sums.compute()[0]).astype(np.float32), topn)
        return self._run_queries(sums, columns, topn, search_filter)[0]

    def most_similar_batch(
        self,
        queries: Iterable[Terms | Mapping[str, Terms]],
        topn: int | None = 10,
        *,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        among: Iterable[Key] | None = None,
        min_score: float | None = None,
        modality: Modality | None = None,
        device: str = "cpu",
    ) -> list[Any]:
        """Return what `most_similar` returns for each query, in one pass over the model.

        Parameters
        ----------
        queries : iterable
            Each is a value of `positive`, or a dict with "positive" and "negative".
        topn, clip_start, clip_end, restrict_vocab, among, min_score, modality
            As in `most_similar`.
        device : str, default="cpu"
            "cuda" or "cuda:N" finds candidates on that GPU, and "auto" does if that is faster.

        Returns
        -------
        list
            One result of `most_similar` for each query.
        """
        if isinstance(queries, str):
            raise TypeError(f"most_similar_batch takes a list of queries; for one, pass [{queries!r}]")
        if topn is not None and topn < 1:
            return [[] for _ in queries]
        columns = self.get_modality_columns(modality)
        sums = WeightedSums(self, columns)
        for query in queries:
            if not isinstance(query, Mapping):
                sums.add_query(query, None)
            elif unknown_names := query.keys() - {"positive", "negative"}:
                raise ValueError(f"a query may hold 'positive' and 'negative', not {unknown_names.pop()!r}")
            else:
                sums.add_query(query.get("positive"), query.get("negative"))
        search_filter = self._build_filter(clip_start, clip_end, restrict_vocab, among, min_score)
        return self._run_queries(sums, columns, topn, search_filter, device)

    def search(
        self,
        queries: Array,
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
        among: Iterable[Key] | None = None,
        min_score: float | None = None,
        modality: Modality | None = None,
        device: str = "cpu",
    ) -> tuple[FloatArray, IntArray]:
        """Find the rows nearest to each of several vectors. No row is left out.

        Parameters
        ----------
        queries : ndarray of shape (n_queries, vector_size) or (vector_size,)
            The query vectors. With `modality`, they may have only that modality's columns.
        topn : int, default=10
            The number of results for each query, or the number of searched rows if that is less.
        restrict_vocab, among, min_score, modality
            As in `most_similar`.
        device : str, default="cpu"
            "cuda" or "cuda:N" finds candidates on that GPU, and "auto" does if that is faster.

        Returns
        -------
        scores : ndarray of shape (n_queries, topn)
            The cosines, best first. NaN where `among` or `min_score` leaves fewer results.
        rows : ndarray of shape (n_queries, topn)
            The row indices, and -1 where there is no result.
        """
        matrix = self._matrix
        columns = self.get_modality_columns(modality)
        vectors = select_columns(np.atleast_2d(queries), columns, len(matrix.columns))
        if vectors.ndim != 2:
            raise ValueError(f"queries must be a 2-D array, got shape {vectors.shape}")
        search_filter = self._build_filter(0, None, restrict_vocab, among, min_score)
        vectors = np.require(vectors, np.float64, ["C", "W"])
        nearest = planner.find_nearest(matrix, columns, vectors, operator.index(topn), search_filter, device)
        is_empty = np.arange(nearest.rows.shape[1]) >= nearest.sizes[:, None]
        nearest.scores[is_empty] = np.nan
        nearest.rows[is_empty] = -1
        return nearest.scores.astype(matrix.precision, copy=False), nearest.rows

    def build_knn_graph(
        self,
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        modality: Modality | None = None,
        device: str = "cpu",
    ) -> scipy.sparse.csr_matrix:
        """Find the nearest neighbors of every key, scoring each pair of keys once.

        Parameters
        ----------
        topn : int, default=10
            The number of neighbors of each key, which is not its own neighbor.
        restrict_vocab : int, optional
            Build the graph of only this many leading rows.
        min_score, modality
            As in `most_similar`.
        device : str, default="cpu"
            "cuda" or "cuda:N" finds candidates on that GPU, and "auto" does if that is faster.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_rows, n_rows)
            Row `i` holds the cosines of key `i` with its neighbors, best first. A zero or NaN vector has no edges.
        """
        _, row_count, _, min_score = self._build_filter(0, None, restrict_vocab, None, min_score)
        columns = self.get_modality_columns(modality)
        return build_graph(self._matrix, columns, operator.index(topn), row_count, min_score, device)

    def build_index(self, *, modality: Modality | None = None) -> None:
        """Build the search index and compile its kernels now, instead of when queries have made that pay.

        Parameters
        ----------
        modality : str, optional
            Index only the columns of this modality, for queries that name it.
        """
        planner.prepare_index(self._matrix, self.get_modality_columns(modality))

    def most_similar_cosmul(
        self, positive: Terms = None, negative: Terms = None, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """Find the best keys by Levy and Goldberg's multiplicative objective, as in gensim.

        Parameters
        ----------
        positive, negative : key, ndarray, or list of these
            The terms of the numerator and of the denominator.
        topn : int or None, default=10
            The number of results. `None` gives every row's score.
        restrict_vocab : int, optional
            Search only this many leading rows.

        Returns
        -------
        list of (key, float), or ndarray of shape (n_rows,)
            The results, best first, or every row's score.
        """
        if topn is not None and topn < 1:
            return []
        matrix = self._matrix
        positive_terms = to_term_list(positive)
        sums = WeightedSums(self, matrix.columns)
        for term in positive_terms + to_term_list(negative):
            sums.add_sum([(np.asarray(term) if isinstance(term, list | tuple) else term, 1.0)])
        if not positive_terms:
            raise ValueError("cannot compute similarity with no input")
        row_count = len(matrix.view[: restrict_vocab or None])
        if topn is None:
            return cosmul.score_all_rows(matrix, sums.compute(), len(positive_terms), row_count)
        excluded_rows = [row for rows in sums.key_rows for row in rows]
        k = int(topn) + len(excluded_rows)
        rows, scores = cosmul.find_best_rows(matrix, sums.compute(), len(positive_terms), k, row_count)
        return self._build_ranking(rows.tolist(), scores.tolist(), excluded_rows)[:topn]

    def _build_filter(
        self, start: int, stop: int | None, row_limit: int | None, among: Iterable[Key] | None, min_score: float | None
    ) -> SearchFilter:
        row_count = len(self._matrix.view)
        start, stop, _ = (slice(row_limit) if row_limit else slice(start, stop or None)).indices(row_count)
        allowed: IntArray = ALL_ROWS
        if among is not None:
            keys = [among] if isinstance(among, str) else list(among)
            rows: IntArray = np.fromiter(map(self.key_to_index.get, keys, itertools.repeat(-1)), np.int64, len(keys))
            for position in np.flatnonzero(rows < 0).tolist():
                rows[position] = self.get_index(keys[position], -1)
            allowed = build_row_mask(rows[rows >= 0], row_count)
        return SearchFilter(start, max(start, stop), allowed, -math.inf if min_score is None else float(min_score))

    def _search_key(self, key: object, columns: range, topn: int, search_filter: SearchFilter) -> Ranking | None:
        """Answer the most frequent query without summing terms. Return `None` if the general path must answer it."""
        row = self.key_to_index.get(key)
        if row is None or self.has_custom_vectors:
            return None
        vector = self._matrix.view[row, None, columns.start : columns.stop].astype(np.float64)
        nearest = planner.find_nearest(self._matrix, columns, vector, operator.index(topn) + 1, search_filter)
        size = nearest.sizes[0]
        scores = nearest.scores[0, :size].tolist()
        if scores and scores[0] == 0:  # a zero row scores NaN as a key, but 0 as a vector
            return None
        return self._build_ranking(nearest.rows[0, :size].tolist(), scores, [row])[:topn]

    def _run_queries(
        self, sums: WeightedSums, columns: range, topn: int | None, search_filter: SearchFilter, device: str = "cpu"
    ) -> list[Ranking] | list[FloatArray]:
        matrix = self._matrix
        vectors = sums.compute(use_kernel=planner.is_index_ready(matrix, columns))
        if topn is None and search_filter.allowed is ALL_ROWS and search_filter.min_score == -math.inf:
            units = np.empty(vectors.shape, matrix.precision)
            for query in range(len(units)):
                units[query] = _normalize_vector(vectors[query])
            return list(matrix.cosines(units, slice(search_filter.start, search_filter.stop), columns))
        topn = len(matrix.view) if topn is None else operator.index(topn)
        k = topn + max(map(len, sums.key_rows), default=0)
        batch_size = _RESULTS_PER_BATCH // max(min(k, len(matrix.view)), 1) + 1
        rankings: list[Ranking] = []
        for start in range(0, len(vectors), batch_size):
            nearest = planner.find_nearest(
                matrix, columns, vectors[start : start + batch_size], k, search_filter, device
            )
            for query, size in enumerate(nearest.sizes.tolist()):
                rows = nearest.rows[query, :size].tolist()
                scores = nearest.scores[query, :size].tolist()
                rankings.append(self._build_ranking(rows, scores, sums.key_rows[start + query])[:topn])
        return rankings

    def _build_ranking(self, rows: list[int], scores: list[float], excluded_rows: list[int]) -> Ranking:
        for row in excluded_rows:
            if row in rows:
                position = rows.index(row)
                del rows[position], scores[position]
        # One loop in C lets the keys' cache misses overlap. The extra row makes the result a tuple for one key too.
        keys = operator.itemgetter(*rows, 0)(self.index_to_key) if rows else ()
        ranking = list(zip(keys, scores, strict=False))
        # An unfilled preallocated row has the key None. It is zero, so it scores NaN and ranks last.
        return [entry for entry in ranking if entry[0] is not None] if scores and math.isnan(scores[-1]) else ranking
