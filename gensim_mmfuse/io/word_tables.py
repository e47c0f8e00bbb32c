"""Files of word pairs, categories, ratings and word lists."""

import logging
import re
from typing import NamedTuple

from gensim_mmfuse.io.records import iter_lines, read_content
from gensim_mmfuse.io.tables import Table, read_table
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.utils.vocabulary import lowercase_key

logger = logging.getLogger(__name__)

_FIRST_WORD_NAMES = ("word1", "w1", "worda", "first", "left", "cue", "term1", "word")
_SECOND_WORD_NAMES = ("word2", "w2", "wordb", "second", "right", "target", "response", "associate", "term2")
_SCORE_NAMES = (
    *("score", "similarity", "sim", "relatedness", "rating", "strength", "concreteness", "gold", "mean"),
    *("simlex999", "humanmean", "semantic", "fsg"),  # as SimLex, WordSim, SemSim and the USF norms are published
)
_WORD_NAMES = ("word", "lemma", "term", "key")
_CATEGORY_NAMES = ("category", "supersense", "class", "label")
_SENSE_SUFFIX = re.compile(r"_\(\w+\)")  # bat_(animal)
_PART_OF_SPEECH_SUFFIX = re.compile(r".+-[nvjar]")


class Pairs(NamedTuple):
    """Pairs of words and, if they are rated, each pair's score."""

    words: list[tuple[str, str]]
    scores: list[float] | None


def _find_score_column(table: Table, *, required: bool) -> int | None:
    if named_columns := table.find_columns(_SCORE_NAMES):
        return named_columns[0]
    columns = table.find_columns_by_type(numeric=True)
    if len(columns) == 1:
        return columns[0]
    if required and columns:
        listing = " and ".join(str(column + 1) for column in columns)
        raise ValueError(f"{table.path}: columns {listing} all hold numbers; name the one to use 'score' in a header")
    if required:
        raise ValueError(f"{table.get_location()}: no column holds a score")
    return None


def _get_word_pairs(table: Table) -> list[tuple[str, str]]:
    columns = table.find_columns(_FIRST_WORD_NAMES)[:1] + table.find_columns(_SECOND_WORD_NAMES)[:1]
    if len(columns) < 2:
        columns = table.find_columns_by_type(numeric=False)
    first_cells = table.get_words(columns[0]) if columns else []
    if len(columns) > 1:
        pairs = list(zip(first_cells, table.get_words(columns[1]), strict=True))
    elif first_cells and all(cell.strip("#").count("#") == 1 for cell in first_cells):  # as SemSim is published
        pairs = [_SENSE_SUFFIX.sub("", cell).partition("#")[::2] for cell in first_cells]
    else:
        raise ValueError(f"{table.get_location()}: expected two words in a row")
    if all(_PART_OF_SPEECH_SUFFIX.fullmatch(word) for pair in pairs for word in pair):  # as MEN is published
        return [(first[:-2], second[:-2]) for first, second in pairs]
    return pairs


def read_pairs(path: FilePath, *, need_scores: bool = False) -> Pairs:
    """Read two words a row, and a score if the file has one. With `need_scores`, it must."""
    table = read_table(path, {*_FIRST_WORD_NAMES, *_SECOND_WORD_NAMES, *_SCORE_NAMES})
    if table.column_names in (["left", "right"], ["first", "second"], ["cue", "target"]):
        logger.warning("%s, line %d: read %r as the header", path, table.header_line_number, table.column_names)
    words = _get_word_pairs(table)
    column = _find_score_column(table, required=need_scores)
    return Pairs(words, None if column is None else table.get_numbers(column))


def read_categories(path: FilePath) -> dict[str, str]:
    """Read the lower-case category of each word, by its `lowercase_key`. A word's first row has precedence."""
    table = read_table(path, {*_WORD_NAMES, *_CATEGORY_NAMES})
    columns = table.find_columns(_WORD_NAMES)[:1] + table.find_columns(_CATEGORY_NAMES)[:1]
    if len(columns) < 2:
        columns = table.find_columns_by_type(numeric=False) + table.find_columns_by_type(numeric=True)
    if len(columns) < 2:
        raise ValueError(f"{table.get_location()}: expected a word and its category")
    words, categories = (reversed(table.get_words(column)) for column in columns[:2])
    return {lowercase_key(word): category.lower() for word, category in zip(words, categories, strict=True)}


def read_ratings(path: FilePath) -> list[tuple[str, float]]:
    """Read a word and a number a row."""
    table = read_table(path, {*_WORD_NAMES, *_SCORE_NAMES})
    word_columns = table.find_columns(_WORD_NAMES) or table.find_columns_by_type(numeric=False)
    rating_column = _find_score_column(table, required=True)
    if not word_columns or rating_column is None:
        raise ValueError(f"{table.get_location()}: expected a word and its rating")
    return list(zip(table.get_words(word_columns[0]), table.get_numbers(rating_column), strict=True))


def read_words(path: FilePath) -> list[str]:
    """Read one word a line."""
    return [word for _, line in iter_lines(read_content(path), path) if (word := line.strip(" \t"))]
