"""The default method's encoder, in which each modality's weight follows its held-out reliability.

Every class accepts NumPy arrays or, after `convert_arrays`, torch tensors.
"""

import dataclasses
import functools
import math
from typing import Self

import numpy as np

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array

# Fingerprint columns have unit variance. The tolerance covers float32 rounding on any device.
_FINGERPRINT_TOLERANCE = 5e-5
_FINGERPRINT_DIM = 4
# In column 0, at most 1 of 25,000 fingerprints is expected within the tolerance of a query.
_MIN_SEARCH_WINDOW = 16
_ROWS_PER_WINDOW_ENTRY = 12_500
_MAX_RARITY = 1.5


def compute_rbf_kernel(rows: NDArrayOrTensor, anchors: NDArrayOrTensor, gamma: float) -> NDArrayOrTensor:
    """Return ``exp(gamma * (cosine - 1))`` for each of the normalized `rows` and `anchors`."""
    values = (gamma * rows) @ anchors.T
    values -= gamma
    return get_namespace(values).exp(values, out=values)


@dataclasses.dataclass(frozen=True, eq=False)
class ResidualTable:
    """The part of each word's observed value that a regression does not predict.

    A word is identified by a fingerprint of its text vector, so a fused vector does not depend on the word's key.
    """

    projection: Array  # from the text vector to the fingerprint
    fingerprints: Array  # ascending in column 0
    residuals: Array  # float16

    @classmethod
    def from_rows(cls, text: Array, residuals: Array, rng: np.random.Generator) -> Self:
        """Build the table of the words whose normalized vectors are `text`."""
        projection = rng.standard_normal((text.shape[1], _FINGERPRINT_DIM), np.float32)
        fingerprints = text @ projection
        order = np.argsort(fingerprints[:, 0], kind="stable")
        return cls(projection, fingerprints[order], residuals[order].astype(np.float16))

    @functools.cached_property
    def _upper_bounds(self) -> NDArrayOrTensor:
        return self.fingerprints[:, 0] + _FINGERPRINT_TOLERANCE

    def __call__(self, text: NDArrayOrTensor) -> NDArrayOrTensor:
        """Return the residual of each normalized `text` row, or zero for a word that is not in the table."""
        xp = get_namespace(text)
        queries = text @ self.projection
        starts = xp.searchsorted(self._upper_bounds, queries[:, 0] + 0)  # the sum is contiguous
        offsets = xp.arange(_MIN_SEARCH_WINDOW + len(self.fingerprints) // _ROWS_PER_WINDOW_ENTRY, device=text.device)
        candidates = (starts[:, None] + offsets).clip(max=len(self.fingerprints) - 1)
        distances = abs(self.fingerprints[candidates] - queries[:, None]).mean(axis=2)
        best = xp.arange(len(text), device=text.device), distances.argmin(axis=1)
        return self.residuals[candidates[best]] * (distances[best] < _FINGERPRINT_TOLERANCE)[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class ModalityEstimator:
    """Estimates one modality's vector. The norm of the estimate is the word's gate."""

    regression: Layer  # from the kernel values
    residuals: ResidualTable

    def __call__(self, text: NDArrayOrTensor, kernel: NDArrayOrTensor) -> NDArrayOrTensor:
        """Return the gated part for refined `text` rows and their `kernel` values."""
        part = self.regression(kernel)
        part += self.residuals(text)
        return part


@dataclasses.dataclass(frozen=True, eq=False)
class FrequencyEncoder:
    """Encodes a word's rarity as an angle, which separates frequent words from their misspellings."""

    rarity: Layer  # from the input vector; at most 0 for a frequent word, at least 1 for a rare one
    weight: float
    residuals: ResidualTable

    def __call__(self, text: NDArrayOrTensor) -> NDArrayOrTensor:
        """Return two columns of norm `weight` for normalized `text` rows."""
        xp = get_namespace(text)
        angles = (self.rarity(text) + self.residuals(text)).clip(0, _MAX_RARITY) * (math.pi / 2)
        return self.weight * xp.hstack([xp.cos(angles), xp.sin(angles)])


@dataclasses.dataclass(frozen=True, eq=False)
class EvidenceEncoder:
    """Computes a text part of unit norm, and one gated part per modality."""

    refinement: Layer
    frequency: FrequencyEncoder | None = None  # None for a vocabulary without rare words
    anchors: Array | None = None  # refined text vectors; None for a text-only model
    gamma: float = 1.0
    estimators: list[ModalityEstimator] = dataclasses.field(default_factory=list)

    def __call__(self, text: NDArrayOrTensor, visual: NDArrayOrTensor | None) -> list[NDArrayOrTensor]:
        """Return the parts for normalized `text` rows. `visual` is ignored."""
        xp = get_namespace(text)
        refined = normalize_rows(self.refinement(text))
        parts = [refined]
        if self.anchors is not None:
            kernel = compute_rbf_kernel(refined, self.anchors, self.gamma)
            parts += [estimator(refined, kernel) for estimator in self.estimators]
        if self.frequency is None:
            return parts
        # The frequency columns are a constant fraction of the whole vector, whatever the gates.
        squared_norms = xp.ones_like(refined[:, :1])
        for part in parts[1:]:
            squared_norms += xp.einsum("ij,ij->i", part, part)[:, None]
        parts[0] = xp.hstack([refined, self.frequency(text) * squared_norms**0.5])
        text_norms = (1 + self.frequency.weight**2 * squared_norms) ** 0.5
        return [part / text_norms for part in parts]
