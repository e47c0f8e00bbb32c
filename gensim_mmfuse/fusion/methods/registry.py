"""The fusion methods by name, and the steps that follow the fit of any method."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import FusionInputs
from gensim_mmfuse.fusion.methods import gated, mapping, observed
from gensim_mmfuse.fusion.methods.anchored.fit import fit_anchored
from gensim_mmfuse.fusion.methods.reduction import reduce_output
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.report import FusionReport, ModalityReport


class Method(NamedTuple):
    """A method's fit function and its requirements."""

    fit: Callable[[FusionInputs, FusionConfig], Fusion]
    default_pairs: str | None = None  # the WordNet table that it trains on; None if it takes no pairs
    needs_torch: bool = True
    always_default_pairs: bool = False  # the user's pairs are added to that table, and do not replace it
    observed: bool = False  # covers only the words with an observed visual vector, and takes no extra modality
    joint: bool = False  # mixes the modalities in every column


METHODS = {
    "anchored": Method(fit_anchored, "definitions", always_default_pairs=True),
    "m-gate-val": Method(partial(gated.fit_gates, level="modality", vector=False), "synonyms"),
    "m-gate-vec": Method(partial(gated.fit_gates, level="modality", vector=True), "synonyms"),
    "c-gate-val": Method(partial(gated.fit_gates, level="category", vector=False), "synonyms"),
    "c-gate-vec": Method(partial(gated.fit_gates, level="category", vector=True), "synonyms"),
    "s-gate-val": Method(partial(gated.fit_gates, level="sample", vector=False), "synonyms"),
    "s-gate-vec": Method(partial(gated.fit_gates, level="sample", vector=True), "synonyms"),
    "ridge": Method(mapping.fit_ridge, needs_torch=False),
    "mapping": Method(mapping.fit_tanh_mapping),
    "conc": Method(observed.fit_concatenation, needs_torch=False, observed=True),
    "dispersion": Method(observed.fit_dispersion, needs_torch=False, observed=True),
    "svd": Method(observed.fit_svd, needs_torch=False, observed=True, joint=True),
    "cca": Method(observed.fit_cca, needs_torch=False, observed=True),
    "autoencoder": Method(observed.fit_autoencoder, observed=True, joint=True),
}


def get_method(name: str) -> Method:
    """Return the method `name`; raise ValueError if there is none."""
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}; the methods are {', '.join(METHODS)}")
    return METHODS[name]


def check_modalities(methods: Sequence[str], modality_names: Sequence[str], scales: Mapping[str, float]) -> None:
    """Raise ValueError if one of `modality_names` (which omits text) or `scales` would affect none of `methods`."""
    names = ["text", *modality_names]
    if unknown_names := [name for name in scales if name not in names]:
        raise ValueError(f"cannot scale {unknown_names[0]!r}: the modalities are {', '.join(names)}")
    extra_names = [name for name in modality_names if name != "vision"]
    if extra_names and all(get_method(method).observed for method in methods):
        raise ValueError(f"the method {methods[0]} fuses only text and vision, got the modality {extra_names[0]!r}")
    if scales and all(get_method(method).joint for method in methods):
        raise ValueError(f"the method {methods[0]} mixes the modalities in every column, so none can be scaled")


def fit_method(name: str, inputs: FusionInputs, config: FusionConfig) -> Fusion:
    """Fit a method, name and scale its parts, complete its report, and reduce its output to `config.dim`.

    Parameters
    ----------
    name : str
        A key of `METHODS`.
    inputs : FusionInputs
        The aligned sources.
    config : FusionConfig
        The hyperparameters. The scale of a modality that `inputs` lacks is ignored.

    Returns
    -------
    Fusion
    """
    names = ["text", *inputs.modalities]
    if config.dim is not None and config.dim < len(names):
        raise ValueError(f"dim must be at least {len(names)}, one column per modality, got {config.dim}")
    fusion = get_method(name).fit(inputs, config)
    scales = [float(config.modality_scales.get(modality, 1)) for modality in names]
    fusion = dataclasses.replace(
        fusion,
        report=_complete_report(fusion.report, name, inputs, config),
        modalities=names,
        scales=scales if fusion.is_separable and set(scales) != {1} else None,
    )
    return fusion if config.dim is None or config.dim >= fusion.output_dim else reduce_output(fusion, inputs, config)


def _complete_report(report: FusionReport, name: str, inputs: FusionInputs, config: FusionConfig) -> FusionReport:
    visual_word_count = 0 if inputs.vision is None else len(inputs.vision.rows)
    completed = FusionReport(method=name, seed=config.seed, visual_words=visual_word_count) | report
    if inputs.supervision is not None:
        completed |= inputs.supervision.report
    completed["modalities"] = {
        modality: ModalityReport(labels=len(aligned.rows), unmatched_labels=aligned.unmatched_labels, dropped_labels=[])
        | report.get("modalities", {}).get(modality, ModalityReport())
        for modality, aligned in inputs.modalities.items()
    }
    return completed
