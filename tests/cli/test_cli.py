"""The commands for vectors."""

import itertools
import json
import logging
from pathlib import Path

import numpy as np
import pytest

from gensim_mmfuse import evaluate, fuse, load_vectors
from gensim_mmfuse.cli.output import print_table
from tests.helpers import run_python, write_rows

SOURCES = "--text", "text.txt", "--vision", "vision.bin", "--pairs", "pairs.csv"


@pytest.fixture(autouse=True)
def write_input_files(synthetic_dataset, mmfuse):
    synthetic_dataset.text.save_word2vec_format("text.txt")
    synthetic_dataset.vision.save_word2vec_format("vision.bin", binary=True)
    write_rows(Path("pairs.csv"), synthetic_dataset.pairs)
    write_rows(Path("topics.csv"), synthetic_dataset.test_pairs)


@pytest.mark.slow
def test_build_similar_and_evaluate_match_library(mmfuse, synthetic_dataset):
    output = mmfuse("build", *SOURCES, "--method", "s-gate-vec", "--benchmark", "topics.csv", "--dim", 24)
    expected = fuse(
        synthetic_dataset.text, synthetic_dataset.vision, pairs=synthetic_dataset.pairs, method="s-gate-vec", dim=24
    )
    assert np.array_equal(load_vectors("fused.kv").vectors, expected.vectors)
    scores = evaluate(expected, "topics.csv")
    assert f"{scores['topics.csv']['spearman']:.3f}" in output
    assert json.loads(mmfuse("evaluate", "fused.kv", "topics.csv", "--json")) == scores
    rankings = json.loads(mmfuse("similar", "fused.kv", "W1", "-i", "-n", 3, "--json"))
    assert list(map(tuple, rankings["W1"])) == expected.most_similar("w1", topn=3)
    assert "Wilcoxon" in mmfuse("evaluate", "fused.kv", "topics.csv", "--against", "text.txt")
    assert mmfuse("similar", "fused.kv", "W123", fails=True).startswith(
        "mmfuse: 'W123' is not in the model; did you mean 'w123'"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--method", "best"], "unknown method 'best'"),
        (["--text", "absent.txt"], "absent.txt: no such file"),
        (["--vision", "nan.txt"], "nan.txt: the vector of 'w1' holds NaN"),
        (["--vision", "few.txt"], "too few shared words: 1"),
        (["--pairs", "unknown.csv"], "no usable pairs in unknown.csv"),
        (["--device", "cuda:99"], "no such GPU"),
        (["-o", "absent/fused.kv"], "there is no directory"),
    ],
)
@pytest.mark.slow
def test_failed_build_names_cause_and_keeps_old_output(mmfuse, arguments, cause):
    for name, content in {
        "nan.txt": "w1 nan 1",
        "few.txt": "w1 1 1",
        "unknown.csv": "a,b\n" * 5,
        "fused.kv": "old",
    }.items():
        Path(name).write_text(content)
    assert cause in mmfuse("build", *SOURCES, *arguments, fails=True)
    assert Path("fused.kv").read_text() == "old"


def test_convert_round_trips_through_formats(mmfuse, synthetic_dataset):
    chain = ["text.txt", "a.kv", "b.bin.gz", "c.vec", "d.kv.xz"]
    for source, target in itertools.pairwise(chain):
        mmfuse("convert", source, target)
    mmfuse("convert", chain[-1], "glove.txt", "--format", "glove")
    assert Path("glove.txt").read_text() == Path("text.txt").read_text().partition("\n")[2]
    mmfuse("convert", "glove.txt", "half.kv", "--half")
    assert np.array_equal(load_vectors("half.kv").vectors, synthetic_dataset.text.vectors.astype(np.float16))


def test_evaluate_oov_fallback_scores_every_pair(mmfuse):
    write_rows(Path("rare.csv"), [("w100", "w101", 1), ("w102", "w103", 3), ("w104s", "w105", 2)])
    for options, expected_count in ([], 2), (["--oov-fallback"], 3):
        scores = json.loads(mmfuse("evaluate", "text.txt", "rare.csv", "--json", *options))["rare.csv"]
        assert scores["pairs"] == expected_count


def test_print_table_keeps_text_literal_and_rows_unwrapped(capsys):
    print_table([["[bold]:smile:[/]", 0.5], ["\x1b[2J", None], ["海獭", "x " * 200 + "x"]], header=["[/key]", "score"])
    assert capsys.readouterr().out.splitlines() == [
        "[/key]            score",
        "[bold]:smile:[/]  0.500",
        "'\\x1b[2J'         -",
        "海獭              " + "x " * 200 + "x",
    ]


def test_log_and_error_are_single_literal_lines(mmfuse, capsys):
    name = "[bold]" + "long name " * 15 + ".csv"
    assert mmfuse("evaluate", "text.txt", name, fails=True).startswith(f"mmfuse: {name}: no such file or benchmark")
    logging.getLogger("gensim_mmfuse.io").warning("[/]%s", name)
    assert capsys.readouterr().err == f"[/]{name}\n"


def test_help_imports_no_heavy_library():
    code = "import sys, gensim_mmfuse.cli.app; print(sorted({'numpy', 'gensim', 'torch'} & set(sys.modules)))"
    assert run_python(code).stdout == "[]\n"


def test_missing_extra_error_names_install_command(mmfuse, monkeypatch):
    monkeypatch.setattr("gensim_mmfuse.utils.dependencies.find_spec", lambda module: None)
    assert 'pip install ".[train]"' in mmfuse("build", *SOURCES, fails=True)
