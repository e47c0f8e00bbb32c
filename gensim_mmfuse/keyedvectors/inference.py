"""Vectors for unknown words and phrases, as weighted means of the vectors of similarly spelled keys."""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex
import scipy.sparse

from gensim_mmfuse.search.spelling.index import MAX_WORD_LENGTH, SpellingIndex
from gensim_mmfuse.search.spelling.ranking import score_candidates
from gensim_mmfuse.utils.types import Array, Float32Array, IntArray
from gensim_mmfuse.utils.vocabulary import Vocabulary, normalize_key

_STRINGS_PER_BATCH = 128
_MEAN_SAMPLE_SIZE = 256
_TEMPERATURE = 2.2  # of the candidates' softmax; above 1 it trades closeness to one key for relatedness
# A word of a phrase has half its weight at this fraction of the rows, so that function words count little.
_HALF_WEIGHT_RANK = 0.001
_FULL_WEIGHT_LENGTH = 3  # a shorter fragment of a word, such as the "mp" of "mp5", counts in proportion

_SEPARATOR_PATTERN = regex.compile(r"[\s_]+")
_CONNECTOR_PATTERN = regex.compile(r"[\s_\-]+")
# Runs of letters and of digits, divided where camel case begins a word.
_FRAGMENT_PATTERN = regex.compile(
    r"""
    \p{Lu}{1,20}(?=\p{Lu}\p{Ll}{2})                        # "HTML" in "HTMLParser"
    | \p{Lu}[\p{Lu}\p{M}]*[[\p{L}\p{M}]--\p{Lu}]*          # "Parser"
    | [\p{L}--\p{Lu}][[\p{L}\p{M}]--\p{Lu}]*               # lower case, or a script without case
    | \p{N}+
    """,
    regex.VERBOSE | regex.VERSION1,
)
_ELONGATION_PATTERN = regex.compile(r"(\p{L})\1{2,}")
_DIACRITIC_PATTERN = regex.compile(r"(?<=\p{Latin})\p{M}+")


class _Term(NamedTuple):
    """A part of a string: a key with its row, or a normalized unknown word with the row -1."""

    row: int
    word: str
    weight: float


