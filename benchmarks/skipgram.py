"""Skip-gram compared with gensim's `Word2Vec`, on the same tokenized file with the same settings."""

import time
from collections.abc import Iterator

import numpy as np
from gensim.models import KeyedVectors, Word2Vec

from benchmarks.grounding import write_scene_files
from benchmarks.inputs import BenchmarkInputs
from benchmarks.timing import Result
from gensim_mmfuse import evaluate, load_vectors
from gensim_mmfuse.datasets.registry import PAPER_BENCHMARKS
from gensim_mmfuse.skipgram import SkipGram, TextFiles
from gensim_mmfuse.threads import get_num_threads


def _format_scores(vectors: KeyedVectors) -> str:
    results = evaluate(vectors, PAPER_BENCHMARKS, intervals=False)
    scores = {name: results[name]["spearman"] for name in PAPER_BENCHMARKS}
    return f"six sets {np.mean(list(scores.values())):.3f}, MEN {scores['men']:.3f}, SemSim {scores['semsim']:.3f}"


def time_skipgram(inputs: BenchmarkInputs) -> Iterator[Result]:
    corpus_path = inputs.workspace / "tokens.txt"
    lines = (" ".join(tokens) for tokens in TextFiles(inputs.data_directory / "corpus") if tokens)
    corpus_path.write_text("\n".join(lines), encoding="utf-8")
    settings = {"corpus_file": str(corpus_path), "sg": 1, "vector_size": 300, "epochs": 3, "workers": get_num_threads()}

    def time_training(cls: type, **options: object) -> tuple[list[float], str]:
        start = time.perf_counter()
        vectors = cls(**settings, **options).wv
        return [time.perf_counter() - start], _format_scores(vectors)

    vision = load_vectors("imagenet21k")
    scenes = write_scene_files(inputs.data_directory, inputs.workspace)
    SkipGram([vision.index_to_key[:50]] * 5, vision=vision)  # compile first
    gensim_seconds, gensim_scores = time_training(Word2Vec)
    for name, options in {
        "skip-gram, 13M tokens, 300-d, 3 epochs": {},
        "the same, with model A": {"vision": vision},
        "the same, with model B": {"vision": vision, "model": "B"},
        "the same, with objects and bilinear geometry": {"scenes": scenes, "geometry": "numbers", "merge": "bilinear"},
    }.items():
        seconds, scores = time_training(SkipGram, **options)
        note = scores if options else f"{scores}; gensim {gensim_scores}"
        yield Result(name, "gensim, text only", seconds, gensim_seconds, note)
