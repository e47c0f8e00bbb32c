"""Visual-context skip-gram (Zablocki et al., 2018): an object's word predicts the object's visual surroundings."""

import math

import numpy as np

from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.skipgram.objectives.base import Block, sample_targets
from gensim_mmfuse.skipgram.objectives.context_layers import GEOMETRIES, MERGES, ContextEncoder, IdentityMerge
from gensim_mmfuse.skipgram.objectives.context_pairs import ContextPairs
from gensim_mmfuse.utils.types import Float32Array, IntArray
from mmfuse_kernels.skipgram.sgd import train_pairs

_CONTEXTS_PER_OBJECT = 10  # per epoch; as many as a word has with window=5
_BATCH_SIZE = 256


class VisualContextObjective:
    """The paper's L_image. The negatives of a pair are the contexts of other pairs in its batch.

    Parameters
    ----------
    pairs : ContextPairs
    encoder : ObjectEmbedding or ImageFeatureProjection
    config : SkipGramConfig
    weight : float
        Relative to the text objective.
    """

    def __init__(self, pairs: ContextPairs, encoder: ContextEncoder, config: SkipGramConfig, weight: float) -> None:
        self._pairs = pairs
        self._encoder = encoder
        self._negative_count = config.negative
        self._weight = weight
        self._compute_geometry = GEOMETRIES[config.geometry] if config.geometry else None
        self._merge = (MERGES[config.merge] if config.geometry else IdentityMerge)(encoder.parameters[0].shape[1])
        self.parameters = encoder.parameters + self._merge.parameters

    def train_block(self, vectors: Float32Array, block: Block) -> None:
        """Train on the fraction of an epoch's (object, context) pairs that `block` is of the corpus."""
        pairs = self._pairs
        rng = block.rng
        expected_batch_count = _CONTEXTS_PER_OBJECT * len(pairs.rows) * block.epoch_fraction / _BATCH_SIZE
        for _ in range(math.floor(expected_batch_count + rng.random())):
            objects = rng.integers(len(pairs.rows), size=_BATCH_SIZE)
            contexts = pairs.context_starts[objects] + rng.integers(pairs.context_counts[objects])
            is_distinct = (pairs.boxes[objects] != pairs.context_boxes[contexts]).any(axis=1)
            if count := int(is_distinct.sum()):
                targets = sample_targets(np.arange(count), count, self._negative_count, rng)
                learning_rate = self._weight * block.learning_rate
                self.apply_step(vectors, objects[is_distinct], contexts[is_distinct], targets, learning_rate)

    def apply_step(
        self, vectors: Float32Array, objects: IntArray, contexts: IntArray, targets: IntArray, learning_rate: float
    ) -> None:
        """Train the words of `objects` to predict their `contexts`. `targets` holds indices into this batch."""
        pairs = self._pairs
        items, inverse_indices = np.unique(pairs.context_items[contexts], return_inverse=True)
        geometry = (
            self._compute_geometry(pairs.boxes[objects], pairs.context_boxes[contexts])
            if self._compute_geometry
            else np.empty(0)
        )
        encoded, update_encoder = self._encoder(items)
        merged, update_merge = self._merge(encoded, inverse_indices, geometry)
        updated = merged.copy()
        train_pairs(vectors, pairs.rows[objects], updated, targets, learning_rate)
        update_encoder(update_merge(updated - merged))
