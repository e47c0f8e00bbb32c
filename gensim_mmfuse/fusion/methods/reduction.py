"""Reducing the output of a fitted fusion, with each modality kept in its own columns."""

import dataclasses
from importlib.util import find_spec

import numpy as np

from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import FusionInputs
from gensim_mmfuse.fusion.methods.observed import get_observed_vectors
from gensim_mmfuse.numerics.linalg import compute_principal_axes
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.utils.types import Float32Array, IntArray

_MAX_SAMPLE_ROWS = 20_000


def reduce_output(fusion: Fusion, inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Add a projection of each part on its principal axes: in total, the `config.dim` axes of largest moment."""
    visual = None
    if fusion.is_observed:
        rows = inputs.require_vision().rows
        _, visual = get_observed_vectors(inputs, config)
    else:
        rows = _select_sample_rows(inputs)
    sample, _ = fusion.apply(inputs.text[rows], inputs.get_keys(rows), visual)
    parts = np.split(sample, np.cumsum(fusion.part_dims[:-1], dtype=int), axis=1)
    moments, axes = zip(*map(_compute_part_axes, parts), strict=True)
    for part_moments in moments:
        part_moments[0] = np.inf  # every part keeps at least one column
    part_indices = np.repeat(range(len(parts)), list(map(len, moments)))
    axis_counts = np.bincount(part_indices[np.argsort(-np.concatenate(moments))[: config.dim]])
    reducers = [np.ascontiguousarray(part[:, :count]) for part, count in zip(axes, axis_counts, strict=True)]
    return dataclasses.replace(fusion, reducers=reducers)


def _select_sample_rows(inputs: FusionInputs) -> IntArray:
    """Return the rows of the most frequent words, or the first rows if wordfreq (an optional dependency) is absent."""
    if len(inputs.keys) > _MAX_SAMPLE_ROWS and find_spec("wordfreq"):
        return inputs.frequency_order[:_MAX_SAMPLE_ROWS]
    return np.arange(min(len(inputs.keys), _MAX_SAMPLE_ROWS))


def _compute_part_axes(part: Float32Array) -> tuple[Float32Array, Float32Array]:
    if not part.any():  # its gate or scale is 0
        return np.zeros(1, np.float32), np.eye(part.shape[1], 1, dtype=np.float32)
    return compute_principal_axes(part, part.shape[1])
