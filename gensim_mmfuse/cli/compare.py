"""`mmfuse compare`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.output import print_table, to_json
from gensim_mmfuse.cli.query import open_model
from gensim_mmfuse.utils import defaults

if TYPE_CHECKING:
    from gensim_mmfuse.comparison.results import Results


def compare(
    text: shared.Text = defaults.TEXT,
    vision: shared.Vision = defaults.VISION,
    modality: shared.Modalities = None,
    scale: shared.Scales = None,
    pairs: shared.Pairs = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeatable or comma-separated. [default: all; with --model, the default method]"),
    ] = None,
    model: Annotated[
        list[str] | None, Option("--model", metavar="FILE", help="Score a saved model too. Repeatable.")
    ] = None,
    benchmark: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A file, or any name that evaluate takes. Repeatable. [default: the paper's six]"),
    ] = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="Number of fits of each method.")] = 3,
    report: Annotated[str, Option(metavar="FILE", help="Path of the HTML page.")] = "report.html",
    json_path: Annotated[
        str | None, Option("--json", metavar="FILE", help="Path of the results as JSON. [default: beside the page]")
    ] = None,
    example: Annotated[list[str] | None, Option(metavar="WORD", help="Show this word's neighbors.")] = None,
    dim: shared.Dim = None,
    vision_dim: shared.VisionDim = None,
    words: shared.Words = None,
    dev_pairs: shared.DevPairs = None,
    categories: shared.Categories = None,
    device: shared.Device = "auto",
    trusted: shared.Trusted = False,
) -> None:
    """Compare methods and saved models with each other, and with text-only and shuffled controls."""
    from gensim_mmfuse.utils.dependencies import require_modules

    require_modules("the report", "jinja2", "matplotlib")
    from gensim_mmfuse.comparison.experiment import REFERENCE_METHODS, Experiment
    from gensim_mmfuse.comparison.report import render_report
    from gensim_mmfuse.evaluation.similarity import read_benchmark
    from gensim_mmfuse.evaluation.suite import load_benchmarks, split_benchmark_names
    from gensim_mmfuse.fusion.config import FusionConfig
    from gensim_mmfuse.fusion.methods.registry import METHODS
    from gensim_mmfuse.fusion.pipeline import FusionPipeline
    from gensim_mmfuse.io.streams import check_writable, open_atomic_output

    if shared.parse_source(vision) is None:
        raise ValueError("compare needs a --vision source; it scores the text-only controls itself")
    modalities = shared.parse_modalities(modality)
    json_path = json_path or str(Path(report).with_suffix(".json"))
    if Path(json_path).expanduser().resolve() == Path(report).expanduser().resolve():
        raise ValueError(f"--report and --json must be different files, got {report} for both")
    input_paths = [text, vision, *modalities.values(), pairs, model, benchmark, words, dev_pairs, categories]
    for path in report, json_path:
        check_writable(path, inputs=input_paths)

    config = FusionConfig(device=device, dim=dim, vision_dim=vision_dim, modality_scales=shared.parse_scales(scale))
    methods = list(dict.fromkeys(",".join(method or ([defaults.METHOD] if model else METHODS)).split(",")))
    pair_names, task_names = split_benchmark_names(benchmark or [])
    benchmarks = {name: read_benchmark(name) for name in pair_names}
    tasks = load_benchmarks(task_names)
    saved_models = {source: open_model(source, trusted) for source in model or []}
    pipeline = FusionPipeline(
        text,
        vision,
        [*methods, *REFERENCE_METHODS],
        device,
        benchmarks=pair_names,
        words=shared.read_word_list(words),
        pairs=pairs,
        dev_pairs=dev_pairs,
        categories=categories,
        modalities=modalities,
        modality_scales=config.modality_scales,
    )
    if "dispersion" in methods and pipeline.vision and pipeline.vision.dispersion is None:
        if method:
            pipeline.vision.require_dispersion()
        methods.remove("dispersion")
    experiment = Experiment(
        pipeline, config, benchmarks=benchmarks, tasks=tasks, examples=example or shared.EXAMPLES, seed_count=seeds
    )

    fusion_logger = logging.getLogger("gensim_mmfuse.fusion")
    fusion_logger.setLevel(logging.WARNING)  # the experiment logs one line for each fit
    try:
        results = experiment.run(methods, saved_models)
    finally:
        fusion_logger.setLevel(logging.NOTSET)
    results["text"] = text
    results["vision"] = vision
    sources = {**defaults.MODALITIES, **modalities}
    results["modalities"] = {name: str(sources.get(name)) for name in pipeline.modalities if name != "vision"}
    _print_results(results)
    for path, serialize in (json_path, to_json), (report, render_report):
        with open_atomic_output(path) as stream:
            stream.write(serialize(results).encode())
    print(f"\nWrote {report} and {json_path}")


def _print_results(results: "Results") -> None:
    from gensim_mmfuse.evaluation.scores import get_primary_score

    rows = [
        [
            label,
            *(scores["spearman"] for scores in summary["scores"].values()),
            summary["mean"],
            summary["vis_mean"],
            summary["zs_mean"],
        ]
        for label, summary in results["models"].items()
    ]
    print_table(rows, header=["model", *(Path(name).name for name in results["benchmarks"]), "mean", "VIS", "ZS"])
    if results["tasks"]:
        summaries = {label: summary["tasks"] for label, summary in results["models"].items() if summary["tasks"]}
        print()
        print_table(
            ([label, *map(get_primary_score, tasks.values())] for label, tasks in summaries.items()),
            header=["model", *results["tasks"]],
        )
