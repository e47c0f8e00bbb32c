"""The manual's examples run on small substitutes for the files that they name, and its links resolve."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.sources import huggingface, loader
from tests.helpers import COLORS, ROOT, SMALL_BACKBONE, make_gaussian_rows, write_rows

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory, image_directory):
    directory = tmp_path_factory.mktemp("manual")
    rng = np.random.default_rng(0)
    words = list(dict.fromkeys([*huggingface.list_frequent_words()[:4000], *COLORS, "violin", "lemon", "colour"]))
    model = MultimodalKeyedVectors.from_arrays(words, make_gaussian_rows(len(words), 32))
    model.save_word2vec_format(directory / "glove.txt", write_header=False)
    write_rows(directory / "my_pairs.csv", [(*rng.choice(words[500:], 2), score % 7) for score in range(60)])
    write_rows(directory / "words.txt", zip(COLORS))
    write_rows(
        directory / "questions.csv",
        [("image", "question", "answer"), *((f"{color}0", "what colour", color) for color in COLORS)],
    )
    write_rows(
        directory / "scenes.csv",
        [("image", "name", *"xywh"), *((index // 4, color, index, index, 5, 5) for index, color in enumerate(COLORS))],
    )
    (directory / "corpus").mkdir()
    write_rows(directory / "corpus" / "part.txt", rng.choice(words, (3000, 20)))
    shutil.copy(image_directory / "red/red0.png", directory / "picture.png")
    (directory / "photos").symlink_to(image_directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, example_files, mmfuse, monkeypatch, tmp_path):
    shutil.copytree(example_files, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.setitem(loader._ALIASES, "imagenet21k", f"timm:{SMALL_BACKBONE}")
    namespace = {}
    for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "mmfuse":
                mmfuse(*arguments)
            elif program == "python":
                subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            else:
                assert program in ("make", "pip", "torchrun")  # tested separately


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", CODE_BLOCK.sub("", page.read_text("utf-8"))):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
