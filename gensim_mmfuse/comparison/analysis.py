"""Wang et al.'s analysis of the modality weights."""

import collections
import logging

import numpy as np

from gensim_mmfuse.comparison.results import WeightAnalysis, WeightSummary
from gensim_mmfuse.datasets.registry import locate_dataset
from gensim_mmfuse.io.word_tables import read_ratings
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors.base import get_weight_attribute
from gensim_mmfuse.numerics.statistics import compute_spearman
from gensim_mmfuse.utils.types import IntArray
from gensim_mmfuse.utils.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_MIN_CATEGORY_SIZE = 5
_MIN_RATED_WORDS = 4
_EXAMPLE_COUNT = 8
_MIN_WEIGHT = 1e-9


def load_concreteness_ratings() -> list[tuple[str, float]]:
    """Load the USF concreteness ratings, or warn and return none if they cannot be downloaded."""
    try:
        return read_ratings(locate_dataset("usf-concreteness"))
    except OSError as error:
        logger.warning("The analysis omits concreteness: %s", error)
        return []


def analyze_weights(
    model: MultimodalKeyedVectors, word_to_category: dict[str, str], concreteness: list[tuple[str, float]]
) -> WeightAnalysis | None:
    """Summarize the weights overall, by category and by concreteness. Return None if `model` has no visual weights."""
    model.align_attributes()
    attributes = {name: get_weight_attribute(name) for name in ("text", "vision", *model.modality_names)}
    if not all(attribute in model.expandos for attribute in attributes.values()):
        return None
    weights = {name: model.expandos[attribute].astype(float) for name, attribute in attributes.items()}
    is_gated = weights["text"] > 0  # unlike an unfilled row, a zero vector or a word from `add_vector`
    if not is_gated.any():
        return None
    ratios = weights["text"] / weights["vision"].clip(_MIN_WEIGHT)
    vocabulary = Vocabulary(model.key_to_index)

    def summarize_rows(rows: IntArray | list[int]) -> WeightSummary:
        text = float(weights["text"][rows].mean())
        vision = float(weights["vision"][rows].mean())
        return {"text": text, "vision": vision, "ratio": text / vision if vision > _MIN_WEIGHT else None}

    rows_by_category = collections.defaultdict(list)
    for word, category in word_to_category.items():
        if (row := vocabulary.find_row(word)) >= 0 and is_gated[row]:
            rows_by_category[category].append(row)
    categories = {
        name: summarize_rows(rows) for name, rows in rows_by_category.items() if len(rows) >= _MIN_CATEGORY_SIZE
    }

    rated_rows = vocabulary.find_rows(word for word, _ in concreteness)
    is_known = (rated_rows >= 0) & is_gated[rated_rows]
    rated_rows = rated_rows[is_known]
    has_ratings = len(rated_rows) >= _MIN_RATED_WORDS
    gated_rows = np.flatnonzero(is_gated)
    example_rows = np.unique(rated_rows) if has_ratings else gated_rows
    varies = bool(weights["vision"].any() and np.ptp(np.log(ratios[gated_rows])) > 1e-4)
    example_rows = example_rows[np.argsort(ratios[example_rows], kind="stable")] if varies else example_rows[:0]
    analysis: WeightAnalysis = {
        **summarize_rows(gated_rows),
        "modalities": {name: float(values[gated_rows].mean()) for name, values in weights.items()},
        "varies": varies,
        "categories": dict(sorted(categories.items(), key=lambda item: item[1]["ratio"] or np.inf)),
        "most_visual": [str(model.index_to_key[row]) for row in example_rows[:_EXAMPLE_COUNT]],
        "most_textual": [str(model.index_to_key[row]) for row in example_rows[::-1][:_EXAMPLE_COUNT]],
    }
    if has_ratings:
        ratings = np.array([rating for _, rating in concreteness])[is_known]
        lower_quartile, upper_quartile = np.percentile(ratings, [25, 75])
        analysis["abstract"] = summarize_rows(rated_rows[ratings <= lower_quartile])
        analysis["concrete"] = summarize_rows(rated_rows[ratings >= upper_quartile])
        analysis["ratio_vs_concreteness"] = compute_spearman(ratios[rated_rows], ratings) if varies else None
    return analysis
