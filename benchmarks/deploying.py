"""Print the file size and quality of a model under several `convert` options, as a Markdown table.

usage: python -m benchmarks.deploying MODEL
"""

import sys
import tempfile
from pathlib import Path

from gensim_mmfuse import evaluate, load_vectors

OPTIONS = [
    {"limit": 50_000},
    {"limit": 50_000, "dtype": "float16"},
    {"limit": 50_000, "dtype": "int8"},
    {"limit": 50_000, "dim": 256, "dtype": "int8"},
    {"limit": 50_000, "dim": 128, "dtype": "int8"},
    {"limit": 20_000, "dim": 64, "dtype": "int8"},
]


def format_row(label: str, path: Path) -> str:
    scores = evaluate(load_vectors(path, mmap="r"), ["six-sets", "stsb"], intervals=False)
    pairs = scores["six-sets"]
    cells = [f"{pairs['spearman']:.3f}", f"{pairs['coverage']:.1%}", f"{scores['stsb']['spearman']:.3f}"]
    return f"| {label} | {path.stat().st_size / 1e6:,.1f} MB | {' | '.join(cells)} |"


def main(source: str) -> None:
    model = load_vectors(source, mmap="r")
    print("| Options | File | Six sets | Their pairs known | STS-B |\n" + "|---" * 5 + "|")
    print(format_row(f"the input: {len(model):,} words, {model.vector_size} dimensions", Path(source)))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.kv")
        for options in OPTIONS:
            model.convert(**options).save(path)
            print(format_row("`" + " ".join(f"--{name} {value}" for name, value in options.items()) + "`", path))
        model.subset(model.index_to_key[:2]).save(path)
        print(f"\nA subset of two words takes {path.stat().st_size / 1e3:.1f} KB.")


if __name__ == "__main__":
    main(sys.argv[1])
