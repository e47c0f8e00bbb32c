"""Reading, tokenizing and scoring questions."""

import itertools
import json

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.vqa.metrics import compute_vqa_accuracy, normalize_answer
from gensim_mmfuse.vqa.questions import Question, read_questions
from gensim_mmfuse.vqa.tokens import PADDING_ID, Tokenizer, select_word_vectors
from tests.helpers import make_gaussian_rows, write_rows


def make_question(text):
    return Question("1", text, ["yes"], "line 1")


@pytest.mark.parametrize("match_count", range(6))
def test_compute_vqa_accuracy_averages_over_omitted_annotator(match_count):
    answers = ["The two."] * match_count + ["2.5"] * (10 - match_count)
    expected = np.mean([min(subset.count("The two.") / 3, 1) for subset in itertools.combinations(answers, 9)])
    assert compute_vqa_accuracy("2", answers) == pytest.approx(expected)
    assert [compute_vqa_accuracy("Chair", [answer]) for answer in ("chair", "chair, table")] == [1, 0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("A T-shirt!", "t shirt"),
        ("x-ray - scan", "xray scan"),  # a mark beside a space is deleted everywhere
        ("1,000-watt", "1000watt"),
        ("U.S.A.", "usa"),
        ("none\tor\nTen", "0 or 10"),
        ("dont", "don't"),
        ("couldnt've", "couldn't've"),
        ("5 oclock", "5 o'clock"),
        ("garbage_bin, table", "garbage bin table"),
        ("cafe\u0301", "caf\u00e9"),
        *((kept, kept) for kept in ["man's", "were", "shed", "2.5", ".5", "10:30", "$5", "50%", "90°", "b&w", "#1"]),
        *((kept, kept) for kept in ["काला", "कील", "കിളി", "ปู", "a", "+"]),
    ],
)
def test_normalize_answer_follows_official_rules(answer, expected):
    assert normalize_answer(answer) == expected


def test_read_questions_accepts_either_vqa_v2_file(data_directory, tmp_path):
    (source,) = (data_directory / "vqa/vqa2-format-sample").iterdir()
    annotations_path = tmp_path / source.name
    annotations_path.write_bytes(source.read_bytes())
    with pytest.raises(FileNotFoundError, match=r"v2_OpenEnded_mscoco_val2014_questions\.json is missing"):
        read_questions(annotations_path)
    records = json.loads(source.read_text())["annotations"]
    questions_path = tmp_path / "v2_OpenEnded_mscoco_val2014_questions.json"
    questions_path.write_text(json.dumps({"questions": [record | {"question": "Why?"} for record in records]}))
    expected = [(str(record["image_id"]), "Why?", [a["answer"] for a in record["answers"]]) for record in records]
    assert [question[:3] for question in read_questions(questions_path)] == expected
    assert read_questions(annotations_path) == read_questions(questions_path)


@pytest.mark.parametrize(
    "name", ["42", "000000000042.jpg", "COCO_val2014_000000000042.jpg", "val2014/COCO_val2014_000000000042"]
)
def test_read_questions_matches_coco_names_in_image_list(tmp_path, name):
    rows = [("image", "question", "answer"), (42, "why", "a"), (420, "why", "b"), ("000000000042.jpg", "why", "c")]
    questions = read_questions(write_rows(tmp_path / "qa.csv", rows), write_rows(tmp_path / "list.txt", [[name]]))
    assert [question.answers for question in questions] == [["a"], ["c"]]


def test_tokenizer_uses_shared_key_matching():
    keys = ["What", "what", "t-shirt", "t", "shirt", "US", "us", "caf\u00e9", "काला"]
    model = MultimodalKeyedVectors.from_arrays(keys, make_gaussian_rows(len(keys), 4))
    tokenizer, _ = select_word_vectors(model, [make_question("what US us")])
    (token_ids,) = tokenizer.encode_questions([make_question("What T-shirt, US us? Cafe\u0301 unknown काला")])
    expected = ["what", "t-shirt", "US", "us", "caf\u00e9", "काला"]
    assert [tokenizer.words[token_id - 1] for token_id in token_ids if token_id != PADDING_ID] == expected


def test_tokenizer_of_version_1_splits_at_hyphens():
    tokenizer = Tokenizer(["t-shirt", "t", "shirt"], lowercase=True)
    assert tokenizer.encode_questions([make_question("T-shirt")]).tolist() == [[2, 3]]
