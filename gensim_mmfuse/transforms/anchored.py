"""The encoder of `anchored` models saved by commit 46c2512. New models use `transforms.evidence`."""

import dataclasses
import functools

import numpy as np

from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.search.planner import find_nearest
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.transforms.evidence import compute_rbf_kernel
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, Float32Array
from mmfuse_kernels.search.candidates import SearchFilter


@dataclasses.dataclass(frozen=True, eq=False)
class TextEncoder:
    """Whitening, then a residual ReLU layer, then a scale factor per column."""

    whitening: Layer
    hidden_layer: Layer
    output_layer: Layer
    scale: Array

    def __call__(self, text: Array) -> Float32Array:
        """Return the normalized text part for normalized `text` rows."""
        rows = normalize_rows(self.whitening(text))
        return normalize_rows((rows + self.output_layer(np.maximum(self.hidden_layer(rows), 0))) * self.scale)


@dataclasses.dataclass(frozen=True, eq=False)
class KernelRidge:
    """RBF kernel ridge regression from the text part to the vision part."""

    support_vectors: Array  # int8 text parts of the words with a visual vector
    coefficients: Array  # float16
    bias: Array
    gamma: float

    @functools.cached_property
    def _decoded(self) -> tuple[Float32Array, Layer]:
        return normalize_rows(self.support_vectors), Layer(self.coefficients.astype(np.float32), self.bias)

    def __call__(self, text: Array) -> Float32Array:
        """Return the normalized prediction for the text parts `text`."""
        support_vectors, regression = self._decoded
        return normalize_rows(regression(compute_rbf_kernel(text, support_vectors, self.gamma)))


@dataclasses.dataclass(frozen=True, eq=False)
class Smoother:
    """Adds the mean prediction of a word's nearest anchors to its own prediction."""

    anchors: Array  # int8: a text part, then a predicted vision part with `vision_weight` times its norm
    vision_weight: float
    neighbor_count: int
    smoothing_weight: float

    @functools.cached_property
    def _matrix(self) -> TrackedMatrix:
        return TrackedMatrix(normalize_rows(self.anchors))

    def __call__(self, text: Array, vision: Array) -> Float32Array:
        """Return the normalized, smoothed `vision` parts."""
        matrix = self._matrix
        queries = np.hstack([text, self.vision_weight * vision], dtype=np.float64)
        search_filter = SearchFilter(0, len(self.anchors))
        neighbors = find_nearest(matrix, matrix.columns, queries, self.neighbor_count, search_filter)
        inverse_vision_norm = np.hypot(1, self.vision_weight) / self.vision_weight
        neighbor_mean = matrix.view[neighbors.rows, text.shape[1] :].mean(axis=1)
        return normalize_rows(vision + float(self.smoothing_weight * inverse_vision_norm) * neighbor_mean)


@dataclasses.dataclass(frozen=True, eq=False)
class AnchoredEncoder:
    """Refined text, and vision predicted from it."""

    text: TextEncoder
    mapping: KernelRidge | None = None  # None for a text-only model
    smoother: Smoother | None = None

    def __call__(self, text: Array, visual: Array | None) -> list[Array]:
        """Return the parts for normalized `text` rows. `visual` is ignored."""
        refined = self.text(text)
        if self.mapping is None or self.smoother is None:
            return [refined]
        return [refined, self.smoother(refined, self.mapping(refined))]
