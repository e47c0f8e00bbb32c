"""`mmfuse build`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from gensim_mmfuse.cli import options as shared
from gensim_mmfuse.cli.convert import check_model_output, write_model
from gensim_mmfuse.cli.output import print_table
from gensim_mmfuse.utils import defaults

if TYPE_CHECKING:
    from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
    from gensim_mmfuse.transforms.report import ModalityReport

_MAX_LISTED_LABELS = 10


def build(
    text: shared.Text = defaults.TEXT,
    vision: shared.Vision = defaults.VISION,
    modality: shared.Modalities = None,
    scale: shared.Scales = None,
    pairs: shared.Pairs = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME",
            help="anchored; the paper's {m,c,s}-gate-{val,vec}; "
            "or conc, ridge, mapping, dispersion, svd, cca, autoencoder.",
        ),
    ] = defaults.METHOD,
    dim: shared.Dim = None,
    output: shared.Output = "fused.kv",
    vision_dim: shared.VisionDim = None,
    words: shared.Words = None,
    benchmark: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Score on this, and train on none of its words. [default: simlex999, wordsim353]"),
    ] = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    dev_pairs: shared.DevPairs = None,
    categories: shared.Categories = None,
    learning_rate: Annotated[
        list[float] | None, Option(metavar="X", help="A candidate learning rate for the paper's gates.")
    ] = None,
    epochs: Annotated[int, Option(metavar="N", help="For the paper's gates.")] = 5,
    batch_size: Annotated[int, Option(metavar="N", help="For the paper's gates.")] = 25,
    negatives: Annotated[str, Option(metavar="KIND", help="For the paper's gates: hardest or random.")] = "hardest",
    score: Annotated[str, Option(metavar="KIND", help="For the paper's gates: cosine or dot.")] = "cosine",
) -> None:
    """Fuse text vectors with visual ones and any other modalities, and save the model."""
    from gensim_mmfuse.datasets.registry import GENSIM_DATASETS
    from gensim_mmfuse.fusion.config import FusionConfig, Negatives, Score
    from gensim_mmfuse.fusion.pipeline import FusionPipeline

    modalities = shared.parse_modalities(modality)
    benchmarks = benchmark or list(GENSIM_DATASETS)
    check_model_output(output, [text, vision, *modalities.values(), pairs, dev_pairs, categories, words, benchmarks])
    config = FusionConfig(
        seed=seed,
        device=device,
        dim=dim,
        vision_dim=vision_dim,
        learning_rates=learning_rate or FusionConfig.learning_rates,
        epochs=epochs,
        batch_size=batch_size,
        negatives=cast(Negatives, negatives),
        score=cast(Score, score),
        modality_scales=shared.parse_scales(scale),
    )
    pipeline = FusionPipeline(
        text,
        shared.parse_source(vision),
        [method],
        device,
        benchmarks=benchmarks,
        words=shared.read_word_list(words),
        pairs=pairs,
        dev_pairs=dev_pairs,
        categories=categories,
        modalities=modalities,
        modality_scales=config.modality_scales,
    )
    fused = pipeline.fuse(method, config)
    write_model(fused, output)
    _print_scores(pipeline.text, fused, benchmarks)
    print()
    _print_neighbors(fused)
    if fused.fusion is not None and (reports := fused.fusion.report["modalities"]):
        print()
        _print_modalities(reports, float(fused.expandos["text_weight"].mean()))


def _print_scores(text: MultimodalKeyedVectors, fused: MultimodalKeyedVectors, benchmarks: list[str]) -> None:
    from gensim_mmfuse import evaluate

    # Score the same words on both sides, also for a method that covers only the words with images.
    baseline = text if len(fused) == len(text) else text.subset(fused.index_to_key)
    text_scores, fused_scores = (evaluate(model, benchmarks, intervals=False) for model in (baseline, fused))
    rows = [
        [name, text_scores[name]["spearman"], scores["spearman"], f"{scores['pairs']}/{scores['total']}"]
        for name, scores in fused_scores.items()
    ]
    print_table([["Spearman", "text only", "fused", "pairs"], *rows])


def _print_neighbors(model: MultimodalKeyedVectors) -> None:
    words = [word for word in shared.EXAMPLES if word in model.key_to_index] or model.index_to_key[:3]
    print_table([f"{word}:", ", ".join(str(key) for key, _ in model.most_similar(word, topn=6))] for word in words)


def _print_modalities(reports: dict[str, ModalityReport], mean_text_weight: float) -> None:
    label_rows = []
    for name, report in reports.items():
        for description, labels in ("unmatched", report["unmatched_labels"]), ("dropped", report["dropped_labels"]):
            if labels:
                remainder = len(labels) - _MAX_LISTED_LABELS
                suffix = f" and {remainder:,} more" if remainder > 0 else ""
                label_rows.append([f"{description} {name} labels:", ", ".join(labels[:_MAX_LISTED_LABELS]) + suffix])
    if label_rows:
        print_table(label_rows)
        print()
    rows: list[list[str | float | None]] = [
        ["modality", "matched labels", "unmatched", "dropped", "held-out reliability", "mean weight"],
        ["text", None, None, None, None, mean_text_weight],
    ]
    for name, report in reports.items():
        counts = report["labels"], len(report["unmatched_labels"]), len(report["dropped_labels"])
        rows.append([name, *(f"{count:,}" for count in counts), report.get("reliability"), report["mean_weight"]])
    print_table(rows)
