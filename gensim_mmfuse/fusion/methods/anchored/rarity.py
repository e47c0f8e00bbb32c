"""Estimating a word's rarity from its text vector and its listed frequency."""

import numpy as np
from sklearn.linear_model import RidgeCV

from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.evidence import FrequencyEncoder, ResidualTable
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, FloatArray

_MIN_FREQUENCY = 1e-8  # the lower limit of wordfreq's lists
# log10 frequencies at which rarity is 0 and 1; in English, about rank 23,000 and rank 100,000.
_FREQUENT_LOG = -5.875
_RARE_LOG = -6.95
_FREQUENT_WORD_COUNT = 60_000
_SAMPLE_SIZE = 10_000  # of the frequent words, and of all words
_MIN_R2 = 0.3
_MIN_RARITY_STD = 0.15
_RESIDUAL_WEIGHT = 0.5  # wordfreq's corpus is not the one that the vectors were trained on
_WEIGHT = 0.35


def fit_frequency_encoder(vectors: Array, frequencies: FloatArray, rng: np.random.Generator) -> FrequencyEncoder | None:
    """Regress log frequency on the text vector, and store the residuals.

    Parameters
    ----------
    vectors : ndarray of shape (word_count, dim)
        Text vectors, most frequent word first.
    frequencies : ndarray of shape (word_count,)
        Their frequencies; 0 if unknown.
    rng : numpy.random.Generator
        Draws the training sample and the fingerprint projection.

    Returns
    -------
    FrequencyEncoder or None
        None if rarity hardly varies over the vocabulary, or its leave-one-out predictions are unreliable.
    """
    log_frequencies = np.log10(frequencies.clip(_MIN_FREQUENCY), dtype=np.float32)
    rarities = (_FREQUENT_LOG - log_frequencies) / (_FREQUENT_LOG - _RARE_LOG)
    if rarities.clip(0, 1).std() < _MIN_RARITY_STD:
        return None
    rows = normalize_rows(vectors)
    population_sizes = min(len(rows), _FREQUENT_WORD_COUNT), len(rows)
    sample = np.union1d(*(rng.permutation(size)[:_SAMPLE_SIZE] for size in population_sizes))
    ridge = RidgeCV([0.01, 0.1, 1, 10]).fit(rows[sample], rarities[sample])
    if -ridge.best_score_ > (1 - _MIN_R2) * rarities[sample].var():  # the leave-one-out squared error
        return None
    layer = Layer(ridge.coef_[:, None].astype(np.float32), np.array([ridge.intercept_], np.float32))
    residuals = _RESIDUAL_WEIGHT * (rarities[:, None] - layer(rows))
    return FrequencyEncoder(layer, _WEIGHT, ResidualTable.from_rows(rows, residuals, rng))
