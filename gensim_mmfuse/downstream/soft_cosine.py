"""gensim's term similarity matrix, from one batch of queries."""

from collections.abc import Iterable, Iterator
from typing import TypedDict, Unpack

import numpy.typing as npt
from gensim.corpora import Dictionary
from gensim.models import TfidfModel
from gensim.similarities import SparseTermSimilarityMatrix, TermSimilarityIndex

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.loader import Source, load_vectors


class _MatrixOptions(TypedDict, total=False):
    tfidf: TfidfModel | None
    symmetric: bool
    dominant: bool
    dtype: npt.DTypeLike


class _BatchIndex(TermSimilarityIndex):
    """The equivalent of `WordEmbeddingSimilarityIndex` for terms that are known in advance."""

    def __init__(
        self, model: MultimodalKeyedVectors, terms: Iterable[str], topn: int, threshold: float, exponent: float
    ) -> None:
        self._model = model
        self._threshold = threshold
        self._exponent = exponent
        known_terms = [term for term in terms if term in model]
        self._term_to_query = {term: index for index, term in enumerate(known_terms)}
        if known_terms:
            self._scores, self._rows = model.search(model.lookup_vectors(known_terms), topn + 1)

    def most_similar(self, term: str, topn: int = 10) -> Iterator[tuple[str, float]]:
        if (query := self._term_to_query.get(term)) is None:
            return iter(())
        scores = self._scores[query]
        rows = self._rows[query]
        is_kept = (rows != self._model.get_index(term, -1)) & (scores > self._threshold)
        keys = map(self._model.index_to_key.__getitem__, rows[is_kept][:topn].tolist())
        return zip(keys, (scores[is_kept][:topn].astype(float) ** self._exponent).tolist(), strict=True)


def term_similarity_matrix(
    vectors: Source,
    dictionary: Dictionary,
    *,
    threshold: float = 0.0,
    exponent: float = 2.0,
    nonzero_limit: int | None = 100,
    **options: Unpack[_MatrixOptions],
) -> SparseTermSimilarityMatrix:
    """Build `SparseTermSimilarityMatrix(WordEmbeddingSimilarityIndex(vectors), dictionary)` with one search.

    Parameters
    ----------
    vectors : model or source
        Anything that `load_vectors` takes.
    dictionary : Dictionary
        The terms.
    threshold, exponent : float
        As for `WordEmbeddingSimilarityIndex`.
    nonzero_limit : int or None, default=100
        The maximum number of similar terms for each term.
    **options
        `tfidf`, `symmetric`, `dominant` and `dtype`, as for `SparseTermSimilarityMatrix`.

    Returns
    -------
    SparseTermSimilarityMatrix
    """
    topn = len(dictionary) if nonzero_limit is None else nonzero_limit
    index = _BatchIndex(load_vectors(vectors), dictionary.token2id, topn, threshold, exponent)
    return SparseTermSimilarityMatrix(index, dictionary, nonzero_limit=nonzero_limit, **options)
