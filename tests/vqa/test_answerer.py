"""Training, saving and using a model on images of colored discs. The backbone is random, so nothing is downloaded."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from gensim_mmfuse import MultimodalKeyedVectors, vqa
from gensim_mmfuse.vqa import storage
from tests.helpers import COLORS, ROOT, make_gaussian_rows, write_rows
from tests.vision.backbones import DEVICES

HEADER = "question", "answer", "image_id"


@pytest.fixture(scope="module")
def vectors():
    return MultimodalKeyedVectors.from_arrays(["what", "Color", "shape", "is", "it", "red"], make_gaussian_rows(6, 16))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Questions about the first two of the three images of each of three colors."""
    images = [(color, f"{color}{index}") for color in COLORS[:3] for index in range(2)]
    rows = [row for color, name in images for row in [("What color is it?", color, name), ("what shape", "disc", name)]]
    return write_rows(tmp_path_factory.mktemp("questions") / "qa.csv", [HEADER, *rows * 4])


@pytest.fixture(scope="module")
def model_path(table, image_directory, vectors, backbone):
    vqa.train(table, image_directory, vectors, backbone=backbone, epochs=3).save(table.with_name("model"))
    return table.with_name("model")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("glimpses", [None, 2])
@pytest.mark.slow
def test_commands_train_evaluate_and_ask(mmfuse, table, image_directory, vectors, backbone, glimpses, device):
    vectors.save("words.kv")
    Path("list.txt").write_text("red1\nblue0.png\n")
    inputs = table, "--images", image_directory, "--device", device
    options = ["--backbone", backbone, "--epochs", 3, *(["--glimpses", glimpses] if glimpses else [])]
    mmfuse("vqa", "train", *inputs, "--vectors", "words.kv", *options, "-o", "model")
    assert json.loads(mmfuse("vqa", "evaluate", "model", *inputs, "--json"))["accuracy"] > 0.9
    assert (
        json.loads(mmfuse("vqa", "evaluate", "model", *inputs, "--image-list", "list.txt", "--json"))["questions"] == 16
    )

    unseen_image = image_directory / "green/green2.png"
    output = mmfuse("vqa", "ask", "model", unseen_image, "Which color?", "--attention", "heatmap.png", "--json")
    ranking = json.loads(output)["Which color?"]
    assert ranking[0][0] == "green"
    assert Image.open("heatmap.png").size == (120 * (glimpses or 1), 96)
    clone = vqa.train(table, image_directory, vectors, backbone=backbone, glimpses=glimpses, epochs=3, device=device)
    assert dict(clone.ask(unseen_image, "Which color?")) == pytest.approx(dict(ranking), abs=1e-3)


def test_train_enables_attention_by_image_count(table, image_directory, vectors, backbone, monkeypatch):
    for min_images, glimpses, expected in (7, None, 0), (6, None, 2), (6, 0, 0):
        monkeypatch.setattr("gensim_mmfuse.vqa.training.MIN_IMAGES_FOR_ATTENTION", min_images)
        model = vqa.train(table, image_directory, vectors, backbone=backbone, glimpses=glimpses, epochs=1)
        assert model.config.glimpses == expected


@pytest.mark.parametrize("fusion", vqa.FUSIONS)
@pytest.mark.slow
def test_save_tags_every_tensor_and_round_trips(table, image_directory, vectors, backbone, fusion, tmp_path):
    options = {"fusion": fusion, "glimpses": 1, "sizes": vqa.Sizes(8, 6, 2, 0.1), "grid": 4, "epochs": 1}
    model = vqa.train(table, image_directory, vectors, backbone=backbone, device="cpu", **options)
    assert {name for key in model.network.state_dict() for name in key.split(".")} <= storage._NETWORK_TAGS.keys()
    model.save(tmp_path / "model")
    loaded = vqa.Answerer.load(tmp_path / "model", "cpu")
    assert loaded.config == model.config
    image = image_directory / "red/red2.png"
    assert dict(loaded.ask(image, "what color")) == pytest.approx(dict(model.ask(image, "what color")))


