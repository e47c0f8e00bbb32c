"""Fitting and scoring methods, their controls and saved models."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from gensim_mmfuse.comparison.analysis import analyze_weights, load_concreteness_ratings
from gensim_mmfuse.comparison.results import MIN_SUBSET_PAIRS, PAIR_SUBSETS, CurvePoint, ModelKind, Results
from gensim_mmfuse.datasets import wordnet
from gensim_mmfuse.datasets.pairs import MIN_PAIRS
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores, compute_mean
from gensim_mmfuse.evaluation.similarity import score_pairs
from gensim_mmfuse.evaluation.suite import run_benchmarks
from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.methods import registry
from gensim_mmfuse.fusion.pipeline import FusionPipeline
from gensim_mmfuse.io.word_tables import Pairs
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.numerics.statistics import compute_wilcoxon_p_value
from gensim_mmfuse.utils import defaults

logger = logging.getLogger(__name__)

# Every comparison has the default and the paper's best gate, with their controls.
REFERENCE_METHODS = (defaults.METHOD, "m-gate-vec")
_CONTROL_SUFFIXES = {"true": "", "none": ", text only", "shuffled": ", shuffled images"}
_PAIR_FRACTIONS = (0.2, 0.4, 0.6, 0.8)
_NEIGHBOR_COUNT = 6
_WHITENING_WORD_COUNT = 100_000

type _Run = dict[str, Scores]


class _Variant(NamedTuple):
    """A method, with true, shuffled or no other modalities, trained on all pairs or on `pair_count` of them."""

    method: str
    modalities: Literal["true", "none", "shuffled"] = "true"
    pair_count: int | None = None


def _is_gated(method: str) -> bool:
    return method == defaults.METHOD or registry.get_method(method).default_pairs is not None


def _compute_run_mean(run: _Run) -> float | None:
    return compute_mean(scores["spearman"] for scores in run.values())


def _iter_controls(first_method: str) -> Iterator[_Variant]:
    for method in dict.fromkeys([first_method, *REFERENCE_METHODS]):
        if _is_gated(method):
            yield _Variant(method, "none")
        yield _Variant(method, "shuffled")


class Experiment:
    """One comparison.

    Parameters
    ----------
    pipeline : FusionPipeline
        The sources, loaded for the methods to run and for `REFERENCE_METHODS`.
    config : FusionConfig
        The hyperparameters, with the first seed.
    benchmarks : mapping
        Rated word pairs by name, scored for every seed.
    tasks : mapping
        Other benchmarks by name, scored for the first seed.
    examples : sequence of str
        The words whose neighbors are listed.
    seed_count : int
        The number of fits of each method and control.
    """

    def __init__(
        self,
        pipeline: FusionPipeline,
        config: FusionConfig,
        *,
        benchmarks: Mapping[str, Pairs],
        tasks: Mapping[str, Benchmark],
        examples: Sequence[str],
        seed_count: int,
    ) -> None:
        self._pipeline = pipeline
        self._config = config
        self._benchmarks = benchmarks
        self._tasks = tasks
        self._seeds = range(config.seed, config.seed + seed_count)
        self._inputs = pipeline.get_inputs(defaults.METHOD)
        self._visual_words = self._inputs.get_keys(self._inputs.require_vision().rows)
        self._concreteness = load_concreteness_ratings()
        self._categories = self._inputs.categories or wordnet.load_supersenses()
        # Only these rows are fused where no neighbor is needed; row 0 keeps the set from being empty.
        rows = [pipeline.vocabulary.find_pair_rows(pairs.words).ravel() for pairs in benchmarks.values()]
        self._scored_rows = np.union1d(np.concatenate(rows).clip(0), [0])
        example_rows = pipeline.vocabulary.find_rows(examples)
        example_keys = self._inputs.get_keys(example_rows[example_rows >= 0])
        self._examples = [str(key) for key in example_keys or self._visual_words[:3]]
        self._results: Results = {
            "text": "",
            "vision": "",
            "modalities": {},
            "seeds": seed_count,
            "benchmarks": list(benchmarks),
            "subset_benchmarks": {},
            "tasks": list(tasks),
            "models": {},
            "weights": {},
            "neighbours": {},
            "training_size": {},
        }

    def run(self, methods: Sequence[str], saved_models: Mapping[str, MultimodalKeyedVectors]) -> Results:
        """Score the inputs, `methods`, `saved_models` and the controls. The caller fills in the sources' names."""
        methods = list(dict.fromkeys([*methods, *REFERENCE_METHODS]))
        results = self._results
        text_run = self._score_pairs(self._pipeline.text)
        results["subset_benchmarks"] = {
            subset: [name for name, scores in text_run.items() if scores[subset]["pairs"] >= MIN_SUBSET_PAIRS]
            for subset in PAIR_SUBSETS
        }
        self._add_model("text", "input", self._pipeline.text)
        vision = MultimodalKeyedVectors.from_arrays(self._visual_words, self._inputs.require_vision().centered_vectors)
        self._add_model("vision", "input", vision)
        for method in methods:
            self._add_variant(_Variant(method))
        for name, model in saved_models.items():
            logger.info("Scoring %s", name)
            self._add_model(f"{name} (saved)" if name in results["models"] else name, "saved", model)
        self._add_model("whitened text", "control", self._whiten_text())
        for control in _iter_controls(methods[0]):
            self._add_variant(control)
        self._add_p_values()
        for method in filter(_is_gated, methods):
            if method != defaults.METHOD:
                results["training_size"][method] = self._compute_learning_curve(method)
        return results

    def _whiten_text(self) -> MultimodalKeyedVectors:
        inputs = self._inputs
        frequent_vectors = normalize_rows(inputs.text[inputs.frequency_order[:_WHITENING_WORD_COUNT]])
        whitening = PCA(1 - 1e-5, whiten=True, svd_solver="covariance_eigh").fit(frequent_vectors)
        rows = np.arange(len(inputs.keys)) if self._tasks else self._scored_rows
        vectors = whitening.transform(normalize_rows(inputs.text[rows]))
        return MultimodalKeyedVectors.from_arrays(inputs.get_keys(rows), vectors)

    def _fuse(self, variant: _Variant, seed: int, *, all_rows: bool = False) -> MultimodalKeyedVectors:
        config = dataclasses.replace(self._config, seed=seed)
        inputs = self._pipeline.get_inputs(variant.method)
        if variant.modalities == "none":
            inputs = inputs.replace_modalities({})
        elif variant.modalities == "shuffled":
            shuffled = {name: vectors.shuffle_labels(seed) for name, vectors in inputs.modalities.items()}
            inputs = inputs.replace_modalities(shuffled)
        if variant.pair_count is not None:
            supervision = inputs.require_supervision()
            indices = np.random.default_rng(seed).permutation(len(supervision.pairs))[: variant.pair_count]
            pairs = supervision.pairs[np.sort(indices)]
            inputs = dataclasses.replace(inputs, supervision=dataclasses.replace(supervision, pairs=pairs))
        fusion = registry.fit_method(variant.method, inputs, config)
        return self._pipeline.apply(fusion, inputs, config, None if all_rows else self._scored_rows)

    def _score_pairs(self, model: MultimodalKeyedVectors, *, intervals: bool = False) -> _Run:
        context = EvaluationContext(model, visual_words=self._visual_words, intervals=intervals)
        run = {name: score_pairs(context, pairs) for name, pairs in self._benchmarks.items()}
        if self._has_only_visual_words(model):
            for scores in run.values():  # only its VIS scores are comparable with the other models'
                scores["spearman"] = scores["interval"] = None
        return run

    def _has_only_visual_words(self, model: MultimodalKeyedVectors) -> bool:
        return len(model) < len(self._inputs.keys) and model.index_to_key == self._visual_words

    def _add_variant(self, variant: _Variant) -> None:
        label = variant.method + _CONTROL_SUFFIXES[variant.modalities]
        kind: ModelKind = "method" if variant.modalities == "true" else "control"

        def fit_seed(seed: int, *, all_rows: bool = False) -> MultimodalKeyedVectors:
            logger.info("Fitting %s, seed %d", label, seed)
            return self._fuse(variant, seed, all_rows=all_rows)

        model = fit_seed(self._seeds[0], all_rows=kind == "method" or bool(self._tasks))
        self._add_model(label, kind, model, fit_seed)

    def _add_model(
        self,
        label: str,
        kind: ModelKind,
        model: MultimodalKeyedVectors,
        fit_seed: Callable[[int], MultimodalKeyedVectors] | None = None,
    ) -> None:
        """Record the results of `model`, and those of `fit_seed` for the remaining seeds."""
        results = self._results
        context = EvaluationContext(model, intervals=False, frequency_order=self._inputs.keys)
        if kind != "control" and label != "vision":
            results["neighbours"][label] = self._list_neighbors(context)
        has_weights = kind == "saved" or (kind == "method" and _is_gated(label))
        if has_weights and (analysis := analyze_weights(model, self._categories, self._concreteness)):
            results["weights"][label] = analysis

        scores = self._score_pairs(model, intervals=True)
        runs = [scores, *(self._score_pairs(fit_seed(seed)) for seed in self._seeds[1:] if fit_seed)]
        mean_by_seed = list(map(_compute_run_mean, runs))
        for name in scores:
            scores[name]["spearman"] = compute_mean(run[name]["spearman"] for run in runs)
            for subset in PAIR_SUBSETS:
                scores[name][subset]["spearman"] = compute_mean(run[name][subset]["spearman"] for run in runs)
        vis_mean, zs_mean = (
            compute_mean(scores[name][subset]["spearman"] for name in results["subset_benchmarks"][subset])
            for subset in PAIR_SUBSETS
        )
        results["models"][label] = {
            "kind": kind,
            "mean": compute_mean(mean_by_seed),
            "mean_by_seed": mean_by_seed,
            "vis_mean": vis_mean,
            "zs_mean": zs_mean,
            "scores": scores,
            "tasks": {} if self._has_only_visual_words(model) else run_benchmarks(context, self._tasks),
            "wilcoxon_p": {},
        }

    def _list_neighbors(self, context: EvaluationContext) -> dict[str, list[str]]:
        model = context.search_model
        rows = context.vocabulary.find_rows(self._examples).tolist()
        return {
            word: [str(key) for key, _ in model.most_similar(context.model.index_to_key[row], topn=_NEIGHBOR_COUNT)]
            for word, row in zip(self._examples, rows, strict=True)
            if row >= 0
        }

    def _add_p_values(self) -> None:
        models = self._results["models"]
        correlations = {label: [scores["spearman"] for scores in models[label]["scores"].values()] for label in models}
        for label, summary in models.items():
            for baseline in "text", "ridge":
                if baseline in models and summary["mean"] is not None:
                    summary["wilcoxon_p"][baseline] = compute_wilcoxon_p_value(
                        correlations[label], correlations[baseline]
                    )

    def _compute_learning_curve(self, method: str) -> list[CurvePoint]:
        """Return the mean score against the number of training pairs, as in the paper's Figure 3."""
        logger.info("Fitting %s on fewer pairs", method)
        total = len(self._pipeline.get_inputs(method).require_supervision().pairs)
        curve: list[CurvePoint] = []
        for pair_count in sorted({max(round(fraction * total), MIN_PAIRS) for fraction in _PAIR_FRACTIONS} - {total}):
            models = (self._fuse(_Variant(method, pair_count=pair_count), seed) for seed in self._seeds)
            means = map(_compute_run_mean, map(self._score_pairs, models))
            curve.append({"pairs": pair_count, "mean": compute_mean(means)})
        return [*curve, {"pairs": total, "mean": self._results["models"][method]["mean"]}]
