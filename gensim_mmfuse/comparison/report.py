"""The results of a comparison as one self-contained HTML page."""

import base64
import io
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gensim_mmfuse.comparison.results import MIN_SUBSET_PAIRS, CurvePoint, ModelSummary, Results, WeightAnalysis
from gensim_mmfuse.evaluation.scores import LOWER_IS_BETTER, get_metric, get_primary_score

_COLORS = {"input": "#8a8f98", "method": "#2b6a99", "saved": "#3c8c5a", "control": "#d08c2e"}
_MAX_CATEGORIES = 60


def _create_axes(height: float) -> tuple[Figure, Axes]:
    figure = Figure((7.5, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encode_figure(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _plot_means(models: dict[str, ModelSummary]) -> str:
    models = {label: model for label, model in models.items() if model["mean"] is not None}
    figure, axes = _create_axes(0.8 + 0.25 * len(models))
    for index, model in enumerate(models.values()):
        means = [mean for mean in model["mean_by_seed"] if mean is not None]
        axes.plot(means, [index] * len(means), "o", color=_COLORS[model["kind"]], alpha=0.7)
    axes.set_yticks(range(len(models)), list(models))
    axes.set(ylim=(len(models), -1), xlabel="mean Spearman correlation, a dot for each seed")
    axes.grid(axis="y", alpha=0.3)
    return _encode_figure(figure)


def _plot_learning_curves(curves: dict[str, list[CurvePoint]]) -> str:
    figure, axes = _create_axes(3.2)
    for method, curve in curves.items():
        axes.plot(
            "pairs", "mean", "o-", label=method, data={key: [point.get(key) for point in curve] for key in curve[0]}
        )
    axes.set(xlabel="training pairs", ylabel="mean Spearman correlation")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _encode_figure(figure)


def _plot_categories(weights: dict[str, WeightAnalysis]) -> str | None:
    weights = {label: analysis for label, analysis in weights.items() if analysis["varies"] and analysis["categories"]}
    if not weights:
        return None
    names = list(next(iter(weights.values()))["categories"])[:_MAX_CATEGORIES]
    figure, axes = _create_axes(1 + 0.17 * len(names))
    for label, analysis in weights.items():
        ratios = {name: summary["ratio"] for name, summary in analysis["categories"].items()}
        relative_ratios = [(ratios.get(name) or float("nan")) / (analysis["ratio"] or 1) for name in names]
        axes.plot(relative_ratios, range(len(names)), "o", markersize=4, label=label)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(ylim=(len(names), -1), xlabel="text-to-vision ratio, relative to all words (left: more visual)")
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _encode_figure(figure)


def render_report(results: Results) -> str:
    """Return the page. It escapes all text, and loads no other resource."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "score": lambda value: "-" if value is None else f"{value:.3f}",
        "file_name": lambda name: Path(name).name,
        "metric": get_metric,
        "primary_score": get_primary_score,
    }
    with matplotlib.rc_context({"text.parse_math": False}):  # a user's category may contain a dollar sign
        plots = {
            "means": _plot_means(results["models"]),
            "size": _plot_learning_curves(results["training_size"]),
            "categories": _plot_categories(results["weights"]),
        }
    template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        results, plots=plots, min_subset_pairs=MIN_SUBSET_PAIRS, lower_is_better=LOWER_IS_BETTER
    )
