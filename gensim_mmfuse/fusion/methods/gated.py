"""The six gates of Wang et al. (2018) on ridge mappings, with the learning rate selected on development pairs."""

import dataclasses
import logging
from typing import Literal

import numpy as np

from gensim_mmfuse.datasets import wordnet
from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import FusionInputs
from gensim_mmfuse.fusion.methods.mapping import fit_ridge
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.numerics.statistics import compute_paired_cosines, compute_spearman
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.gates import Categories, SampleGate, TableGate
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray
from gensim_mmfuse.utils.vocabulary import lowercase_key

logger = logging.getLogger(__name__)

_VALIDATION_FRACTION = 0.2
_MAX_DEVELOPMENT_PAIRS = 3000
_DISTRACTOR_COUNT = 5000


def fit_gates(
    inputs: FusionInputs, config: FusionConfig, *, level: Literal["modality", "category", "sample"], vector: bool
) -> Fusion:
    """Fit ridge mappings, then a gate for each modality.

    Parameters
    ----------
    inputs : FusionInputs
        Must include supervision.
    config : FusionConfig
        The hyperparameters.
    level : {"modality", "category", "sample"}
        Whether gate values are shared by all words, shared by a category, or computed for each word.
    vector : bool
        Whether a gate has one value per column, or one per part.

    Returns
    -------
    Fusion
    """
    from gensim_mmfuse.fusion.trainers.margin import GateTrainingConfig, Run, train_gates

    supervision = inputs.require_supervision()
    ridge = fit_ridge(inputs, config)
    categories = _select_categories(inputs, supervision.pairs) if level == "category" else Categories([], [])
    training_config = GateTrainingConfig(
        by_sample=level == "sample",
        vector=vector,
        epochs=config.epochs,
        batch_size=config.batch_size,
        hardest_negatives=config.negatives == "hardest",
        cosine=config.score == "cosine",
        device=config.device,
    )

    def train_fusions(pairs: IntArray, learning_rates: list[float]) -> list[Fusion]:
        rows, inverse_indices = np.unique(pairs, return_inverse=True)
        results = train_gates(
            ridge.encoder(normalize_rows(inputs.text[rows]), None),
            categories(inputs.get_keys(rows)),
            len(categories.names) + 1,
            inverse_indices.reshape(-1, 2),
            [Run(rate, config.seed) for rate in learning_rates],
            training_config,
        )
        return [
            dataclasses.replace(
                ridge, gate=build_gate(arrays, categories), report=ridge.report | {"learning_rate": rate}
            )
            for arrays, rate in zip(results, learning_rates, strict=True)
        ]

    rates = sorted(map(float, config.learning_rates))
    pairs = supervision.pairs
    if len(rates) == 1:
        return train_fusions(pairs, rates)[0]
    development = supervision.development
    if development is None:
        order = np.random.default_rng(config.seed).permutation(len(pairs))
        validation_count = min(max(int(_VALIDATION_FRACTION * len(pairs)), 1), _MAX_DEVELOPMENT_PAIRS)
        development, pairs = np.split(pairs[order], [validation_count])
    candidates = train_fusions(pairs, rates)
    scores, standard_errors = zip(
        *(_score_fusion(fusion, inputs, development, supervision.development_scores) for fusion in candidates),
        strict=True,
    )
    # The one-standard-error rule: select the lowest rate whose score is within one standard error of the best.
    threshold = max(scores) - standard_errors[np.argmax(scores)]
    best_index = next(index for index, score in enumerate(scores) if score >= threshold)
    logger.info("Selected learning rate %g on %s development pairs", rates[best_index], f"{len(development):,}")
    selected = candidates[best_index]
    if supervision.development is None:
        (selected,) = train_fusions(supervision.pairs, [rates[best_index]])
    return dataclasses.replace(
        selected, report=selected.report | {"development": dict(zip(rates, scores, strict=True))}
    )


def _select_categories(inputs: FusionInputs, pairs: IntArray) -> Categories:
    """Return the categories that occur in `pairs`. The gate of any other category would remain untrained."""
    word_to_category = wordnet.load_supersenses() if inputs.categories is None else inputs.categories
    names = {word_to_category.get(lowercase_key(key)) for key in inputs.get_keys(np.unique(pairs))}
    if names == {None} and inputs.categories is not None:
        raise ValueError("no word of the training pairs is in the category file")
    return Categories.from_mapping(word_to_category, sorted(name for name in names if name is not None))


def build_gate(arrays: list[dict[str, Array]], categories: Categories) -> TableGate | SampleGate:
    """Build a gate from one run's result of `train_gates`: the named `arrays` of each part."""
    if "table" in arrays[0]:
        return TableGate([part["table"] for part in arrays], categories)
    return SampleGate([Layer(part["weight"], part["bias"][0], tanh=True) for part in arrays])


def _score_fusion(
    fusion: Fusion, inputs: FusionInputs, pairs: IntArray, ratings: FloatArray | None
) -> tuple[float, float]:
    """Return a development score and its standard error.

    The score is Spearman's correlation with `ratings`. Without ratings, it is the mean reciprocal rank of each word's
    partner among the first `_DISTRACTOR_COUNT` words.
    """
    distractors = np.arange(min(_DISTRACTOR_COUNT, len(inputs.text)) if ratings is None else 0)
    if ratings is None:
        pairs = pairs[:: len(pairs) // _MAX_DEVELOPMENT_PAIRS + 1]
    rows = np.union1d(pairs, distractors)
    vectors = normalize_rows(fusion.apply(inputs.text[rows], inputs.get_keys(rows))[0])
    indices = np.searchsorted(rows, pairs)
    if ratings is not None:
        score = compute_spearman(compute_paired_cosines(vectors[indices[:, 0]], vectors[indices[:, 1]]), ratings) or 0.0
        return score, (1 - score**2) / len(pairs) ** 0.5
    queries = indices.ravel()
    positives = indices[:, ::-1].ravel()
    query_indices = np.arange(len(queries))
    scores = vectors[queries] @ vectors.T
    scores[query_indices, queries] = -np.inf
    reciprocal_ranks = 1 / (scores >= scores[query_indices, positives][:, None]).sum(axis=1)
    return float(reciprocal_ranks.mean()), float(reciprocal_ranks.std() / len(pairs) ** 0.5)
