"""Multimodal skip-gram (Lazaridou et al., 2015): a max-margin loss between a word and its visual vector."""

import numpy as np

from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.skipgram.objectives.base import MATRIX_RATE_FACTOR, Block, pad_table, sample_targets
from gensim_mmfuse.utils.types import Float32Array, FloatArray, IntArray
from mmfuse_kernels.skipgram.sgd import train_margins

WEIGHT_DECAY = 1e-4


class DirectMarginObjective:
    """Model A: the word vector itself is compared with the visual vectors.

    Parameters
    ----------
    rows : ndarray of shape (visual_count,)
        Rows of the words that have a visual vector.
    visual : ndarray of shape (visual_count, dim)
    word_count : int
    weight : float
        Relative to the text objective.
    """

    negative_count = 20

    def __init__(self, rows: IntArray, visual: FloatArray, word_count: int, weight: float) -> None:
        self.parameters: list[Float32Array] = []
        self._visual = pad_table(normalize_rows(visual))
        self._weight = weight
        self._visual_indices = np.full(word_count + 1, -1, np.int32)  # the last entry is for SENTENCE_END
        self._visual_indices[rows] = np.arange(len(rows))

    def train_block(self, vectors: Float32Array, block: Block) -> None:
        """Take one step for each token of `block` that has a visual vector."""
        rows = block.tokens[self._visual_indices[block.tokens] >= 0]
        targets = sample_targets(self._visual_indices[rows], len(self._visual), self.negative_count, block.rng)
        self.apply_step(vectors, rows, targets, self._weight * block.learning_rate)

    def apply_step(self, vectors: Float32Array, rows: IntArray, targets: IntArray, learning_rate: float) -> None:
        """Descend the margin loss of ``vectors[rows]`` against the visual vectors `targets`."""
        train_margins(vectors, rows, self._visual, targets, learning_rate)


class MappedMarginObjective(DirectMarginObjective):
    """Model B: a learned matrix, initially `mapping` (word_dim, visual_dim), maps words into the visual space."""

    negative_count = 5

    def __init__(self, rows: IntArray, visual: FloatArray, word_count: int, weight: float, mapping: FloatArray) -> None:
        super().__init__(rows, visual, word_count, weight)
        self._mapping = pad_table(pad_table(mapping.T).T)
        self.parameters = [self._mapping]

    def apply_step(self, vectors: Float32Array, rows: IntArray, targets: IntArray, learning_rate: float) -> None:
        """Take the step in the visual space, and backpropagate it to ``vectors[rows]`` and the mapping."""
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        words = vectors[unique_rows]
        mapped = words @ self._mapping
        delta = mapped.copy()
        super().apply_step(delta, inverse_indices.astype(np.int32), targets, learning_rate)
        delta -= mapped
        vectors[unique_rows] += delta @ self._mapping.T
        decay = 2 * WEIGHT_DECAY * learning_rate * len(rows) * self._mapping
        self._mapping += MATRIX_RATE_FACTOR * (words.T @ delta - decay)
