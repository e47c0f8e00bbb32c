"""Run benchmark suites and print a Markdown table of speed ratios."""

import argparse
import pkgutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import BenchmarkInputs
from benchmarks.machine import describe_machine
from benchmarks.timing import Result, format_duration

# Imported when they run, so that a suite needs only its own peers.
SUITES = {
    "single": "search:time_single_queries",
    "held": "search:time_held_matrix",
    "batch": "search:time_batches",
    "fused": "search:time_fused_model",
    "peers": "search:time_quantized_peers",
    "graph": "search:time_knn_graph",
    "analogies": "search:time_analogies",
    "scaling": "search:time_scaling",
    "files": "files:time_files",
    "startup": "files:time_startup",
    "applying": "gates:time_gate_application",
    "sweep": "gates:time_gate_sweep",
    "methods": "methods:time_methods",
    "images": "vision:time_feature_extraction",
    "skipgram": "skipgram:time_skipgram",
    "mutan": "vision:time_mutan",
    "downstream": "downstream:time_downstream",
    "inference": "unknown_words:time_inference",
    "fasttext": "unknown_words:time_fasttext_loading",
    "cuda": "cuda:time_cuda",
}


def _format_times(seconds: list[float]) -> str:
    percentiles = np.percentile(seconds, [50, 99]) if len(seconds) >= 90 else []
    return " / ".join(map(format_duration, [np.mean(seconds), *percentiles]))


def _format_row(result: Result) -> str:
    ratio = f"**{result.ratio:.1f}×**"
    cells = [
        result.job,
        ratio,
        _format_times(result.seconds),
        result.peer,
        _format_times(result.peer_seconds),
        result.note,
    ]
    return f"| {' | '.join(cells)} |"


def _draw_chart(results: list[Result], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure((9, 0.6 + 0.22 * len(results)), layout="constrained").subplots()
    axes.barh(range(len(results)), [result.ratio - 1 for result in results], left=1, color="#2b6a99")
    for index, result in enumerate(results):
        axes.text(max(result.ratio, 1), index, f" {result.ratio:.1f}× {result.peer}", fontsize=8, va="center")
    axes.set_yticks(range(len(results)), [result.job.replace("`", "") for result in results], fontsize=8)
    axes.set(xscale="log", xlim=(0.6, 500), ylim=(len(results), -1), xlabel="times as fast as the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("text", nargs="?", help="real vectors in frequency order, such as spacy:en_core_web_lg")
    parser.add_argument("--fused", help="a model that was built from them; by default one is built now")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=[name for name in SUITES if name != "cuda"])
    parser.add_argument("--chart", help="also draw the ratios to this PNG file")
    arguments = parser.parse_args()
    if arguments.text is None and arguments.only != ["cuda"]:
        parser.error("text is required for every suite except cuda")
    results = []
    print("| Job | Ratio of means | Our time: mean / median / p99 | Peer | Its time | Notes |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as workspace:
        inputs = BenchmarkInputs(arguments.text, arguments.fused, Path(workspace))
        for name in arguments.only:
            for result in pkgutil.resolve_name(f"benchmarks.{SUITES[name]}")(inputs):
                results.append(result)
                print(_format_row(result), flush=True)
    print("", *(f"- {line}" for line in describe_machine()), sep="\n")
    if arguments.chart:
        _draw_chart(results, arguments.chart)


main()
