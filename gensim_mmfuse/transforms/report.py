"""The record of how a fusion was fitted. Its keys are written to model files."""

from typing import TypedDict


class ModalityReport(TypedDict, total=False):
    """How the labels of one modality were used."""

    labels: int  # the number of words that have a vector of this modality
    unmatched_labels: list[str]  # labels that match no key of the text vectors
    dropped_labels: list[str]  # labels excluded as unreliable, least reliable first
    reliability: float  # mean cosine between a label's vector and its held-out prediction
    mean_weight: float  # over the fused vocabulary


class FusionReport(TypedDict, total=False):
    """The method, the selected hyperparameters, and the counts of training pairs."""

    method: str
    seed: int
    visual_words: int
    modalities: dict[str, ModalityReport]
    ridge_penalty: float  # of the mapping to vision
    learning_rate: float
    development: dict[float, float]  # the development score of each learning rate
    pairs_used: int
    pairs_with_benchmark_word: int
    pairs_unknown: int
