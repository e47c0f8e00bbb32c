"""Word frequencies from wordfreq, so that no result depends on the row order of a vector file."""

from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.utils.types import Array

_WORDS_PER_LANGUAGE = 2000
_MIN_ENGLISH_COVERAGE = 0.8


def _detect_language(keys: set[str]) -> str:
    """Return the wordfreq language whose most frequent words `keys` covers best."""
    import wordfreq

    def compute_coverage(language: str) -> float:
        words = wordfreq.top_n_list(language, _WORDS_PER_LANGUAGE, "small")
        return len(keys.intersection(words)) / _WORDS_PER_LANGUAGE

    if compute_coverage("en") >= _MIN_ENGLISH_COVERAGE:
        return "en"
    return max(["en", *sorted(wordfreq.available_languages("small"))], key=compute_coverage)


def get_frequencies(keys: Sequence[object]) -> Array:
    """Look up each key's relative frequency in the vocabulary's main language.

    Parameters
    ----------
    keys : sequence of str
        The vocabulary. Letter case is ignored.

    Returns
    -------
    ndarray of shape (len(keys),)
        Occurrences per token; 0 for a key that wordfreq does not list.
    """
    import wordfreq

    words = [str(key).casefold() for key in keys]
    frequencies = wordfreq.get_frequency_dict(_detect_language(set(words)))
    return np.array([frequencies.get(word, 0.0) for word in words])
