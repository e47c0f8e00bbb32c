"""`mmfuse evaluate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.output import print_table, to_json
from gensim_mmfuse.cli.query import open_model

if TYPE_CHECKING:
    from gensim_mmfuse.evaluation.scores import Scores

_SCALE_INVARIANT_ROW = "  scale-invariant"
_DERIVED_ROWS = ("six-sets", _SCALE_INVARIANT_ROW)
_BENCHMARK_HELP = (
    "Files of word, word, score; or names. Word pairs: simlex999 and wordsim353 (the default), men, semsim, vissim, "
    "simverb, wordsim-sim, wordsim-rel, card-660, simlex-de, simlex-it, simlex-ru. 'all' stands for six-sets, "
    "rare-neighbors, analogies, sense-rank, color, size, stsb, trec and sst2. Also: feature-norms, concreteness."
)


def evaluate(
    model: shared.Model,
    benchmarks: Annotated[list[str] | None, Argument(metavar="[BENCHMARK]...", help=_BENCHMARK_HELP)] = None,
    against: Annotated[str | None, Option(metavar="MODEL", help="Score this too, and test the difference.")] = None,
    late_fusion: Annotated[
        float | None, Option(metavar="X", help="Mix the text cosine, at this weight, with the visual one.")
    ] = None,
    oov_fallback: Annotated[bool, Option("--oov-fallback", help="Infer vectors for unknown words.")] = False,
    frequency_order: Annotated[
        str | None, Option(metavar="MODEL", help="Take the word ranks for rare-neighbors from this model's row order.")
    ] = None,
    as_json: shared.Json = False,
    trusted: shared.Trusted = False,
) -> None:
    """Score a model on word similarity, neighbors, analogies, perceptual probes and sentence tasks."""
    from gensim_mmfuse.datasets.registry import GENSIM_DATASETS
    from gensim_mmfuse.evaluation.context import EvaluationContext
    from gensim_mmfuse.evaluation.suite import load_benchmarks, run_benchmarks

    loaded_benchmarks = load_benchmarks(benchmarks or list(GENSIM_DATASETS))
    ranked_keys = None if frequency_order is None else open_model(frequency_order, trusted).index_to_key

    def score_source(source: str, late_fusion: float | None = None) -> dict[str, "Scores"]:
        vectors = open_model(source, trusted)
        infers_vectors = oov_fallback or vectors.oov_fallback
        context = EvaluationContext(
            vectors, late_fusion=late_fusion, oov_fallback=infers_vectors, frequency_order=ranked_keys
        )
        return run_benchmarks(context, loaded_benchmarks)

    results = score_source(model, late_fusion)
    if against is None:
        if as_json:
            print(to_json(results))
        else:
            _print_results(results)
        return
    baseline = score_source(against)
    p_value = _compute_p_value(results, baseline)
    if as_json:
        print(to_json({"model": results, "against": baseline, "wilcoxon_p": p_value}))
        return
    _print_results(results, baseline)
    print_table([["Wilcoxon signed-rank p:", p_value]])


def _flatten_results(results: Mapping[str, "Scores"]) -> list[tuple[str, "Scores"]]:
    """List each result, followed by those of its member sets under an indented name."""
    rows = []
    for name, scores in results.items():
        rows.append((name, scores))
        rows += [(f"  {member}", member_scores) for member, member_scores in scores.get("sets", {}).items()]
        if name == "concreteness":
            variant: Scores = {"r2": scores.get("scale_invariant_r2"), "words": scores["words"]}
            rows.append((_SCALE_INVARIANT_ROW, variant | {"total": scores["total"]}))
    return rows


def _compute_p_value(results: Mapping[str, "Scores"], baseline: Mapping[str, "Scores"]) -> float | None:
    """Test the benchmarks whose metric is a correlation, an accuracy, an F1 or an R²; member sets count singly."""
    from gensim_mmfuse.evaluation.scores import LOWER_IS_BETTER, get_metric, get_primary_score
    from gensim_mmfuse.numerics.statistics import compute_wilcoxon_p_value

    def list_scores(side: Mapping[str, "Scores"]) -> list[float | None]:
        unique = {name.strip(): scores for name, scores in _flatten_results(side) if name not in _DERIVED_ROWS}
        return [get_primary_score(scores) for scores in unique.values() if get_metric(scores) not in LOWER_IS_BETTER]

    return compute_wilcoxon_p_value(list_scores(results), list_scores(baseline))


def _print_results(results: Mapping[str, "Scores"], baseline: Mapping[str, "Scores"] | None = None) -> None:
    from gensim_mmfuse.evaluation.scores import LOWER_IS_BETTER, get_metric, get_primary_score, get_scored_count

    baseline_rows = _flatten_results(baseline or {})
    rows = []
    for index, (name, scores) in enumerate(_flatten_results(results)):
        metric = get_metric(scores)
        interval = scores.get("interval")
        rows.append(
            {
                "benchmark": name,
                "metric": f"{metric} (lower is better)" if metric in LOWER_IS_BETTER else metric,
                "score": get_primary_score(scores),
                "against": get_primary_score(baseline_rows[index][1]) if baseline else None,
                "95% interval": interval and "{:.3f} to {:.3f}".format(*interval),
                "known": f"{get_scored_count(scores)}/{scores['total']}",
                "inferred": scores.get("inferred"),
                "mean norm": scores.get("mean_norm"),
                "VIS": scores.get("vis", {}).get("spearman"),
                "ZS": scores.get("zs", {}).get("spearman"),
            }
        )
    header = [name for name in rows[0] if name == "score" or any(row[name] is not None for row in rows)]
    print_table([[row[name] for name in header] for row in rows], header=header)
