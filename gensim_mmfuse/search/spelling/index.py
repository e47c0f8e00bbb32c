"""Retrieval of the keys that resemble a word: by n-grams, as its substrings, and at edit distance 1."""

import itertools
import string
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from gensim_mmfuse.search.spelling.ngram_index import NgramIndex
from gensim_mmfuse.utils.types import Float32Array, IntArray
from gensim_mmfuse.utils.vocabulary import normalize_key

MAX_WORD_LENGTH = 40
_NGRAM_CANDIDATES = 24
_SUBSTRING_CANDIDATES = 10
_EDIT_CANDIDATES = 6
_MAX_CANDIDATES = _NGRAM_CANDIDATES + _SUBSTRING_CANDIDATES + _EDIT_CANDIDATES
_MAX_NGRAM_INDEXED_KEYS = 1_000_000  # bounds the memory; later keys are still found as substrings and edits
_MAX_APPENDED_KEYS = 4096
_MAX_SUBSTITUTED_LENGTH = 7  # a longer word shares enough n-grams with its misspelling
_FIRST_CJK_CHARACTER = "\u2e80"


def _list_substrings(word: str) -> list[str]:
    """Return the proper substrings of `word` that can be morphemes, longest first."""
    min_length = 1 if max(word) >= _FIRST_CJK_CHARACTER else 3
    lengths = range(len(word) - 1, min_length - 1, -1)
    return [word[start : start + length] for length in lengths for start in range(len(word) - length + 1)]


def _list_edits(word: str) -> list[str]:
    """Return `word` and strings at edit distance 1 from it."""
    splits = [(word[:index], word[index:]) for index in range(len(word))]
    edits = [word, *(head + tail[1:] for head, tail in splits)]
    edits += [head + tail[1] + tail[0] + tail[2:] for head, tail in splits[:-1]]
    if len(word) <= _MAX_SUBSTITUTED_LENGTH:
        gaps = splits[1:] + [(head, tail[1:]) for head, tail in splits[1:]]
        edits += [head + letter + tail for head, tail in gaps for letter in string.ascii_lowercase]
    return edits


def _normalize_keys(keys: Sequence[object]) -> list[str]:
    """Return each key's normalized form, or an empty string for a key that is not indexed."""
    words = [normalize_key(key) if isinstance(key, str) else "" for key in keys]
    # Reusing a key that is already normalized saves a second string for most of the vocabulary.
    return [(str(key) if word == key else word)[:MAX_WORD_LENGTH] for key, word in zip(keys, words, strict=True)]


class SpellingIndex:
    """An index of a model's keys by spelling.

    Parameters
    ----------
    keys : list
        The key of each row. Those that are not strings are never found.

    Attributes
    ----------
    words : list of str
        The normalized key of each row.
    word_to_row : dict
        The first row of each normalized key.
    """

    def __init__(self, keys: list[object]) -> None:
        self._keys = keys.copy()
        self.words = _normalize_keys(keys)
        self.word_to_row = dict(zip(reversed(self.words), range(len(keys) - 1, -1, -1), strict=True))
        self.word_to_row.pop("", None)
        self._initial_count = len(keys)
        self._ngram_indexes = [NgramIndex(self.words[:_MAX_NGRAM_INDEXED_KEYS])]

    def try_extend(self, keys: list[object]) -> bool:
        """Follow the model's current `keys` if a few were appended and none changed, and return whether that holds."""
        count = len(self._keys)
        if len(keys) - self._initial_count > min(_MAX_APPENDED_KEYS, count // 16) or keys[:count] != self._keys:
            return False
        if len(keys) > count:
            self.words[count:] = _normalize_keys(keys[count:])
            for row, word in enumerate(self.words[count:], count):
                if word:
                    self.word_to_row.setdefault(word, row)
            if self._initial_count <= _MAX_NGRAM_INDEXED_KEYS:
                self._ngram_indexes[1:] = [NgramIndex(self.words[self._initial_count :], self._ngram_indexes[0].idf)]
            self._keys = keys.copy()
        return True

    def find_candidates(self, words: Sequence[str]) -> tuple[IntArray, Float32Array]:
        """Find the keys that may be related to each word.

        Parameters
        ----------
        words : sequence of str
            Normalized, with 1 to `MAX_WORD_LENGTH` characters.

        Returns
        -------
        rows : ndarray of shape (word_count, max_candidates)
            Padded with -1.
        cosines : ndarray of shape (word_count, max_candidates)
            Between the n-gram TF-IDF vectors of the word and of each candidate.
        """
        parts = [index.compute_cosines(words) for index in self._ngram_indexes]
        matrix = parts[0] if len(parts) == 1 else scipy.sparse.hstack(parts, format="csr")
        rows = np.full((len(words), _MAX_CANDIDATES), -1)
        cosines = np.zeros(rows.shape, np.float32)
        dense_cosines = np.zeros(len(self.words), np.float32)
        for index, span in enumerate(itertools.starmap(slice, itertools.pairwise(matrix.indptr.tolist()))):
            columns = nearest = matrix.indices[span]
            if len(columns) > _NGRAM_CANDIDATES:
                nearest = columns[np.argpartition(matrix.data[span], -_NGRAM_CANDIDATES)[-_NGRAM_CANDIDATES:]]
            substrings = self._find_rows(_list_substrings(words[index]))[:_SUBSTRING_CANDIDATES]
            edits = sorted(set(self._find_rows(_list_edits(words[index]))))[:_EDIT_CANDIDATES]
            candidates = list({*nearest.tolist(), *substrings, *edits})
            rows[index, : len(candidates)] = candidates
            dense_cosines[columns] = matrix.data[span]
            cosines[index, : len(candidates)] = dense_cosines[candidates]
            dense_cosines[columns] = 0
        return rows, cosines

    def _find_rows(self, words: list[str]) -> list[int]:
        return [row for row in map(self.word_to_row.get, words) if row is not None]
