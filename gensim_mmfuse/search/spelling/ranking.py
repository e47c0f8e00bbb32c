"""A log-linear model of how much a similarly spelled key says about a word's meaning."""

from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.search.spelling import distances
from gensim_mmfuse.search.spelling.index import MAX_WORD_LENGTH, SpellingIndex
from gensim_mmfuse.utils.types import Array, Float32Array, IntArray
from gensim_mmfuse.utils.vocabulary import normalize_key

# Fitted by scripts/fit_inference_weights.py, on words withheld from GloVe's vocabulary.
FEATURE_WEIGHTS = {
    "cosine": 0.77,
    "relative_cosine": 1.22,
    "prefix_fraction": 0.86,
    "log_prefix_length": 0.84,
    "log_suffix_length": 1.01,
    "relative_edit_distance": -4.87,
    "is_one_edit": 0.06,
    "is_prefix": 0.61,
    "is_suffix": -0.19,
    "is_extension": 0.79,
    "log_length": 0.80,
    "frequency": 0.31,
    "frequency_times_cosine": -0.58,
    "frequency_if_one_edit": 0.28,
    "frequency_if_affix": 0.06,
    "is_compound_part": -0.22,
    "complement_frequency": 0.33,
}

_RANK_OFFSET = 0.003  # as a fraction of the rows; more frequent keys than this are not preferred further
_MIN_COMPOUND_PART_LENGTH = 3
_MAX_SUGGESTION_DISTANCE = 0.4  # edits per character


def compute_features(index: SpellingIndex, words: Sequence[str]) -> tuple[IntArray, dict[str, Array]]:
    """Find each word's candidate keys, and describe every pair of a word and a candidate.

    Parameters
    ----------
    index : SpellingIndex
        Of the model's keys.
    words : sequence of str
        As for `SpellingIndex.find_candidates`.

    Returns
    -------
    rows : ndarray of shape (word_count, max_candidates)
        The candidates, padded with -1.
    features : dict of str to ndarray
        Each array has one value for each candidate, in the order of `rows[rows >= 0]`.
    """
    rows, cosines = index.find_candidates(words)
    is_candidate = rows >= 0
    word_indices = np.nonzero(is_candidate)[0]
    keys = list(map(index.words.__getitem__, rows[is_candidate].tolist()))
    key_codes, key_lengths = distances.encode_strings(keys)
    word_codes, word_lengths = distances.encode_strings(words)
    reversed_word_codes = distances.reverse_strings(word_codes, word_lengths)[:, word_indices]
    word_codes = word_codes[:, word_indices]
    word_lengths = word_lengths[word_indices]

    prefix_lengths = distances.count_common_prefix(word_codes, key_codes)
    suffix_lengths = distances.count_common_prefix(
        reversed_word_codes, distances.reverse_strings(key_codes, key_lengths)
    )
    edit_distances = distances.compute_edit_distances(word_codes, word_lengths, key_codes, key_lengths)
    is_prefix = prefix_lengths == key_lengths
    is_suffix = suffix_lengths == key_lengths
    complement_rows = np.full(len(keys), -1)  # of the rest of the word, if the word is a compound of two keys
    for pair in np.flatnonzero(is_prefix | is_suffix).tolist():
        word = words[word_indices[pair]]
        complement = word.removeprefix(keys[pair]) if is_prefix[pair] else word.removesuffix(keys[pair])
        if len(complement) >= _MIN_COMPOUND_PART_LENGTH:
            complement_rows[pair] = index.word_to_row.get(complement, -1)

    def estimate_log_frequency(key_rows: IntArray) -> Array:
        return -np.log(np.maximum(key_rows, 0) / len(index.words) + _RANK_OFFSET)  # Zipf's law

    cosine = cosines[is_candidate]
    frequency = estimate_log_frequency(rows[is_candidate])
    is_compound = complement_rows >= 0
    return rows, {
        "cosine": cosine,
        "relative_cosine": cosine / cosines.max(axis=1).clip(1e-6)[word_indices],
        "prefix_fraction": prefix_lengths / word_lengths,
        "log_prefix_length": np.log1p(prefix_lengths),
        "log_suffix_length": np.log1p(suffix_lengths),
        "relative_edit_distance": edit_distances / np.maximum(word_lengths, key_lengths),
        "is_one_edit": edit_distances == 1,
        "is_prefix": is_prefix,
        "is_suffix": is_suffix,
        "is_extension": prefix_lengths == word_lengths,
        "log_length": np.log(key_lengths),
        "frequency": frequency,
        "frequency_times_cosine": frequency * cosine,
        "frequency_if_one_edit": frequency * (edit_distances == 1),
        "frequency_if_affix": frequency * (is_prefix | is_suffix),
        "is_compound_part": is_compound,
        "complement_frequency": is_compound * estimate_log_frequency(complement_rows),
    }


def score_candidates(index: SpellingIndex, words: Sequence[str]) -> tuple[IntArray, Float32Array]:
    """Return each word's candidate rows and their logits, both of shape (word_count, max_candidates).

    The logit is minus infinity for padding, and for a key that only a hash collision connects with the word.
    """
    rows, features = compute_features(index, words)
    scores = np.stack([features[name] for name in FEATURE_WEIGHTS], axis=1) @ list(FEATURE_WEIGHTS.values())
    logits = np.full(rows.shape, -np.inf, np.float32)
    logits[rows >= 0] = np.where(features["relative_edit_distance"] < 1, scores, -np.inf)
    return rows, logits


def find_closest_rows(index: SpellingIndex, word: str) -> list[int]:
    """Return the rows of the keys that differ from `word` in few characters, by distance and then by row."""
    rows, features = compute_features(index, [normalize_key(word)[:MAX_WORD_LENGTH]])
    pairs = zip(features["relative_edit_distance"].tolist(), rows[rows >= 0].tolist(), strict=True)
    return [row for distance, row in sorted(pairs) if distance <= _MAX_SUGGESTION_DISTANCE]
