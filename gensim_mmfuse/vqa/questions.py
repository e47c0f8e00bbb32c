"""Reading questions about images from a table or from VQA v2's JSON files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from gensim_mmfuse.io.json_files import is_json, read_json
from gensim_mmfuse.io.tables import read_table
from gensim_mmfuse.io.word_tables import read_words
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.vision.images import get_image_id

_IMAGE_COLUMNS = ("image", "imageid", "file", "filename", "path")
_ANSWER_COLUMNS = ("answer", "answers")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


class Question(NamedTuple):
    """A question about an image."""

    image: str
    text: str
    answers: Sequence[str]  # one for each annotator
    location: str  # for error messages
    question_id: int | str = 0


class _QuestionRecord(TypedDict):
    question_id: int
    image_id: int
    question: str


class _AnnotationRecord(TypedDict):
    question_id: int
    answers: list[str]


def read_questions(
    path: FilePath, image_list: FilePath | None = None, *, require_answers: bool = True
) -> list[Question]:
    """Read a table of questions, or either JSON file of a VQA v2 split.

    Parameters
    ----------
    path : path
        The file.
    image_list : path, optional
        A file with one image name on each line. Questions about other images are omitted.
    require_answers : bool, default=True
        If False, answers are not read.

    Returns
    -------
    list of Question
        At least one question, in file order.
    """
    questions = _read_vqa_json(path, require_answers) if is_json(path) else _read_question_table(path, require_answers)
    if image_list is not None:
        image_ids = set(map(get_image_id, read_words(image_list)))
        questions = [question for question in questions if get_image_id(question.image) in image_ids]
    if not questions:
        raise ValueError(f"{path} has no questions" + (f" about the images of {image_list}" if image_list else ""))
    return questions


def get_split_paths(path: FilePath) -> tuple[Path, Path]:
    """Return the paths of a VQA split's questions and annotations, by their published names, given either one."""

    def to_questions_name(match: re.Match[str]) -> str:
        return f"{match[1] or ''}OpenEnded_{match[2]}questions" if match[2] else f"{match[1] or ''}questions"

    path = Path(path).expanduser()
    questions_name = re.sub(r"(v2_)?(mscoco.*)?annotations", to_questions_name, path.name)
    annotations_name = questions_name.replace("OpenEnded_", "").replace("questions", "annotations")
    return path.parent / questions_name, path.parent / annotations_name


def _read_question_table(path: FilePath, require_answers: bool) -> list[Question]:
    table = read_table(path, {*_IMAGE_COLUMNS, *_ANSWER_COLUMNS, "question", "questionid"})

    def read_column(names: Sequence[str]) -> list[str]:
        if not (columns := table.find_columns(names)):
            expected = "image, question and answer" if require_answers else "image and question"
            raise ValueError(f"{table.get_location()}: a header must name the columns {expected}")
        return table.get_words(columns[0])

    images = read_column(_IMAGE_COLUMNS)
    texts = read_column(["question"])
    answers = [[answer] for answer in read_column(_ANSWER_COLUMNS)] if require_answers else [[]] * len(texts)
    question_ids: Sequence[int | str] = range(len(texts))
    if not require_answers and table.find_columns(["questionid"]):
        cells = read_column(["questionid"])
        question_ids = list(map(int, cells)) if all(map(_INTEGER.fullmatch, cells)) else cells
    return list(map(Question, images, texts, answers, map(table.get_location, range(len(texts))), question_ids))


def _read_vqa_json(path: FilePath, require_answers: bool) -> list[Question]:
    questions_path, annotations_path = get_split_paths(path)
    for required_path in [questions_path, annotations_path] if require_answers else [questions_path]:
        if not required_path.exists():
            raise FileNotFoundError(
                f"{path}: the other file of this VQA split is needed, but {required_path} is missing"
            )

    def convert_annotations(content: dict[str, list[_AnnotationRecord]]) -> dict[int, list[str]]:
        return {record["question_id"]: record["answers"] for record in content["annotations"]}

    def convert_questions(content: dict[str, list[_QuestionRecord]]) -> list[Question]:
        return [
            Question(
                str(record["image_id"]),
                record["question"],
                answers.get(record["question_id"], []),
                f"{questions_path}, question {record['question_id']}",
                record["question_id"],
            )
            for record in content["questions"]
            if record["question_id"] in answers or not require_answers
        ]

    answers: dict[int, list[str]] = {}
    if require_answers:  # the hook replaces each annotator's record with its answer, to save memory
        answers = read_json(
            annotations_path, "VQA's annotations", convert_annotations, lambda record: record.get("answer", record)
        )
    return read_json(questions_path, "VQA's questions", convert_questions)
