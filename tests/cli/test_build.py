"""`mmfuse build`: modalities, the closing report, and protection of its inputs."""

from pathlib import Path

import numpy as np
import pytest

from gensim_mmfuse import load_vectors
from tests.fusion.synthetic import build_modality, fuse_dataset
from tests.helpers import write_rows

BUILD = "build", "--text", "text.txt", "--vision", "vision.txt", "--method", "ridge", "--benchmark", "topics.csv"


@pytest.fixture(autouse=True)
def input_files(mmfuse, synthetic_dataset):
    synthetic_dataset.text.save_word2vec_format("text.txt")
    synthetic_dataset.vision.save_word2vec_format("vision.txt")
    sound = build_modality(synthetic_dataset, range(200, 450), 7)
    sound.add_vectors([f"unknown{index}" for index in range(12)], sound.vectors[:12].copy())
    sound.save("sound=1.kv")
    write_rows(Path("topics.csv"), synthetic_dataset.test_pairs)


@pytest.mark.slow
def test_build_fuses_scales_and_reports_modalities(mmfuse, synthetic_dataset):
    output = mmfuse(*BUILD, "--modality", "sound=sound=1.kv", "--scale", "vision=0.5")
    expected = fuse_dataset(
        synthetic_dataset, "ridge", modalities={"sound": "sound=1.kv"}, modality_scales={"vision": 0.5}
    )
    assert np.array_equal(load_vectors("fused.kv").vectors, expected.vectors)
    reliabilities = [f"{report['reliability']:.3f}" for report in expected.fusion.report["modalities"].values()]
    assert [line.split() for line in output.splitlines()[-2:]] == [
        ["vision", "300", "0", "0", reliabilities[0], "0.500"],
        ["sound", "250", "12", "0", reliabilities[1], "1.000"],
    ]
    assert "unknown8, unknown9 and 2 more" in output


def test_build_with_vision_none_is_text_only(mmfuse):
    mmfuse(*BUILD, "--vision", "none")
    assert load_vectors("fused.kv").modality_weights("w1") == {"text": 1, "vision": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--modality", "sound.kv"], "--modality must be NAME=SOURCE, got 'sound.kv'"),
        (["--modality", "a=x", "--modality", "a=y"], "--modality names 'a' twice"),
        (["--modality", "sound=absent.kv"], "absent.kv: no such file"),
        (["--scale", "vision=half"], "--scale must be NAME=NUMBER, got 'vision=half'"),
        (["--scale", "sound=2"], "cannot scale 'sound'"),
    ],
)
def test_build_names_invalid_argument(mmfuse, arguments, message):
    assert message in mmfuse(*BUILD, *arguments, fails=True)


@pytest.mark.parametrize(
    "option", ["--text=", "--vision=", "--modality=sound=", "--pairs=", "--dev-pairs=", "--words=", "--benchmark="]
)
def test_build_rejects_output_that_is_an_input(mmfuse, option):
    content = Path("text.txt").read_bytes()
    Path("input.txt").write_bytes(content)
    assert "also" in mmfuse(*BUILD, f"{option}input.txt", "-o", "./input.txt", fails=True)
    assert Path("input.txt").read_bytes() == content
