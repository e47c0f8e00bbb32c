"""Word-similarity benchmarks."""

import functools
from collections.abc import Mapping

import numpy as np

from gensim_mmfuse.datasets.registry import PAPER_BENCHMARKS, locate_dataset
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores, compute_mean, count_coverage
from gensim_mmfuse.io.word_tables import Pairs, read_pairs
from gensim_mmfuse.numerics.statistics import compute_paired_cosines, compute_spearman, compute_spearman_interval
from gensim_mmfuse.utils.types import FilePath, Float64Array, IntArray

_PAIRS_PER_BATCH = 4096


def read_benchmark(name: FilePath) -> Pairs:
    """Read the rated pairs of a named data set or of a file."""
    return read_pairs(locate_dataset(name), need_scores=True)


def _get_weighted_parts(context: EvaluationContext, vectors: Float64Array) -> list[tuple[float, Float64Array]]:
    """Return the column blocks whose cosines are summed, each with its weight."""
    text_weight = context.late_fusion
    if text_weight is None:
        return [(1.0, vectors)]
    if not hasattr(context.model, "get_modality_columns") or not 0 <= text_weight <= 1:
        raise ValueError(f"late_fusion needs a fused model and a text weight from 0 to 1, got {text_weight}")
    weights = {"text": text_weight, "vision": 1 - text_weight}
    return [(weight, vectors[:, context.model.get_modality_columns(name)]) for name, weight in weights.items()]


def _compute_similarities(context: EvaluationContext, vectors: Float64Array, indices: IntArray) -> Float64Array:
    similarities = np.zeros(len(indices))
    for weight, part in _get_weighted_parts(context, vectors):
        for start in range(0, len(indices), _PAIRS_PER_BATCH):
            batch = slice(start, start + _PAIRS_PER_BATCH)
            similarities[batch] += weight * compute_paired_cosines(part[indices[batch, 0]], part[indices[batch, 1]])
    return similarities.round(12)  # rounding errors must not break ties, such as between pairs of a word with itself


def score_ranking(context: EvaluationContext, predictions: Float64Array, ratings: Float64Array) -> Scores:
    """Return Spearman's correlation and, unless the context disables it, its interval."""
    interval = compute_spearman_interval(predictions, ratings) if context.intervals else None
    return {"spearman": compute_spearman(predictions, ratings), "interval": interval, "pairs": len(ratings)}


def score_pairs(context: EvaluationContext, pairs: Pairs) -> Scores:
    """Score the known pairs; also apart those whose two words have images ("vis") and the others ("zs")."""
    word_to_index: dict[str, int] = {}
    indices = np.array([[word_to_index.setdefault(word, len(word_to_index)) for word in pair] for pair in pairs.words])
    vectors, is_known_word = context.get_vectors(list(word_to_index))
    is_known = is_known_word[indices].all(axis=1)
    indices = indices[is_known]
    ratings = np.array(pairs.scores)[is_known]
    predictions = _compute_similarities(context, vectors, indices)

    scores = score_ranking(context, predictions, ratings) | count_coverage(is_known, "pairs")
    rows = context.vocabulary.find_rows(word_to_index)[indices]
    if context.oov_fallback:
        scores["inferred"] = int((rows < 0).any(axis=1).sum())
    if context.has_image is not None:
        is_visual = context.has_image[rows].all(axis=1)
        scores["vis"] = score_ranking(context, predictions[is_visual], ratings[is_visual])
        scores["zs"] = score_ranking(context, predictions[~is_visual], ratings[~is_visual])
    return scores


def _score_mean(context: EvaluationContext, pairs_by_name: Mapping[str, Pairs]) -> Scores:
    sets = {name: score_pairs(context, pairs) for name, pairs in pairs_by_name.items()}
    pair_count = sum(scores["pairs"] for scores in sets.values())
    total = sum(scores["total"] for scores in sets.values())
    mean = compute_mean(scores["spearman"] for scores in sets.values())
    return {"spearman": mean, "pairs": pair_count, "total": total, "coverage": pair_count / total, "sets": sets}


def load_pair_benchmark(name: FilePath) -> Benchmark:
    """Load the benchmark for a named data set or a file of rated pairs."""
    return functools.partial(score_pairs, pairs=read_benchmark(name))


def load_six_sets() -> Benchmark:
    """Load the mean correlation over the six sets of Wang et al. (2018)."""
    return functools.partial(_score_mean, pairs_by_name={name: read_benchmark(name) for name in PAPER_BENCHMARKS})
