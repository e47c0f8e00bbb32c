"""Mapping text to one modality, with a gate that is calibrated on held-out predictions."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.fusion.methods.anchored.regression import NormalEquations
from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace, to_numpy
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.evidence import ModalityEstimator, ResidualTable, compute_rbf_kernel
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray

GAMMA = 2.0
_MIN_RELATIVE_AGREEMENT = 0.5  # of the median label's; a label below it is dropped
# A modality's weight, and the fraction of each label's residual that is kept, rise between these values of its pair
# separation relative to the text's: a modality that knows relatedness as well as the text does is an equal source.
_RELATIVE_SEPARATIONS = 0.85, 0.92
_WEIGHTS = 1.0, 1.3
_RESIDUAL_WEIGHTS = 0.65, 1.0
_MIN_SEPARATION_PAIRS = 1000
_MAX_SEPARATION_PAIRS = 20_000
_HALF_WEIGHT_LABEL_COUNT = 300  # few labels span few directions, in which unrelated words coincide
_FULL_GATE_SLOPE = 0.9
_MIN_GATE = 0.01  # keeps the direction of an unreliable modality, so that it can still be queried alone
_SMOOTHING_WEIGHT = 0.65
_SMOOTHING_INVERSE_TEMPERATURE = 20.0
_MAX_SMOOTHING_NEIGHBORS = 10_000  # the most frequent labels
_ROWS_PER_BLOCK = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class AnchorBasis:
    """The kernel basis that all modalities share."""

    anchors: NDArrayOrTensor  # refined text vectors
    anchor_kernel: NDArrayOrTensor
    mean_kernel: NDArrayOrTensor  # over frequent words

    @classmethod
    def from_rows(cls, anchors: NDArrayOrTensor, frequent_rows: NDArrayOrTensor) -> "AnchorBasis":
        """Build the basis from the refined text vectors of the anchors and of frequent words."""
        mean_kernel = compute_rbf_kernel(frequent_rows, anchors, GAMMA).mean(axis=0)
        return cls(anchors, compute_rbf_kernel(anchors, anchors, GAMMA), mean_kernel)


class ModalityFit(NamedTuple):
    """A fitted estimator, and the evidence for it."""

    estimator: ModalityEstimator
    reliability: float  # the mean cosine between a label's vector and its held-out prediction
    dropped_indices: IntArray  # of the labels, least reliable first


def _calibrate_gate(held_out: FloatArray, targets: FloatArray) -> float:
    """Return a lower confidence bound on the slope of `targets` on `held_out`, discounted for few labels."""
    products = np.einsum("ij,ij->i", held_out, targets)
    energy = max(np.einsum("ij,ij->", held_out, held_out), 1e-12)
    slope = (products.sum() - products.std() * len(products) ** 0.5) / energy
    coverage = len(targets) / (len(targets) + _HALF_WEIGHT_LABEL_COUNT)
    return float(max(min(slope / _FULL_GATE_SLOPE, 1) * coverage**0.5, _MIN_GATE))


def _compute_relative_separation(text: Array, targets: Array, pairs: IntArray, rng: np.random.Generator) -> float:
    """Return how far `targets` separate related from random pairs (Cohen's d), as a fraction of how far `text` does."""
    if len(pairs) < _MIN_SEPARATION_PAIRS:
        return 0.0
    first, related = rng.permutation(pairs)[:_MAX_SEPARATION_PAIRS].T
    unrelated = rng.permutation(related)

    def compute_separation(rows: Array) -> float:
        positive, negative = (np.einsum("ij,ij->i", rows[first], rows[second]) for second in (related, unrelated))
        return float((positive.mean() - negative.mean()) / max(negative.std(), 1e-6))

    return compute_separation(targets) / max(compute_separation(text), 1e-6)


def _smooth_estimates(text: NDArrayOrTensor, estimates: NDArrayOrTensor) -> NDArrayOrTensor:
    """Rotate each estimate toward the softmax-weighted mean of the other labels that are nearest in both spaces."""
    xp = get_namespace(text)
    joint = normalize_rows(xp.hstack([text, estimates]))
    neighbors = joint[:_MAX_SMOOTHING_NEIGHBORS]
    smoothed = xp.empty_like(estimates)
    for start in range(0, len(joint), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        weights = compute_rbf_kernel(joint[rows], neighbors, _SMOOTHING_INVERSE_TEMPERATURE)
        weights[weights > 0.999] = 0  # the label itself
        means = weights @ estimates[: len(neighbors)] / (weights.sum(axis=1)[:, None] + 1e-30)
        smoothed[rows] = estimates[rows] + _SMOOTHING_WEIGHT * means
    return normalize_rows(smoothed) * xp.linalg.vector_norm(estimates, axis=1)[:, None]


def fit_modality(
    text: NDArrayOrTensor,
    targets: NDArrayOrTensor,
    pairs: IntArray,
    residual_scale: float,
    basis: AnchorBasis,
    rng: np.random.Generator,
) -> ModalityFit:
    """Regress a modality on text, drop the labels that disagree with the rest, and gate the result.

    Parameters
    ----------
    text : ndarray or tensor of shape (label_count, text_dim)
        The refined text vectors of the labeled words.
    targets : ndarray or tensor of shape (label_count, dim)
        Their centered and normalized vectors in the modality.
    pairs : ndarray of shape (pair_count, 2)
        Indices of related labels.
    residual_scale : float
        The factor on the residuals, unless the modality separates `pairs` as well as the text does.
    basis : AnchorBasis
        On the same device.
    rng : numpy.random.Generator
        Draws the fingerprint projection and the random pairs.

    Returns
    -------
    ModalityFit
    """
    kernel = compute_rbf_kernel(text, basis.anchors, GAMMA)
    equations = NormalEquations.from_prior(basis.anchor_kernel, targets.shape[1]).add_samples(kernel, targets)
    held_out = to_numpy(equations.predict_held_out(kernel, targets))
    host_targets = to_numpy(targets)
    agreements = np.einsum("ij,ij->i", normalize_rows(held_out), host_targets)
    separation = _compute_relative_separation(to_numpy(text), host_targets, pairs, rng)
    weight, residual_weight, residual_scale = (
        float(np.interp(separation, _RELATIVE_SEPARATIONS, limits))
        for limits in (_WEIGHTS, _RESIDUAL_WEIGHTS, (residual_scale, 1))
    )
    gate = weight * _calibrate_gate(held_out, host_targets)

    is_reliable = agreements >= min(max(_MIN_RELATIVE_AGREEMENT * np.median(agreements), 0), np.median(agreements))
    dropped = np.flatnonzero(~is_reliable)
    retained = np.flatnonzero(is_reliable)
    coefficients = equations.add_samples(kernel[dropped], targets[dropped], sign=-1).solve()
    predictions = (kernel @ coefficients)[retained]
    estimates = predictions + residual_weight * (targets[retained] - predictions)
    residuals = gate * residual_scale * to_numpy(_smooth_estimates(text[retained], estimates) - predictions)
    # Centered on frequent words: centered on labeled words, all abstract words would share a direction.
    regression = Layer(gate * to_numpy(coefficients), -gate * to_numpy(basis.mean_kernel @ coefficients))
    estimator = ModalityEstimator(regression, ResidualTable.from_rows(to_numpy(text[retained]), residuals, rng))
    return ModalityFit(estimator, float(agreements.mean()), dropped[np.argsort(agreements[dropped])])