def _compute_norms(vectors: Float32Array) -> Float32Array:
    """Return the norm of each row, or zero for a row that is not finite."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.where(np.isfinite(norms), norms, 0)


def _normalize(vectors: Array) -> Float32Array:
    vectors = vectors.astype(np.float32, copy=False)
    norms = _compute_norms(vectors)[:, None]
    return np.divide(vectors, norms, out=np.zeros_like(vectors), where=norms > 0)


class VectorEstimator:
    """Estimates the vectors of strings that are not keys.

    Parameters
    ----------
    vocabulary : Vocabulary
        Of the model's keys.
    get_spelling_index : callable
        Returns the index of the same keys. It is called only if a word matches no key.
    get_rows : callable
        Returns the float vectors of an array of rows.
    row_count : int
        The number of rows, at least 1.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        get_spelling_index: Callable[[], SpellingIndex],
        get_rows: Callable[[IntArray], Array],
        row_count: int,
    ) -> None:
        self._vocabulary = vocabulary
        self._get_spelling_index = get_spelling_index
        self._get_rows = get_rows
        self._row_count = row_count

    def estimate_vectors(self, strings: Sequence[str]) -> Float32Array:
        """Return a vector for each string, which is zero if no key resembles any part of it."""
        return np.vstack(list(map(self._estimate_batch, itertools.batched(strings, _STRINGS_PER_BATCH))))

    def _estimate_batch(self, strings: Sequence[str]) -> Float32Array:
        term_lists = list(map(self._split_terms, strings))
        terms = list(itertools.chain.from_iterable(term_lists))
        vectors = self._get_rows(np.array([max(term.row, 0) for term in terms], np.int64)).astype(np.float32)
        unknown = [index for index, term in enumerate(terms) if term.row < 0]
        for indices in itertools.batched(unknown, _STRINGS_PER_BATCH):
            vectors[list(indices)] = self._estimate_words([terms[index].word for index in indices])
        counts = np.array(list(map(len, term_lists)))
        means = self._average(vectors, np.array([term.weight for term in terms], np.float32), counts)
        means[counts == 1] = vectors[np.cumsum(counts)[counts == 1] - 1]  # free of rounding
        return means

    def _find_variant(self, text: str) -> int:
        """Return the row of `text` in any letter case, without diacritics or without elongation, or -1."""
        find_row = self._vocabulary.find_row
        if (row := find_row(text)) < 0 and not text.isascii():
            row = find_row(_DIACRITIC_PATTERN.sub("", unicodedata.normalize("NFD", text)))
        if row < 0 and _ELONGATION_PATTERN.search(text):
            rows = [find_row(_ELONGATION_PATTERN.sub(letters, text)) for letters in (r"\1", r"\1\1")]
            row = min((row for row in rows if row >= 0), default=-1)
        return row

    def _split_terms(self, text: str) -> list[_Term]:
        """Return the keys and unknown words whose weighted mean represents `text`."""
        text = text.strip()
        if (row := self._find_variant(text)) >= 0:
            return [_Term(row, text, 1.0)]
        parts = _CONNECTOR_PATTERN.split(text)
        spellings = [connector.join(parts) for connector in ("_", "-", "")] if len(parts) > 1 else []
        terms = [_Term(row, text, 1.0) for row in map(self._vocabulary.find_row, spellings) if row >= 0]
        for word in filter(None, _SEPARATOR_PATTERN.split(text)):
            term = self._match_term(word)
            fragments = _FRAGMENT_PATTERN.findall(word) if term.row < 0 else []
            if len(fragments) > 1:
                terms += [self._match_term(part, min(len(part) / _FULL_WEIGHT_LENGTH, 1)) for part in fragments]
            elif fragments and fragments[0] != word:  # only punctuation surrounds it
                term = self._match_term(fragments[0])
            terms.append(term)
        return terms

    def _match_term(self, word: str, weight: float = 1.0) -> _Term:
        if (row := self._find_variant(word)) < 0:
            return _Term(-1, normalize_key(word)[:MAX_WORD_LENGTH], weight)
        return _Term(row, word, weight * (row + 1) / (row + 1 + _HALF_WEIGHT_RANK * self._row_count))

    def _estimate_words(self, words: Sequence[str]) -> Float32Array:
        """Return the mean of each word's candidate keys, weighted by the softmax of their logits."""
        rows, logits = score_candidates(self._get_spelling_index(), words)
        is_candidate = np.isfinite(logits)
        weights = np.exp((logits - logits.max(axis=1, keepdims=True).clip(-1e30)) / _TEMPERATURE)
        return self._average(self._get_rows(rows[is_candidate]), weights[is_candidate], is_candidate.sum(axis=1))

    def _average(self, vectors: Array, weights: Float32Array, counts: IntArray) -> Float32Array:
        """Return the weighted mean direction and norm of each group of `counts` consecutive `vectors`.

        Averaging shortens what distinguishes words but not what all words share, which would make every estimate
        similar to every other. The component along the model's mean is therefore kept at its average size.
        """
        vectors = vectors.astype(np.float32, copy=False)
        norms = _compute_norms(vectors)
        groups = scipy.sparse.csr_array(
            (weights * (norms > 0), np.arange(len(vectors)), np.cumsum([0, *counts])), (len(counts), len(vectors))
        )
        groups.eliminate_zeros()
        totals = groups.sum(axis=1).clip(1e-30)
        mean_norms = groups @ norms / totals
        groups.data /= norms[groups.indices]
        means = groups @ vectors / totals[:, None]
        shared = means @ self._mean_direction
        residuals = means - np.outer(shared, self._mean_direction)
        directions = _normalize(residuals) * np.sqrt(1 - (shared**2).clip(max=1))[:, None]
        return (directions + np.outer(shared, self._mean_direction)) * mean_norms[:, None]

    @functools.cached_property
    def _mean_direction(self) -> Float32Array:
        rows = np.linspace(0, self._row_count, _MEAN_SAMPLE_SIZE, endpoint=False, dtype=np.int64)
        return _normalize(_normalize(self._get_rows(rows)).sum(axis=0, keepdims=True))[0]
