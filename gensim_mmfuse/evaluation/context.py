"""A model under evaluation: look-ups and searches that work for any `KeyedVectors`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.evaluation.scores import Scores
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors.base import HAS_IMAGE
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.utils.types import BoolArray, Float32Array, Float64Array, FloatArray, IntArray, Key
from gensim_mmfuse.utils.vocabulary import Vocabulary

type Benchmark = Callable[[EvaluationContext], Scores]


@dataclasses.dataclass(frozen=True, eq=False)
class EvaluationContext:
    """A model and the options of `evaluate`, with what its benchmarks share."""

    model: KeyedVectors
    _: dataclasses.KW_ONLY
    visual_words: Collection[str] | None = None
    late_fusion: float | None = None
    intervals: bool = True
    oov_fallback: bool = False
    frequency_order: Sequence[Key] | None = None

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The matcher for the model's keys."""
        return Vocabulary(self.model.key_to_index)

    @functools.cached_property
    def has_image(self) -> BoolArray | None:
        """For each row, whether its word has a true visual vector; None if unknown. Index -1 gives False."""
        mask = np.zeros(len(self.model) + 1, bool)
        if self.visual_words is not None:
            mask[self.vocabulary.find_rows(self.visual_words)] = True
        elif HAS_IMAGE in self.model.expandos:
            stored_mask = self.model.expandos[HAS_IMAGE][: len(mask)]
            mask[: len(stored_mask)] = stored_mask
        else:
            return None
        mask[-1] = False
        return mask

    @functools.cached_property
    def search_model(self) -> MultimodalKeyedVectors:
        """The model as `get_vector` gives it, without unfilled preallocated rows. It is copied only if necessary."""
        model = self.model
        is_filled = len(model.key_to_index) == len(model)
        get_vector = type(model).get_vector
        if is_filled and get_vector is MultimodalKeyedVectors.get_vector:
            return model
        if is_filled and get_vector is KeyedVectors.get_vector:
            return MultimodalKeyedVectors.from_arrays(model.index_to_key, model.vectors)
        keys = [key for key in model.index_to_key if key is not None]
        return MultimodalKeyedVectors.from_arrays(keys, np.array(list(map(model.get_vector, keys)), np.float32))

    def get_vectors(self, words: Sequence[Key]) -> tuple[Float64Array, BoolArray]:
        """Return each word's vector, and whether it has one. The vector of an unknown word is zero.

        With `oov_fallback` every word counts as known, also one whose inferred vector is zero.
        """
        rows = self.vocabulary.find_rows(words)
        is_known = rows >= 0
        vectors = np.zeros((len(words), self.model.vector_size))
        for index in np.flatnonzero(is_known).tolist():
            vectors[index] = self.model.get_vector(self.model.index_to_key[rows[index]])
        if self.oov_fallback and not is_known.all():
            vectors[~is_known] = self._inference_model.infer_vectors(map(str, itertools.compress(words, ~is_known)))
            is_known[:] = True
        if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
            raise ValueError(f"the vector of {words[int(is_finite.argmin())]!r} holds NaN or infinity")
        return vectors, is_known

    def get_unit_vectors(self, words: Sequence[Key]) -> tuple[Float32Array, BoolArray]:
        """Return `get_vectors(words)` with each nonzero vector at unit norm."""
        vectors, is_known = self.get_vectors(words)
        return normalize_rows(vectors), is_known

    def find_neighbors(self, queries: FloatArray, topn: int) -> list[list[Key]]:
        """Return the keys that are nearest to each query, over the whole vocabulary."""
        keys = self.search_model.index_to_key
        rows: IntArray = self.search_model.search(queries, topn)[1]
        return [[keys[row] for row in query_rows if row >= 0] for query_rows in rows.tolist()]

    @functools.cached_property
    def _inference_model(self) -> MultimodalKeyedVectors:
        if isinstance(self.model, MultimodalKeyedVectors):
            return self.model
        if hasattr(self.model, "vectors_ngrams"):
            return MultimodalKeyedVectors.from_gensim(self.model)
        return self.search_model
