"""The transform from a backbone's image features to a model's vector space."""

import dataclasses
import functools

import numpy as np

from gensim_mmfuse.numerics.linalg import normalize_rows, quantize_int8
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, Float32Array, FloatArray

_NEIGHBOR_COUNT = 30
_INVERSE_TEMPERATURE = 7.0


@dataclasses.dataclass(frozen=True, eq=False)
class KNeighborsProjection:
    """Map an image to the weighted mean of the words whose visual vectors are nearest to its features.

    The result lies among real word vectors, so words without images are retrieved too. A linear map suffers from
    hubness.
    """

    center: Array
    visual_vectors: Array  # int8, centered
    word_vectors: Array  # int8: the model's vectors of the same words

    @functools.cached_property
    def _normalized_vectors(self) -> tuple[Float32Array, Float32Array]:
        return normalize_rows(self.visual_vectors), normalize_rows(self.word_vectors)

    def __call__(self, features: FloatArray) -> FloatArray:
        """Project normalized `features` of shape (image_count, feature_dim)."""
        visual_vectors, word_vectors = self._normalized_vectors
        scores = (features - self.center) @ visual_vectors.T
        neighbors = np.argsort(-scores, axis=1)[:, :_NEIGHBOR_COUNT]
        scores = np.take_along_axis(scores, neighbors, axis=1)
        weights = np.exp(_INVERSE_TEMPERATURE * (scores / scores[:, :1].clip(1e-9) - 1))
        return np.einsum("ik,ikj->ij", weights, word_vectors[neighbors])


@dataclasses.dataclass(frozen=True, eq=False)
class ImageEncoder:
    """The name of a backbone, and the steps that transform its features."""

    backbone: str
    steps: list[Layer | KNeighborsProjection]  # the input of each is normalized

    def __call__(self, features: FloatArray) -> FloatArray:
        """Transform `features` of shape (image_count, feature_dim)."""
        for step in self.steps:
            features = step(normalize_rows(features))
        return features

    def append_projection(self, visual_vectors: Array, word_vectors: Array) -> "ImageEncoder":
        """Return an encoder that also projects from the space of `visual_vectors` to that of `word_vectors`.

        Both arrays have one row per word with a visual vector.
        """
        normalized = normalize_rows(visual_vectors)
        center = normalized.mean(axis=0)
        step = KNeighborsProjection(center, quantize_int8(normalized - center), quantize_int8(word_vectors))
        return ImageEncoder(self.backbone, [*self.steps, step])
