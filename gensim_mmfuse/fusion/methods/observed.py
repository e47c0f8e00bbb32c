"""Baselines that join a word's observed visual vector with its text vector, and so cover only words with images."""

import dataclasses

import numpy as np

from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import FusionInputs
from gensim_mmfuse.numerics.linalg import compute_principal_axes, normalize_rows
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.gates import Categories, TableGate
from gensim_mmfuse.transforms.layers import Layer, Networks
from gensim_mmfuse.utils.types import Float32Array
from gensim_mmfuse.utils.vocabulary import lowercase_key

_JOINT_DIM = 300
_CCA_SHRINKAGE = 0.01


def get_observed_vectors(inputs: FusionInputs, config: FusionConfig) -> tuple[Float32Array, Float32Array]:
    """Return the normalized text and visual vectors of the words with a visual vector."""
    vision = inputs.require_vision()
    return normalize_rows(inputs.text[vision.rows]), normalize_rows(vision.reduce_dimensions(config.vision_dim))


def fit_concatenation(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Concatenate the two normalized vectors."""
    part_dims = [part.shape[1] for part in get_observed_vectors(inputs, config)]
    return Fusion(part_dims[0], part_dims, Networks([], [], observed=True))


def fit_dispersion(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Zero the vision part of each word whose image dispersion is above the median (Kiela et al. 2014)."""
    vision = inputs.require_vision()
    dispersion = vision.require_dispersion()
    abstract_words = inputs.get_keys(vision.rows[dispersion > np.nanmedian(dispersion)])
    categories = Categories.from_mapping({lowercase_key(word): "abstract" for word in abstract_words}, ["abstract"])
    gate = TableGate([np.ones((2, 1), np.float32), np.array([[1], [0]], np.float32)], categories)
    return dataclasses.replace(fit_concatenation(inputs, config), gate=gate)


def fit_svd(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Project the concatenated vectors on their leading singular vectors (Bruni et al. 2014)."""
    _, axes = compute_principal_axes(np.hstack(get_observed_vectors(inputs, config)), config.dim or _JOINT_DIM)
    return Fusion(inputs.text.shape[1], [axes.shape[1]], Networks([], [], observed=True, joint=[Layer(axes)]))


def fit_cca(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Project each modality on its canonical directions (Hill et al. 2014).

    The solution is in closed form, with shrinkage. scikit-learn's CCA iterates for minutes at this size, and has none.
    """
    views = get_observed_vectors(inputs, config)
    centered_views = [view - view.mean(axis=0) for view in views]
    whiteners = []
    for view in centered_views:
        moments, axes = compute_principal_axes(view, view.shape[1])
        whiteners.append(axes / np.sqrt(moments + _CCA_SHRINKAGE * moments.mean()))
    text, visual = map(np.matmul, centered_views, whiteners)
    left, _, right = np.linalg.svd(text.T @ visual, full_matrices=False)
    weights = whiteners[0] @ left, whiteners[1] @ right.T
    layers = [[Layer(weight, -view.mean(axis=0) @ weight)] for view, weight in zip(views, weights, strict=True)]
    return Fusion(inputs.text.shape[1], [len(right)] * 2, Networks(layers[0], layers[1], observed=True))


def fit_autoencoder(inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Train a denoising autoencoder on each modality, then one on both codes (Silberer and Lapata 2014)."""
    from gensim_mmfuse.fusion.trainers.networks import train_autoencoder

    def train_encoder(rows: Float32Array, code_dim: int) -> Layer:
        return Layer(*train_autoencoder(rows, code_dim, config.seed, config.device), tanh=True)

    views = get_observed_vectors(inputs, config)
    text, vision = (train_encoder(view, view.shape[1]) for view in views)
    codes = np.hstack([text(views[0]), vision(views[1])])
    joint = train_encoder(codes, min(config.dim or _JOINT_DIM, codes.shape[1]))
    networks = Networks([text], [vision], observed=True, joint=[joint])
    return Fusion(inputs.text.shape[1], [joint.weight.shape[1]], networks)
