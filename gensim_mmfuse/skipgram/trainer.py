"""The training loop: threads take blocks of the corpus, and apply every objective's steps to each block."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.skipgram.corpus import Corpus
from gensim_mmfuse.skipgram.objectives.base import Block, Objective
from gensim_mmfuse.threads import limit_blas_threads
from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.utils.types import Float32Array

logger = logging.getLogger(__name__)

_MIN_TOKENS_PER_BLOCK = 1000
_MAX_TOKENS_PER_BLOCK = 20_000
_BLOCKS_PER_PROGRESS_UPDATE = 64  # for each thread


def compute_keep_probabilities(corpus: Corpus, sample: float) -> Float32Array:
    """Return the probability that subsampling keeps each token id of `corpus`, by gensim's formula for `sample`."""
    threshold = sample * corpus.counts.sum() if sample < 1 else int(sample * (3 + 5**0.5) / 2)
    ratios = threshold / corpus.counts if sample else np.ones(len(corpus.counts))
    return np.concatenate([np.sqrt(ratios) + ratios, [0, 1]]).astype(np.float32)[corpus.rows]  # DROPPED, SENTENCE_END


def run_epochs(
    corpus: Corpus, objectives: Sequence[tuple[Objective, Float32Array]], config: SkipGramConfig, first_epoch: int
) -> Iterator[int]:
    """Train from `first_epoch` on, and yield the number of completed epochs after each.

    Parameters
    ----------
    corpus : Corpus
    objectives : sequence of (Objective, ndarray)
        Each objective with the table of word vectors that it updates.
    config : SkipGramConfig
    first_epoch : int
    """
    keep_probabilities = compute_keep_probabilities(corpus, config.sample)
    token_count = len(corpus.token_ids)
    # The learning rate is constant within a block, so a small corpus has small blocks.
    block_size = min(max(token_count // 100, _MIN_TOKENS_PER_BLOCK), _MAX_TOKENS_PER_BLOCK)

    def train_block(epoch: int, start: int) -> None:
        # The generator depends only on the block's position, so a resumed run draws the same numbers.
        rng = np.random.default_rng([config.seed, epoch, start])
        token_ids = corpus.token_ids[start : start + block_size]
        is_kept = rng.random(len(token_ids), np.float32) < keep_probabilities.take(token_ids)
        learning_rate = config.alpha + (config.min_alpha - config.alpha) * (epoch + start / token_count) / config.epochs
        block = Block(corpus.rows.take(token_ids[is_kept]), len(token_ids) / token_count, learning_rate, rng)
        with np.errstate(all="ignore"):  # divergence is reported after the epoch
            for objective, vectors in objectives:
                objective.train_block(vectors, block)

    block_starts = range(0, token_count, block_size)
    blocks_per_update = _BLOCKS_PER_PROGRESS_UPDATE * config.workers
    with ThreadPoolExecutor(config.workers, "mmfuse-skipgram") as pool:
        for epoch in range(first_epoch, config.epochs):
            start_time = time.perf_counter()
            description = f"Epoch {epoch + 1} of {config.epochs}"
            for index in track_progress(range(0, len(block_starts), blocks_per_update), description):
                with limit_blas_threads():
                    list(pool.map(partial(train_block, epoch), block_starts[index : index + blocks_per_update]))
            if not all(np.isfinite([vectors.min(), vectors.max()]).all() for _, vectors in objectives):
                raise ValueError(
                    f"training diverged in epoch {epoch + 1}; lower alpha, vision_weight or context_weight"
                )
            logger.info("%s: %s words/s", description, f"{token_count / (time.perf_counter() - start_time):,.0f}")
            yield epoch + 1
