"""The steps of the default method, in order."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import AlignedVectors, FusionInputs, Supervision
from gensim_mmfuse.fusion.methods.anchored.evidence import GAMMA, AnchorBasis, fit_modality
from gensim_mmfuse.fusion.methods.anchored.metric import MetricConfig, fit_metric
from gensim_mmfuse.fusion.methods.anchored.morphology import stretch_suffix_offsets
from gensim_mmfuse.fusion.methods.anchored.rarity import fit_frequency_encoder
from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, convert_arrays, to_numpy
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.evidence import EvidenceEncoder
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.transforms.report import FusionReport, ModalityReport
from gensim_mmfuse.utils.dependencies import require_modules
from gensim_mmfuse.utils.devices import estimate_cpu_seconds, resolve_device
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray

# Text, two frequency columns and two modalities make 600 columns.
TEXT_METRIC = MetricConfig(whitening_power=0.36, correlation_power=0.38, token_fraction=0.3, max_axes=768, dim=300)
MODALITY_METRIC = MetricConfig(whitening_power=0.35, correlation_power=0.2, token_fraction=0.5, max_axes=220, dim=149)
# Vision keeps its principal axes: WordNet's pairs would replace color and size by taxonomy.
VISION_METRIC = MetricConfig(whitening_power=0, correlation_power=0, token_fraction=0, max_axes=149, dim=149)
_ANCHOR_COUNT = 2048
_MAX_LABELS = 50_000  # per modality; the most frequent are used
# How many of the most frequent words each step samples. The vectors of rarer words are mostly noise.
_METRIC_WORD_COUNT = 60_000
_SUFFIX_WORD_COUNT = 30_000
_CENTERING_WORD_COUNT = 10_000
_RARITY_WORD_COUNT = 400_000
# An extra modality's residuals separate the words that it covers from their uncovered inflections and neighbors,
# so they count less when it covers a small fraction of the vocabulary.
_COVERAGES = 0.1, 0.45
_RESIDUAL_SCALES = 0.65, 1.0
_MAX_USER_PAIR_REPEATS = 3  # without repeats, WordNet's pairs would outweigh the user's

type Upload = Callable[[Array], NDArrayOrTensor]


@dataclasses.dataclass(frozen=True, eq=False)
class _TrainingData:
    """The inputs with what every step derives from them. All indices are rows of the text matrix."""

    inputs: FusionInputs
    frequencies: FloatArray
    frequency_order: IntArray  # omits zero vectors
    pairs: IntArray
    upload: Upload

    def select_pairs(self, rows: IntArray) -> IntArray:
        """Return the pairs whose two words are in `rows`, as indices into `rows`."""
        row_to_index = np.full(len(self.frequencies), -1)
        row_to_index[rows] = np.arange(len(rows))
        pairs = row_to_index[self.pairs]
        return pairs[(pairs >= 0).all(axis=1)]

    def load_text(self, rows: IntArray) -> NDArrayOrTensor:
        """Return the normalized text vectors of `rows`, on the device."""
        return normalize_rows(self.upload(self.inputs.text[rows]))

    def map_rows(self, layer: Layer, vectors: NDArrayOrTensor) -> NDArrayOrTensor:
        """Apply `layer` to `vectors` on the device, and normalize the result."""
        return normalize_rows(convert_arrays(layer, self.upload)(vectors))


def _merge_pairs(supervision: Supervision) -> IntArray:
    if supervision.background is None:
        return supervision.pairs
    repeat_count = min(len(supervision.background) // len(supervision.pairs) + 1, _MAX_USER_PAIR_REPEATS)
    return np.vstack([supervision.background, *[supervision.pairs] * repeat_count])


def _select_upload(inputs: FusionInputs, device: str) -> Upload:
    """Return the function that moves an array to `device`. On the CPU, NumPy computes."""
    label_count = sum(len(aligned.rows) for aligned in inputs.modalities.values())
    if device == "auto":
        device = resolve_device(device, cpu_seconds=estimate_cpu_seconds(4 * label_count * _ANCHOR_COUNT**2))
    if device == "cpu":
        return np.asarray
    import torch

    return functools.partial(torch.tensor, device=device)


def _fit_refinement(data: _TrainingData) -> Layer:
    rows = data.frequency_order[:_METRIC_WORD_COUNT]
    supervision = data.inputs.require_supervision()
    if supervision.background is not None:
        rows = np.union1d(rows, supervision.pairs)
    layer = fit_metric(data.load_text(rows), data.frequencies[rows], data.select_pairs(rows), TEXT_METRIC)
    rows = data.frequency_order[:_SUFFIX_WORD_COUNT]
    return stretch_suffix_offsets(layer, data.inputs.text[rows], data.inputs.get_keys(rows))


def _select_labels(data: _TrainingData, aligned: AlignedVectors) -> IntArray:
    """Return the indices of the labels to train on, most frequent first."""
    return np.argsort(-data.frequencies[aligned.rows], kind="stable")[:_MAX_LABELS]


def _sample_anchor_rows(data: _TrainingData, rng: np.random.Generator) -> IntArray:
    """Sample the labeled words of every modality in turn, so that a small modality keeps all of its own."""
    samples = [
        rng.permutation(aligned.rows[_select_labels(data, aligned)]) for aligned in data.inputs.modalities.values()
    ]
    turns = np.concatenate([np.arange(len(sample)) for sample in samples])
    interleaved = np.concatenate(samples)[np.argsort(turns, kind="stable")]
    return np.array(list(dict.fromkeys(interleaved.tolist()))[:_ANCHOR_COUNT])


def fit_anchored(inputs: FusionInputs, config: FusionConfig, upload: Upload | None = None) -> Fusion:
    """Refine the text, and add each modality as far as its held-out predictions are reliable.

    Parameters
    ----------
    inputs : FusionInputs
        The aligned sources, with supervision.
    config : FusionConfig
        `seed`, `device` and `vision_dim` are used.
    upload : callable, optional
        Converts an ndarray to the array type to compute with. By default `config.device` selects it.

    Returns
    -------
    Fusion
    """
    require_modules("the method anchored", "wordfreq")
    rng = np.random.default_rng(config.seed)
    order = inputs.frequency_order
    data = _TrainingData(
        inputs,
        inputs.frequencies.values,
        order[inputs.text.any(axis=1)[order]],
        _merge_pairs(inputs.require_supervision()),
        upload or _select_upload(inputs, config.device),
    )
    refinement = _fit_refinement(data)
    rarity_rows = data.frequency_order[:_RARITY_WORD_COUNT]
    frequency = fit_frequency_encoder(inputs.text[rarity_rows], data.frequencies[rarity_rows], rng)
    encoder = EvidenceEncoder(refinement, frequency)

    def refine_text(rows: IntArray) -> NDArrayOrTensor:
        return data.map_rows(refinement, data.load_text(rows))

    reports = {}
    if inputs.modalities:
        frequent_rows = data.frequency_order[:_CENTERING_WORD_COUNT]
        basis = AnchorBasis.from_rows(refine_text(_sample_anchor_rows(data, rng)), refine_text(frequent_rows))
        estimators = []
        for name, aligned in inputs.modalities.items():
            indices = _select_labels(data, aligned)
            rows = aligned.rows[indices]
            vectors = normalize_rows(data.upload(aligned.raw[indices]))
            pairs = data.select_pairs(rows)
            metric = fit_metric(vectors, data.frequencies[rows], pairs, _get_metric_config(name, config))
            coverage = len(rows) / len(inputs.keys)
            residual_scale = 1.0 if name == "vision" else float(np.interp(coverage, _COVERAGES, _RESIDUAL_SCALES))
            result = fit_modality(refine_text(rows), data.map_rows(metric, vectors), pairs, residual_scale, basis, rng)
            estimators.append(result.estimator)
            dropped_labels = list(map(str, inputs.get_keys(rows[result.dropped_indices])))
            reports[name] = ModalityReport(reliability=result.reliability, dropped_labels=dropped_labels)
        encoder = dataclasses.replace(encoder, anchors=to_numpy(basis.anchors), gamma=GAMMA, estimators=estimators)
    part_dims = [part.shape[1] for part in encoder(normalize_rows(inputs.text[:1]), None)]
    return Fusion(inputs.text.shape[1], part_dims, encoder, gate=None, report=FusionReport(modalities=reports))


def _get_metric_config(name: str, config: FusionConfig) -> MetricConfig:
    if name != "vision":
        return MODALITY_METRIC
    dim = config.vision_dim or VISION_METRIC.dim
    return dataclasses.replace(VISION_METRIC, max_axes=dim, dim=dim)
