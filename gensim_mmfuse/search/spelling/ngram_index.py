"""An inverted index of words by their hashed character n-grams, with TF-IDF weights."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from gensim_mmfuse.utils.types import Float32Array, IntArray

_NGRAM_LENGTHS = (3, 4, 5)
_HASH_BITS = 22
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
# An n-gram of more words than this says little and would dominate the cost of a query, so its postings are dropped.
_MAX_POSTINGS = 1200


def _hash_ngrams(words: Sequence[str]) -> tuple[IntArray, IntArray]:
    """Return the bucket and the word index of every n-gram. A zero character marks both ends of each word."""
    text = "\0".join(["", *words, ""])
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    word_indices = np.repeat(np.arange(len(words), dtype=np.int32), np.fromiter(map(len, words), np.int64) + 1)
    hashes = (characters + 1) * _HASH_MULTIPLIER  # nonzero for the boundary, which would otherwise vanish
    buckets = []
    owners = []
    for length in range(2, max(_NGRAM_LENGTHS) + 1):
        previous = hashes[:-1]
        hashes = (previous ^ (previous >> 15) ^ characters[length - 1 :]) * _HASH_MULTIPLIER
        if length in _NGRAM_LENGTHS:
            first_owners = word_indices[: len(hashes)]
            is_within_word = first_owners == word_indices[length - 2 :]
            buckets.append((hashes[is_within_word] >> (32 - _HASH_BITS)).astype(np.int32))
            owners.append(first_owners[is_within_word])
    return np.concatenate(buckets), np.concatenate(owners)


class NgramIndex:
    """Cosines between the TF-IDF vectors of queries and of the indexed words.

    Parameters
    ----------
    words : sequence of str
        The words to index.
    idf : ndarray, optional
        The `idf` of another index, which makes the cosines of both comparable.
    """

    def __init__(self, words: Sequence[str], idf: Float32Array | None = None) -> None:
        buckets, owners = _hash_ngrams(words)
        counts = np.bincount(buckets, minlength=1 << _HASH_BITS)
        self.idf = np.log(np.float32(len(words) + 2) / (counts + 1).astype(np.float32)) if idf is None else idf
        weights = self._compute_unit_weights(buckets, owners)
        is_kept = (counts <= _MAX_POSTINGS)[buckets]
        coordinates = (buckets[is_kept], owners[is_kept])
        self._postings = scipy.sparse.csr_array((weights[is_kept], coordinates), (1 << _HASH_BITS, len(words)))

    def _compute_unit_weights(self, buckets: IntArray, owners: IntArray) -> Float32Array:
        weights = self.idf[buckets]
        return np.divide(weights, np.sqrt(np.bincount(owners, weights**2))[owners], dtype=np.float32)

    def compute_cosines(self, queries: Sequence[str]) -> scipy.sparse.csr_array:
        """Return the cosines as a sparse matrix of shape (query_count, word_count), with unsorted columns."""
        buckets, owners = _hash_ngrams(queries)
        weights = self._compute_unit_weights(buckets, owners)
        return scipy.sparse.csr_array((weights, (owners, buckets)), (len(queries), 1 << _HASH_BITS)) @ self._postings
