"""The table of docs/skipgram.md: `python -m benchmarks.grounding DATA`, where DATA is the directory of MMFUSE_DATA."""

import csv
import json
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from gensim_mmfuse import evaluate
from gensim_mmfuse.datasets.registry import PAPER_BENCHMARKS
from gensim_mmfuse.evaluation.similarity import read_benchmark
from gensim_mmfuse.skipgram import SkipGram, TextFiles
from gensim_mmfuse.skipgram.scenes import read_scenes
from gensim_mmfuse.threads import get_num_threads

SEEDS = 1, 2, 3


def read_vrd_rows(directory: Path) -> list[tuple]:
    names = json.loads((directory / "objects.json").read_text())
    rows = []
    for split in "train", "test":
        for image, relations in json.loads((directory / f"annotations_{split}.json").read_text()).items():
            for entry in (relation[role] for relation in relations for role in ("subject", "object")):
                top, bottom, left, right = entry["bbox"]
                rows.append((image, names[entry["category"]], left, top, right, bottom))
    return list(dict.fromkeys(rows))


def read_open_images_rows(directory: Path) -> list[tuple]:
    names = dict(
        line.split(";")[:2] for line in (directory / "class-descriptions-boxable.csv").read_text().splitlines()
    )
    return [
        (row["image_id"], names[row["entity"]], row["xmin"], row["ymin"], row["xmax"], row["ymax"])
        for file in sorted(directory.glob("within_image_objects_*.csv"))
        for row in csv.DictReader(file.read_text().splitlines())
    ]


def write_scene_files(data_directory: Path, workspace: Path) -> list[Path]:
    for name, read_rows in ("vrd", read_vrd_rows), ("openimages-2.5vrd", read_open_images_rows):
        with (workspace / f"{name}.csv").open("w", newline="") as out:
            csv.writer(out).writerows(
                [("image", "name", "xmin", "ymin", "xmax", "ymax"), *read_rows(data_directory / "scenes" / name)]
            )
    return [*sorted(workspace.glob("*.csv")), data_directory / "scenes/vg-sample/objects.json"]


def build_variants(data_directory: Path, workspace: Path) -> dict[str, dict]:
    objects = {"scenes": write_scene_files(data_directory, workspace)}
    direct = {"vision": "imagenet21k"}
    coco = {"scenes": sorted((data_directory / "scenes/coco256/annotations").glob("*.json"))}
    pixels = coco | {"images": data_directory / "scenes/coco256/images"}
    spatial = [(geometry, merge) for geometry in ("numbers", "flags") for merge in ("concat", "bilinear")]
    return {
        "text only": {},
        "objects": objects,
        **{f"objects, {kind}, {merge}": objects | {"geometry": kind, "merge": merge} for kind, merge in spatial},
        "direct, model A": direct,
        "direct, model B": direct | {"model": "B"},
        "ensemble: objects and A": objects | direct,
        "sequential: objects": objects | {"sequential": True},
        "sequential: direct": direct | {"sequential": True},
        "sequential: both": objects | direct | {"sequential": True},
        "COCO: objects": coco,
        "COCO: masked image": pixels | {"context": "masked"},
        "COCO: patches": pixels | {"context": "patches"},
        "COCO: patches, numbers": pixels | {"context": "patches", "geometry": "numbers"},
    }


def score_variant(data_directory: Path, options: dict, seed: int, scene_words: list[list[str]]) -> list[float]:
    with threadpool_limits(1):
        vectors = SkipGram(TextFiles(data_directory / "corpus"), epochs=3, workers=1, seed=seed, **options).wv
        scores = evaluate(vectors, [*PAPER_BENCHMARKS, "feature-norms", "concreteness"], intervals=False)
    row = [np.mean([scores[name]["spearman"] for name in PAPER_BENCHMARKS])]
    row += [scores["men"]["spearman"], scores["semsim"]["spearman"]]
    for words in scene_words:
        results = evaluate(vectors, PAPER_BENCHMARKS, visual_words=words, intervals=False)
        parts = [results[name]["vis"] for name in PAPER_BENCHMARKS]
        parts = [part for part in parts if part["spearman"] is not None]
        row.append(np.average([part["spearman"] for part in parts], weights=[part["pairs"] for part in parts]))
    return [*row, scores["feature-norms"]["f1"], scores["concreteness"]["r2"]]


def main(data_directory: Path) -> None:
    os.environ["MMFUSE_DATA"] = str(data_directory)
    with tempfile.TemporaryDirectory() as workspace, ProcessPoolExecutor(get_num_threads()) as pool:
        variants = build_variants(data_directory, Path(workspace))
        words = [read_scenes(variants[name]["scenes"]).names for name in ("objects", "COCO: objects")]
        pairs = [{word.lower() for word in pair} for name in PAPER_BENCHMARKS for pair in read_benchmark(name).words]
        counts = [sum(map(set(names).issuperset, pairs)) for names in words]
        print(f"| Model | Six sets | MEN | SemSim | {counts[0]} scene pairs | {counts[1]} COCO pairs |", end="")
        print(" Feature norms | Concreteness |\n" + "|---" * 8 + "|")
        runs = {
            name: [pool.submit(score_variant, data_directory, variants[name], seed, words) for seed in SEEDS]
            for name in variants
        }
        for name, futures in runs.items():
            columns = np.array([future.result() for future in futures]).T
            print(f"| {name} |", *(f"{c.mean():.3f} ± {c.std(ddof=1):.3f} |" for c in columns), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
