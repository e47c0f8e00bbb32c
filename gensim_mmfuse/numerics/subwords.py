"""fastText's word vectors from its table of hashed character n-grams."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from gensim.models.fasttext import ft_ngram_hashes

from gensim_mmfuse.numerics.quantization import decode_vectors
from gensim_mmfuse.utils.types import Array, Float32Array
from mmfuse_kernels.runtime.thread_pool import parallel_for

_WORDS_PER_BLOCK = 2048


class NgramTable(NamedTuple):
    """A vector for each hash bucket of the character n-grams of `min_n` to `max_n` characters."""

    vectors: Array
    min_n: int
    max_n: int
    scales: Float32Array | None = None  # of the rows of an int8 table

    def find_buckets(self, word: str) -> list[int]:
        """Return the row of each n-gram of `word`."""
        return ft_ngram_hashes(word, self.min_n, self.max_n, len(self.vectors))

    def compute_means(self, words: Sequence[str]) -> Float32Array:
        """Return the mean n-gram vector of each word, summed in gensim's order. A word without n-grams gives zeros."""
        means = np.zeros((len(words), self.vectors.shape[1]), np.float32)
        for mean, word in zip(means, words, strict=True):
            if buckets := self.find_buckets(word):
                scales = None if self.scales is None else self.scales[buckets]
                decode_vectors(self.vectors.take(buckets, axis=0), scales).sum(axis=0, dtype=np.float32, out=mean)
                mean /= len(buckets)
        return means

    def average_into(self, word_vectors: Array, words: Sequence[str]) -> None:
        """Replace each row of `word_vectors` by the mean of that row and the float n-gram vectors of its word."""

        def average_block(start: int, stop: int) -> None:
            bucket_lists = list(map(self.find_buckets, words[start:stop]))
            offsets = np.cumsum([0, *map(len, bucket_lists)])
            buckets = np.fromiter(itertools.chain.from_iterable(bucket_lists), np.int64, offsets[-1])
            ones = np.ones(len(buckets), self.vectors.dtype)
            selection = scipy.sparse.csr_array((ones, buckets, offsets), (stop - start, len(self.vectors)))
            word_vectors[start:stop] += selection @ self.vectors  # releases the GIL while another block is hashed
            word_vectors[start:stop] /= (np.diff(offsets) + 1).astype(word_vectors.dtype)[:, None]

        parallel_for(average_block, len(words), _WORDS_PER_BLOCK)
