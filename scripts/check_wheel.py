"""Install the project with one `pip install` in a new environment outside the checkout, and use it without torch."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SMOKE_TEST = """
import importlib.resources, importlib.util, subprocess, sys
import numpy as np
from gensim.models import Word2Vec
from gensim.similarities.fastss import FastSS, editdist
from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.datasets import wordnet

assert importlib.util.find_spec("torch") is None and importlib.util.find_spec("kernels") is None
words = list(wordnet.load_supersenses())[:500]
assert editdist("otter", "other") == 1 and FastSS(["otter", "heron"], max_dist=1).query("other")[1] == ["otter"]
assert len(Word2Vec([words] * 5, vector_size=8).wv) == 500
for name, dim in ("text", 20), ("vision", 8):
    model = MultimodalKeyedVectors(dim)
    model.add_vectors(words, np.random.default_rng(0).standard_normal((500, dim)))
    model.save_word2vec_format(name + ".txt")
command = [sys.argv[1], "build", "--text", "text.txt", "--vision", "vision.txt"]
assert '[train]"' in subprocess.run(command, capture_output=True, text=True).stderr
subprocess.run([*command, "--method", "ridge"], check=True)
fused = load_vectors("fused.kv", mmap="r")
assert fused.most_similar(fused[words[3]])[0][0] == words[3]
assert (importlib.resources.files("gensim_mmfuse") / "comparison" / "report.html.jinja").is_file()
print(f"The installation works on Python {sys.version.split()[0]}, without torch.")
"""


def check_installation(python: str, requirement: str | None) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as directory:

        def run_command(*command: str | Path) -> None:
            subprocess.run(command, cwd=directory, env=environment, check=True)

        if requirement is None:
            run_command(sys.executable, "-m", "build", "--quiet", "--sdist", "-o", ".", Path(__file__).parent.parent)
            requirement = str(next(Path(directory).glob("*.tar.gz")))
        bin_directory = Path(directory, "venv", "bin")
        run_command(python, "-m", "venv", bin_directory.parent)
        run_command(bin_directory / "pip", "install", "--quiet", requirement)
        run_command(bin_directory / "pip", "check")
        run_command(bin_directory / "python", "-I", "-c", SMOKE_TEST, bin_directory / "mmfuse")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environment")
    parser.add_argument("requirement", nargs="?", help="a URL or absolute path [default: a new source distribution]")
    check_installation(**vars(parser.parse_args()))
