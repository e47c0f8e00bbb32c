"""Skip-gram with negative sampling (Mikolov et al., 2013)."""

import numpy as np

from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.skipgram.objectives.base import Block
from gensim_mmfuse.utils.types import Float32Array, IntArray
from mmfuse_kernels.runtime.memory import allocate_aligned
from mmfuse_kernels.skipgram.sgd import train_windows

_MIN_NOISE_TABLE_SIZE = 1 << 20
_NOISE_ENTRIES_PER_WORD = 16


class TextObjective:
    """The words of a window predict its center word.

    Parameters
    ----------
    table_shape : tuple of int
        Shape of the padded table of word vectors.
    counts : ndarray of shape (word_count,)
        Corpus frequencies, from which the noise distribution is computed.
    config : SkipGramConfig
    """

    def __init__(self, table_shape: tuple[int, ...], counts: IntArray, config: SkipGramConfig) -> None:
        self._outputs = allocate_aligned(table_shape, np.float32)
        self.parameters = [self._outputs]
        self._config = config
        noise = counts ** float(config.ns_exponent)
        size = max(_MIN_NOISE_TABLE_SIZE, _NOISE_ENTRIES_PER_WORD * len(noise))
        quantiles = (np.arange(size) + 0.5) * noise.sum() / size
        self._noise_table = np.searchsorted(noise.cumsum(), quantiles).astype(np.int32)

    def train_block(self, vectors: Float32Array, block: Block) -> None:
        """Take one step for each token of `block`."""
        config = self._config
        token_count = len(block.tokens)
        noise_indices = block.rng.integers(len(self._noise_table), size=(token_count, 1 + config.negative))
        targets = self._noise_table.take(noise_indices)
        targets[:, 0] = block.tokens
        window_sizes = block.rng.integers(1 if config.shrink_windows else config.window, config.window + 1, token_count)
        train_windows(vectors, self._outputs, targets, window_sizes, block.learning_rate)
