"""The result of a benchmark."""

from collections.abc import Iterable
from typing import Literal, TypedDict

import numpy as np

from gensim_mmfuse.utils.types import Array

type Metric = Literal["spearman", "accuracy", "f1", "r2", "rare_fraction", "rank"]

_METRICS: tuple[Metric, ...] = ("spearman", "accuracy", "f1", "r2", "rare_fraction", "rank")
LOWER_IS_BETTER: tuple[Metric, ...] = ("rare_fraction", "rank")


class Scores(TypedDict, total=False):
    """One metric, which is None where it is undefined, and the counts behind it."""

    spearman: float | None
    accuracy: float | None
    f1: float | None
    r2: float | None
    rare_fraction: float | None
    rank: float | None

    interval: list[float] | None  # 95% bootstrap interval of `spearman`
    pairs: int  # the count that was scored, under one of these four names
    words: int
    questions: int
    texts: int
    total: int
    coverage: float
    inferred: int  # pairs with a word that has no key, given `oov_fallback`

    vis: "Scores"
    zs: "Scores"
    sets: dict[str, "Scores"]
    categories: dict[str, float]
    mean_norm: float
    scale_invariant_r2: float


def get_metric(scores: Scores) -> Metric:
    """Return the name of the metric in `scores`."""
    return next(metric for metric in _METRICS if metric in scores)


def get_primary_score(scores: Scores) -> float | None:
    """Return the value of the metric in `scores`."""
    return scores[get_metric(scores)]


def get_scored_count(scores: Scores) -> int:
    """Return how many pairs, words, questions or texts of `scores["total"]` were scored."""
    return scores.get("pairs") or scores.get("words") or scores.get("questions") or scores.get("texts", 0)


def count_coverage(is_known: Array, unit: Literal["pairs", "words", "questions", "texts"]) -> Scores:
    """Return the count and the fraction of true values in `is_known`."""
    scores = Scores()
    scores[unit] = int(is_known.sum())
    scores["total"] = len(is_known)
    scores["coverage"] = scores[unit] / max(len(is_known), 1)
    return scores


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there is none."""
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None
