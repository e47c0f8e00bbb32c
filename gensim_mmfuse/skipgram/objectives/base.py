"""The interface of a training objective, and helpers that the objectives share."""

from typing import NamedTuple, Protocol

import numpy as np

from gensim_mmfuse.utils.types import Float32Array, FloatArray, IntArray
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.simd.float32x16 import WIDTH

# Scales the learning rate of a dense matrix, which receives the summed gradient of a whole batch.
MATRIX_RATE_FACTOR = 0.02


class Block(NamedTuple):
    """A contiguous part of the corpus, after subsampling."""

    tokens: IntArray  # word rows, and SENTENCE_END
    epoch_fraction: float
    learning_rate: float
    rng: np.random.Generator


class Objective(Protocol):
    """One term of the training loss."""

    #: The trainable arrays besides the word vectors. A checkpoint stores them in this order and restores them in place.
    parameters: list[Float32Array]

    def train_block(self, vectors: Float32Array, block: Block) -> None:
        """Update `vectors` and `parameters` in place with the steps that belong to `block`."""


def pad_table(rows: FloatArray) -> Float32Array:
    """Return an aligned float32 copy of `rows`, padded to a multiple of `WIDTH` columns. Training keeps those zero."""
    table = allocate_aligned((len(rows), -(-rows.shape[1] // WIDTH) * WIDTH), np.float32)
    table[:, : rows.shape[1]] = rows
    return table


def sample_targets(positives: IntArray, row_count: int, negative_count: int, rng: np.random.Generator) -> IntArray:
    """Return the kernels' `targets`: each of `positives`, then `negative_count` uniform rows below `row_count`."""
    targets = rng.integers(row_count, size=(len(positives), 1 + negative_count), dtype=np.int32)
    targets[:, 0] = positives
    return targets
