"""The layers that compute a visual context's vector: an encoder, and a merge with the geometry of its box.

Calling a layer returns its output and a backward function. That function takes the update that was applied to the
output and updates the layer's parameters; a merge's also returns the update for its input.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from gensim_mmfuse.skipgram.objectives.base import MATRIX_RATE_FACTOR, pad_table
from gensim_mmfuse.utils.types import Float32Array, FloatArray, IntArray

type EncoderResult = tuple[FloatArray, Callable[[FloatArray], None]]
type MergeResult = tuple[FloatArray, Callable[[FloatArray], FloatArray]]

_MAX_UPDATE_NORM = 1.0
_GEOMETRY_DIM = 4


def compute_geometry_numbers(boxes: FloatArray, context_boxes: FloatArray) -> FloatArray:
    """Return tanh of each context box's relative offset and log size ratios, with shape (box_count, 4)."""
    sizes, context_sizes = (array[:, 2:] - array[:, :2] + 1e-6 for array in (boxes, context_boxes))
    offsets = (context_boxes[:, :2] + context_boxes[:, 2:] - boxes[:, :2] - boxes[:, 2:]) / (sizes + context_sizes)
    return np.tanh(np.hstack([offsets, np.log(context_sizes / sizes)]))


def compute_geometry_flags(boxes: FloatArray, context_boxes: FloatArray) -> FloatArray:
    """Return whether each context box is below, above, beside and larger than its box, with shape (box_count, 4)."""
    dx, dy = ((context_boxes[:, :2] + context_boxes[:, 2:]) - (boxes[:, :2] + boxes[:, 2:])).T
    areas, context_areas = ((array[:, 2:] - array[:, :2]).prod(axis=1) for array in (boxes, context_boxes))
    return np.stack([dy > abs(dx), -dy > abs(dx), abs(dx) >= abs(dy), context_areas > areas], axis=1).astype(np.float32)


GEOMETRIES = {"numbers": compute_geometry_numbers, "flags": compute_geometry_flags}


def _clip_norm(update: FloatArray) -> FloatArray:
    """Bound the norm of a batch's summed update, which diverges otherwise if a few contexts recur often."""
    return update / max(1.0, float(np.linalg.norm(update)) / _MAX_UPDATE_NORM)


class ObjectEmbedding:
    """Encoder with a learned vector of `dim` values for each of `name_count` object names."""

    def __init__(self, name_count: int, dim: int) -> None:
        self.parameters = [pad_table(np.zeros((name_count, dim)))]

    def __call__(self, items: IntArray) -> EncoderResult:
        """Encode the distinct name indices `items`."""
        (table,) = self.parameters

        def backward(delta: FloatArray) -> None:
            table[items] += _clip_norm(delta)

        return table[items], backward


class ImageFeatureProjection:
    """Encoder with a learned linear map from the rows of `features` to `dim` values."""

    def __init__(self, features: FloatArray, dim: int) -> None:
        self._features = features
        self.parameters = [pad_table(np.zeros((features.shape[1], dim)))]

    def __call__(self, items: IntArray) -> EncoderResult:
        """Encode ``features[items]``."""
        (matrix,) = self.parameters
        features = self._features[items].astype(np.float32)

        def backward(delta: FloatArray) -> None:
            matrix[:] += _clip_norm(features.T @ delta)

        return features @ matrix, backward


type ContextEncoder = ObjectEmbedding | ImageFeatureProjection


def _build_selection_matrix(indices: IntArray, count: int, weights: FloatArray) -> scipy.sparse.csr_array:
    """Return the sparse matrix whose row ``n`` has ``weights[n, k]`` in column ``k * count + indices[n]``."""
    columns = indices[:, None] + count * np.arange(weights.shape[1])
    row_starts = np.arange(0, weights.size + 1, weights.shape[1])
    shape = len(indices), count * weights.shape[1]
    return scipy.sparse.csr_array((weights.ravel(), columns.ravel(), row_starts), shape)


class IdentityMerge:
    """Merge that ignores the geometry. `dim` is the padded dimension of the context vectors."""

    def __init__(self, dim: int) -> None:
        self.parameters: list[Float32Array] = []

    def __call__(self, contexts: FloatArray, indices: IntArray, geometry: FloatArray) -> MergeResult:
        """Return each pair's vector, from the distinct `contexts`, the pair's index into them, and its `geometry`."""
        selection = _build_selection_matrix(indices, len(contexts), np.ones((len(indices), 1), np.float32))
        return contexts[indices], lambda delta: selection.T @ delta


class ConcatenationMerge(IdentityMerge):
    """Merge that applies a learned matrix to the concatenated context and geometry."""

    def __init__(self, dim: int) -> None:
        self.parameters = [np.eye(dim, dtype=np.float32), np.zeros((_GEOMETRY_DIM, dim), np.float32)]

    def __call__(self, contexts: FloatArray, indices: IntArray, geometry: FloatArray) -> MergeResult:
        """Return ``[context, geometry] @ M`` for each pair."""
        context_matrix, geometry_matrix = self.parameters
        selected, sum_by_context = super().__call__(contexts @ context_matrix, indices, geometry)

        def backward(delta: FloatArray) -> FloatArray:
            summed = sum_by_context(delta)
            context_delta = summed @ context_matrix.T
            context_matrix[:] += _clip_norm(MATRIX_RATE_FACTOR * contexts.T @ summed)
            geometry_matrix[:] += _clip_norm(MATRIX_RATE_FACTOR * geometry.T @ delta)
            return context_delta

        return selected + geometry @ geometry_matrix, backward


class BilinearMerge(IdentityMerge):
    """Merge that adds a learned bilinear function of the context and the geometry."""

    def __init__(self, dim: int) -> None:
        self.parameters = [np.zeros((_GEOMETRY_DIM, dim, dim), np.float32)]

    def __call__(self, contexts: FloatArray, indices: IntArray, geometry: FloatArray) -> MergeResult:
        """Return ``context + sum(geometry[k] * context @ M[k])`` for each pair."""
        (matrices,) = self.parameters
        mixing = _build_selection_matrix(indices, len(contexts), geometry)
        selected, sum_by_context = super().__call__(contexts, indices, geometry)

        def backward(delta: FloatArray) -> FloatArray:
            summed = (mixing.T @ delta).reshape(_GEOMETRY_DIM, *contexts.shape)
            context_delta = sum_by_context(delta) + (summed @ matrices.mT).sum(axis=0)
            matrices[:] += _clip_norm(MATRIX_RATE_FACTOR * contexts.T @ summed)
            return context_delta

        return selected + mixing @ (contexts @ matrices).reshape(-1, contexts.shape[1]), backward


MERGES = {"concat": ConcatenationMerge, "bilinear": BilinearMerge}
