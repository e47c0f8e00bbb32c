"""`mmfuse compare` and its report."""

import html.parser
import json
from pathlib import Path

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors, evaluate, fuse
from gensim_mmfuse.utils import defaults
from tests.helpers import write_rows

SOURCES = "--text", "text.kv", "--vision", "vision.kv", "--pairs", "pairs.csv"


@pytest.fixture(autouse=True)
def text_model(synthetic_dataset, mmfuse, monkeypatch):
    """Write the input files. The text model's last word is markup, and the nearest neighbor of w1."""
    monkeypatch.setattr(defaults, "MODALITIES", {})
    ratings = [(f"w{row}", row) for row in range(40)]
    monkeypatch.setattr("gensim_mmfuse.comparison.experiment.load_concreteness_ratings", lambda: ratings)
    text = synthetic_dataset.text
    model = MultimodalKeyedVectors.from_arrays([*text.index_to_key, "<b>"], text[[*text.index_to_key, "w1"]])
    model.save("text.kv")
    synthetic_dataset.vision.save("vision.kv")
    write_rows(Path("pairs.csv"), synthetic_dataset.pairs)
    write_rows(Path("topics.csv"), synthetic_dataset.test_pairs)
    return model


def parse_html(path):
    """Return the start tags and the text nodes of a page."""
    tags = []
    texts = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path(path).read_text(encoding="utf-8"))
    return tags, texts


@pytest.mark.slow
def test_compare_reports_methods_saved_models_and_controls(mmfuse, synthetic_dataset, text_model):
    ridge_model = fuse(text_model, synthetic_dataset.vision, method="ridge")
    ridge_model.save("[bold]mine.kv")
    write_rows(Path("categories.csv"), [(f"w{row}", ["<script>", "$a_"][row % 2]) for row in range(600)])
    for name, count in ("few.csv", 5), ("many.csv", 30):  # pairs of words with images
        write_rows(Path(name), [(f"w{240 + row}", f"w{270 + row}", row % 7) for row in range(count)])
    benchmarks = ["topics.csv", "few.csv", "many.csv"]
    output = mmfuse(
        *("compare", *SOURCES, "--method", "c-gate-vec,ridge,conc", "--model", "[bold]mine.kv"),
        *(f"--benchmark={name}" for name in [*benchmarks, "sense-rank"]),
        *("--seeds", 2, "--example", "W1", "--categories", "categories.csv"),
    )
    results = json.loads(Path("report.json").read_text())
    models = results["models"]
    for method in defaults.METHOD, "m-gate-vec", "c-gate-vec":
        assert {"whitened text", method, f"{method}, text only", f"{method}, shuffled images"} <= models.keys()
    expected_mean = np.mean([scores["spearman"] for scores in evaluate(ridge_model, benchmarks).values()])
    for label in "ridge", "[bold]mine.kv":
        assert models[label]["mean"] == pytest.approx(expected_mean)
        assert models[label]["vis_mean"] == pytest.approx(models[label]["scores"]["many.csv"]["vis"]["spearman"])
        assert models[label]["tasks"] == evaluate(ridge_model, "sense-rank")
        assert results["neighbours"][label]["w1"] == [key for key, _ in ridge_model.most_similar("w1", topn=6)]
        assert f"\n{label} " in output
    assert results["subset_benchmarks"] == {"vis": ["many.csv"], "zs": ["topics.csv"]}
    pair_count = sum(not 240 <= int(second[1:]) < 300 for _, second in synthetic_dataset.pairs)
    for method in "c-gate-vec", "m-gate-vec":
        curve = results["training_size"][method]
        assert len(curve) == 5
        assert curve[-1] == {"pairs": pair_count, "mean": models[method]["mean"]}

    tags, texts = parse_html("report.html")
    assert any(text.startswith("<b>, w") for text in texts)
    assert not {"script", "link"} & {name for name, _ in tags}
    assert [attributes["src"][:10] for name, attributes in tags if name == "img"] == ["data:image"] * 3


@pytest.mark.parametrize("option", ["--report", "--json"])
@pytest.mark.parametrize("path", ["text.kv", "vision.kv", "pairs.csv", "topics.csv", "mine.kv"])
@pytest.mark.slow
def test_compare_rejects_output_that_is_input(mmfuse, text_model, option, path):
    text_model.save("mine.kv")
    content = Path(path).read_bytes()
    arguments = "--benchmark", "topics.csv", "--model", "mine.kv", option, path
    assert f"cannot write {path}" in mmfuse("compare", *SOURCES, *arguments, fails=True)
    assert Path(path).read_bytes() == content


def test_compare_rejects_one_path_for_both_outputs(mmfuse):
    assert "must be different files" in mmfuse("compare", *SOURCES, "--report", "out.json", fails=True)
