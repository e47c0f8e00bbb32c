"""What gensim's `FastText` calls on its word vectors."""

import functools

import numpy as np
from gensim.models.fasttext import prep_vectors

from gensim_mmfuse.keyedvectors.base import KeyedVectorsBase
from gensim_mmfuse.utils.types import Array, FloatArray, Key


class FastTextMixin(KeyedVectorsBase):
    """Lets a copy of a `FastTextKeyedVectors` object replace it, also as the `wv` of a model in training."""

    bucket: int
    vectors_vocab: Array

    def get_sentence_vector(self, sentence: list[Key]) -> FloatArray:
        """Return the mean of the unit vectors of the words in `sentence`."""
        return self.get_mean_vector(sentence)

    @functools.cached_property
    def buckets_word(self) -> list[Array]:
        """The n-gram buckets of each key, which training reads."""
        table = self._get_ngram_table()
        return [np.array(table.find_buckets(key) if self.has_ngrams else [], np.uint32) for key in self.index_to_key]

    def adjust_vectors(self) -> None:
        """Recompute the word vectors from the trained `vectors_vocab` and `vectors_ngrams`."""
        vectors = self.vectors_vocab
        if self.has_ngrams:
            vectors = vectors.copy()
            self._get_ngram_table().average_into(vectors, self.index_to_key)
        self.vectors = vectors

    def resize_vectors(self, seed: int = 0) -> None:
        """Add random rows for keys that were appended to `index_to_key`."""
        if not hasattr(self, "vectors_vocab"):
            super().resize_vectors(seed)
            return
        self.vectors_vocab = prep_vectors((len(self), self.vector_size), self.vectors_vocab, seed)
        self.vectors_ngrams = prep_vectors((self.bucket, self.vector_size), self.vectors_ngrams, seed + 1)
        self.allocate_vecattrs()
        self.__dict__.pop("buckets_word", None)
        self.adjust_vectors()
