"""`evaluate`: every benchmark, by name."""

import errno
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.datasets.registry import DATA_SETS, GENSIM_DATASETS, PAIR_BENCHMARKS, PAPER_BENCHMARKS
from gensim_mmfuse.evaluation import neighbors, prediction, sentences, similarity
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores
from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.utils.types import FilePath, Key, Paths, to_path_list

# Each loader reads a benchmark's data, and returns the function that scores a model on it.
_LOADERS: dict[str, Callable[[], Benchmark]] = {
    "six-sets": similarity.load_six_sets,
    "rare-neighbors": lambda: neighbors.score_rare_neighbors,
    "analogies": neighbors.load_analogies,
    "sense-rank": lambda: neighbors.score_sense_rank,
    "color": partial(prediction.load_probe, "coda-colors", target_count=11),
    "size": partial(prediction.load_probe, "things-size", target_count=1),
    "stsb": partial(sentences.load_sentence_similarity, "stsb-dev"),
    "trec": partial(sentences.load_classification, "trec-train", "trec-test"),
    "sst2": partial(sentences.load_classification, "sst2-train", "sst2-test"),
    "feature-norms": prediction.load_feature_norms,
    "concreteness": prediction.load_concreteness,
}
_GROUPS = {"all": ("six-sets", "rare-neighbors", "analogies", "sense-rank", "color", "size", "stsb", "trec", "sst2")}


def _load_benchmark(name: FilePath) -> Benchmark:
    if name in _LOADERS:
        return _LOADERS[str(name)]()
    if name in GENSIM_DATASETS or name in DATA_SETS or Path(name).expanduser().exists():
        return similarity.load_pair_benchmark(name)
    names = ", ".join([*_GROUPS, *_LOADERS, *PAIR_BENCHMARKS])
    raise FileNotFoundError(errno.ENOENT, f"no such file or benchmark (the names are {names})", str(name))


def _expand_groups(names: Paths) -> list[FilePath]:
    members = (member for name in to_path_list(names) for member in (_GROUPS[str(name)] if name in _GROUPS else [name]))
    return list(dict.fromkeys(members))


def split_benchmark_names(names: Paths) -> tuple[list[str], list[str]]:
    """Return the sets of word pairs among `names`, or else the paper's six, and the other benchmarks."""
    names = _expand_groups(names)
    pair_names = [os.fspath(name) for name in names if name not in _LOADERS]
    if "six-sets" in names or not pair_names:
        pair_names = list(dict.fromkeys([*PAPER_BENCHMARKS, *pair_names]))
    return pair_names, [str(name) for name in names if name in _LOADERS and name != "six-sets"]


def load_benchmarks(names: Paths) -> dict[str, Benchmark]:
    """Read the data of every benchmark once, so that an invalid file fails before any scoring."""
    return {os.fspath(name): _load_benchmark(name) for name in _expand_groups(names)}


def run_benchmarks(context: EvaluationContext, benchmarks: Mapping[str, Benchmark]) -> dict[str, Scores]:
    """Score one model on loaded benchmarks."""
    return {name: score_model(context) for name, score_model in track_progress(benchmarks.items(), "Evaluating")}


def evaluate(
    model: KeyedVectors,
    benchmarks: Paths = tuple(GENSIM_DATASETS),
    *,
    visual_words: Collection[str] | None = None,
    late_fusion: float | None = None,
    intervals: bool = True,
    oov_fallback: bool | None = None,
    frequency_order: Sequence[Key] | None = None,
) -> dict[str, Scores]:
    """Score any `KeyedVectors` on named benchmarks, or on files of two words and a score a row.

    Parameters
    ----------
    model : KeyedVectors
        gensim's or this package's.
    benchmarks : str, path-like or iterable of them, default=("simlex999", "wordsim353")
        Files, and the names in docs/evaluation.md. "all" stands for "six-sets", "rare-neighbors", "analogies",
        "sense-rank", "color", "size", "stsb", "trec" and "sst2".
    visual_words : collection of str, optional
        The words that have images. A fused model knows its own.
    late_fusion : float, optional
        Score word pairs by this weight times the text cosine, plus the remaining weight times the visual cosine.
    intervals : bool, default=True
        Whether to compute bootstrap intervals.
    oov_fallback : bool, optional
        Whether unknown words get vectors from `infer_vectors`, instead of being left out. By default, the model's
        attribute of that name.
    frequency_order : sequence of keys, optional
        The keys, most frequent first, for "rare-neighbors". By default, the model's row order.

    Returns
    -------
    dict
        A dict for each benchmark. It has one metric ("spearman", "accuracy", "r2", "f1", "rare_fraction" or "rank"),
        and how many "pairs", "words", "questions" or "texts" of the "total" were known, also as "coverage". Word pairs
        have the 95% "interval" too and, if the visual words are known, "vis" and "zs": the scores of the pairs whose
        two words have images, and of the others.
    """
    context = EvaluationContext(
        model,
        visual_words=visual_words,
        late_fusion=late_fusion,
        intervals=intervals,
        oov_fallback=getattr(model, "oov_fallback", False) if oov_fallback is None else oov_fallback,
        frequency_order=None if frequency_order is None else list(frequency_order),
    )
    return run_benchmarks(context, load_benchmarks(benchmarks))