@pytest.mark.parametrize("fusion", vqa.FUSIONS)
def test_save_keeps_version_1_file_unchanged(fusion, tmp_path):
    path = ROOT / f"tests/stored/46c2512/vqa-{fusion}.safetensors"
    vqa.Answerer.load(path, "cpu").save(tmp_path / "copy")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "copy"), safetensors.torch.load_file(path))
    with safetensors.safe_open(tmp_path / "copy", "pt") as actual, safetensors.safe_open(path, "pt") as expected:
        assert actual.metadata()["version"] == "1"
        assert json.loads(actual.metadata()["content"]) == json.loads(expected.metadata()["content"])


def test_predict_writes_official_results_format(mmfuse, model_path, image_directory):
    Path("test2015").mkdir()
    for image_id, color in enumerate(["red", "blue"], 1):
        shutil.copy(image_directory / f"{color}/{color}0.png", f"test2015/COCO_test2015_{image_id:012}.png")
    questions = {2000: "What color is it?", 1000: "What color is it?", 1001: "What shape?", 1002: "Pourquoi ?"}
    records = [{"question_id": key, "image_id": key // 1000, "question": text} for key, text in questions.items()]
    questions_path = Path("v2_OpenEnded_mscoco_test2015_questions.json")
    questions_path.write_text(json.dumps({"questions": records}))
    arguments = "vqa", "predict", model_path, questions_path, "--images", "test2015"
    mmfuse(*arguments, "-o", "results.json")
    results = json.loads(Path("results.json").read_text())
    assert [result["question_id"] for result in results] == list(questions)
    assert [result["answer"] for result in results[:3]] == ["blue", "red", "disc"]
    Path("list.txt").write_text("COCO_test2015_000000000002.jpg\n")
    assert json.loads(mmfuse(*arguments, "--image-list", "list.txt")) == [{"question_id": 2000, "answer": "blue"}]


@pytest.mark.parametrize(
    ("header", "expected_id"), [(("question", "image"), 0), (("question", "image", "question_id"), 7)]
)
def test_predict_reads_table_without_answers(model_path, image_directory, tmp_path, header, expected_id):
    path = write_rows(tmp_path / "questions.csv", [header, ("what color", "red0", 7)[: len(header)]])
    assert vqa.Answerer.load(model_path).predict(path, image_directory) == [
        {"question_id": expected_id, "answer": "red"}
    ]


def test_commands_reject_output_that_is_an_input(mmfuse, model_path, table, image_directory, vectors):
    for source in model_path, table:
        shutil.copy(source, ".")
    shutil.copytree(image_directory / "red", "images")
    vectors.save("words.kv")
    Path("list.txt").write_text("red1\n")
    contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    inputs = "qa.csv", "--images", "images", "--image-list", "list.txt"
    commands = {
        ("train", *inputs, "--vectors", "words.kv", "-o"): ["qa.csv", "words.kv", "list.txt", "images/red0.png"],
        ("predict", "model", *inputs, "-o"): ["model", "qa.csv", "list.txt", "images/red0.png"],
        ("ask", "model", "images/red0.png", "what", "--attention"): ["model", "images/red0.png"],
    }
    for arguments, outputs in commands.items():
        for output in outputs:
            assert f"cannot write {output}" in mmfuse("vqa", *arguments, output, fails=True)
    assert {path: path.read_bytes() for path in contents} == contents


def test_commands_name_cause_of_invalid_input(mmfuse, model_path, image_directory):
    image = image_directory / "green/green0.png"
    write_rows(Path("qa.csv"), [HEADER, ("what", "red", "red0"), ("what", "red", "absent")])
    write_rows(Path("unanswered.csv"), [("question", "image"), ("what", "red0")])
    safetensors.torch.save_file({}, "newer", {"format": "gensim_mmfuse.vqa", "version": "3"})
    for arguments, cause in {
        ("evaluate", model_path, "qa.csv", "--images", image_directory): "qa.csv, line 3: the image 'absent' is not in",
        ("evaluate", model_path, "unanswered.csv", "--images", image_directory): "image, question and answer",
        ("ask", model_path, "absent.png", "what"): "absent.png: No such file",
        ("ask", model_path, image, " ? "): "the question is empty",
        ("ask", model_path, image, "pourquoi"): "contain no word of 'pourquoi'",
        ("ask", "qa.csv", image, "what"): "cannot load qa.csv",
        ("ask", "newer", image, "what"): "upgrade gensim_mmfuse",
    }.items():
        assert cause in mmfuse("vqa", *arguments, fails=True)
