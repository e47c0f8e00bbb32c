"""Splitting delimited text into records, and detecting its delimiter."""

import collections
import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gensim_mmfuse.io.streams import make_format_error, open_input
from gensim_mmfuse.utils.types import FilePath

MAX_TABLE_BYTES = 1 << 28
_BYTES_PER_READ = 1 << 16
_MAX_LINE_LENGTH = 1 << 20
_MAX_LINES_PER_RECORD = 100
_DELIMITERS = "\t;,| "  # in order of preference
_CONTROL_BYTE = re.compile(rb"[\x00\x1e\x1f]")
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_SPACE_THEN_DECIMAL_COMMA = re.compile(r"^([^,]* -?\d+),(?=\d+\s*$)")
_QUOTED_CELL = re.compile(r'^"([^"]*)"$')
_MARKUP_LINE = re.compile(
    r"""\s*( (</?(html|body|pre)>\s*+)+  # around the USF norms
           | ```\w* | \|[-:| ]++         # Markdown's fence and table rule
           | "?sep=.?"?                  # Excel's delimiter hint
           )\s*$""",
    re.IGNORECASE | re.VERBOSE,
)


class Record(NamedTuple):
    """A row's first line number and its stripped cells, without trailing empty ones."""

    line_number: int
    cells: list[str]


def read_content(path: FilePath) -> bytes:
    """Read a text file in one pass, which a pipe allows too."""
    buffer = io.BytesIO()
    with open_input(path) as stream:
        for block in iter(functools.partial(stream.read, _BYTES_PER_READ), b""):
            buffer.write(block)
            if buffer.tell() > MAX_TABLE_BYTES:
                raise ValueError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB, the limit for a table")
    content = buffer.getvalue()
    if match := _CONTROL_BYTE.search(content):
        cause = f"Line {len(content[: match.end()].splitlines())} has the control character {match[0]!r}"
        raise make_format_error(path, "a UTF-8 table", content[:1024], cause)
    return content


def iter_lines(content: bytes, path: FilePath) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, without its LF, CRLF or CR terminator."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="surrogateescape")
    for line_number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise ValueError(f"{path}, line {line_number}: longer than {_MAX_LINE_LENGTH:,} characters, the limit")
        if not line.isascii() and _UNDECODABLE.search(line):
            raise ValueError(f"{path}, line {line_number}: not UTF-8; save the file as UTF-8")
        yield line_number, line.removeprefix("\ufeff").removesuffix("\n")


class _LineSource:
    """The input of `csv.reader`. It remembers the current record's lines, so that they can be parsed again."""

    def __init__(self, lines: Iterable[tuple[int, str]]) -> None:
        self._lines = iter(lines)
        self._pending: collections.deque[tuple[int, str]] = collections.deque()
        self.record_lines: list[tuple[int, str]] = []

    def __iter__(self) -> "_LineSource":
        return self

    def __next__(self) -> str:
        lines = self.record_lines
        if lines and (len(lines) == _MAX_LINES_PER_RECORD or lines[0][1].startswith("#")):
            raise StopIteration  # the open quote is an error for `csv.reader`
        lines.append(self._pending.popleft() if self._pending else next(self._lines))
        return lines[-1][1] if len(lines) == 1 else " " + lines[-1][1]

    def unread_continuation_lines(self) -> None:
        self._pending.extendleft(reversed(self.record_lines[1:]))


def _split_literally(line: str, delimiter: str) -> list[str]:
    cells = line.split() if delimiter == " " else line.split(delimiter)
    return [_QUOTED_CELL.sub(r"\1", cell.strip()) for cell in cells]


def _are_complete_rows(lines: list[tuple[int, str]], delimiter: str, merged_cell_count: int) -> bool:
    rows = [_split_literally(line, delimiter) for _, line in lines if line]
    has_quotes_as_words = '"' in rows[0] and '"' in rows[-1]
    min_cell_count = 2 if has_quotes_as_words else max(merged_cell_count, 2)
    return all(len(cells) >= min_cell_count for cells in rows)


def iter_records(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Record]:
    """Parse numbered lines as CSV, and yield the records that are not empty.

    A quoted line break becomes a space. A quote is literal if it is invalid as CSV, or if it would merge lines that
    are complete rows by themselves, as in a file that has `"` as a word.
    """
    source = _LineSource(lines)
    record_lines = source.record_lines
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        record_lines.clear()
        try:
            cells = next(reader)
            is_literal = len(record_lines) > 1 and _are_complete_rows(record_lines, delimiter, len(cells))
        except StopIteration:
            return
        except csv.Error:
            is_literal = True
        line_number, line = record_lines[0]
        if is_literal:
            source.unread_continuation_lines()
            cells = _split_literally(line, delimiter)
        cells = list(map(str.strip, cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _MARKUP_LINE.match(line):
            yield Record(line_number, cells)


def detect_delimiter(lines: list[tuple[int, str]]) -> str:
    """Return the first of tab, semicolon, comma, bar and space that splits most records of `lines`."""
    lines = [(line_number, _SPACE_THEN_DECIMAL_COMMA.sub(r"\1.", line)) for line_number, line in lines]
    split_counts = {}
    for delimiter in _DELIMITERS:
        is_split = [len(record.cells) > 1 for record in iter_records(lines, delimiter)]
        split_counts[delimiter] = sum(is_split)
        if 2 * sum(is_split) > len(is_split):
            return delimiter
    return max(split_counts, key=split_counts.__getitem__)
