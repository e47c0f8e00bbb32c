"""Predicting each modality from text: ridge regression (Hill 2014), or a tanh layer (Collell 2017)."""

import numpy as np
import scipy.linalg
from sklearn.linear_model import RidgeCV

from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import AlignedVectors, FusionInputs
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.fusion import Fusion, build_identity_gate
from gensim_mmfuse.transforms.layers import Layer, Networks
from gensim_mmfuse.transforms.report import FusionReport, ModalityReport
from gensim_mmfuse.utils.types import FloatArray

_ALPHAS = np.geomspace(0.01, 100, 21)


def fit_ridge(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Fit a linear map from text to each modality, with alpha selected by leave-one-out cross-validation."""
    layers = {}
    report = FusionReport(modalities={})
    for name, aligned in inputs.modalities.items():
        features = normalize_rows(inputs.text[aligned.rows]).astype(float)
        targets = _get_targets(name, aligned, config)
        ridge = RidgeCV(_ALPHAS, fit_intercept=False).fit(features, targets)
        weight = ridge.coef_.reshape(-1, features.shape[1]).T
        layers[name] = Layer(np.ascontiguousarray(weight, np.float32))
        reliability = _compute_leave_one_out_cosine(features, targets, weight, ridge.alpha_)
        report["modalities"][name] = ModalityReport(reliability=reliability)
        if name == "vision":
            report["ridge_penalty"] = float(ridge.alpha_)
    return _build_fusion(inputs, layers, report)


def _get_targets(name: str, aligned: AlignedVectors, config: FusionConfig) -> FloatArray:
    return aligned.reduce_dimensions(config.vision_dim if name == "vision" else None)


def _compute_leave_one_out_cosine(features: FloatArray, targets: FloatArray, weight: FloatArray, alpha: float) -> float:
    """Return the mean cosine between each target and its leave-one-out ridge prediction, in closed form."""
    gram = features.T @ features + alpha * np.eye(features.shape[1])
    leverages = np.einsum("ij,ji->i", features, scipy.linalg.solve(gram, features.T, assume_a="pos"))
    predictions = features @ weight - leverages[:, None] * targets  # up to the positive factor 1 / (1 - leverage)
    return float(np.einsum("ij,ij->i", normalize_rows(predictions), normalize_rows(targets)).mean())


def fit_tanh_mapping(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Fit one tanh layer from text to each modality."""
    from gensim_mmfuse.fusion.trainers.networks import train_mapping

    layers = {}
    for name, aligned in (inputs.modalities or {"vision": inputs.require_vision()}).items():
        features = normalize_rows(inputs.text[aligned.rows])
        weight, bias = train_mapping(features, _get_targets(name, aligned, config), config.seed, config.device)
        layers[name] = Layer(weight, bias, tanh=True)
    return _build_fusion(inputs, layers, FusionReport())


def _build_fusion(inputs: FusionInputs, layers: dict[str, Layer], report: FusionReport) -> Fusion:
    """Concatenate the text vector with the output of each modality's layer."""
    text_dim = inputs.text.shape[1]
    part_dims = [text_dim, *(layer.weight.shape[1] for layer in layers.values())]
    vision = [layers["vision"]] if "vision" in layers else None
    networks = Networks([], vision, extra=[[layers[name]] for name in inputs.extra_modalities])
    gate = build_identity_gate(len(part_dims))
    return Fusion(text_dim, part_dims, networks, gate, report=report, modalities=["text", *layers])
