"""Tables as people save them: any usual delimiter, with or without a header, titles, comments or empty rows."""

import array
import collections
import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from gensim_mmfuse.io.records import Record, detect_delimiter, iter_lines, iter_records, read_content
from gensim_mmfuse.utils.types import FilePath

logger = logging.getLogger(__name__)

_SAMPLE_LINE_COUNT = 1000
_MAX_TITLE_ROWS = 3  # of those that are shaped like data
_HEADER_SEARCH_ROWS = 10
_MAX_WARNINGS = 5
_ROWS_PER_BLOCK = 1024
_ROW_SEPARATOR = "\x1e"  # `read_content` rejects both separators
_CELL_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# A mistyped or missing number, which no column is named after.
_INVALID_NUMBER = re.compile(r"\W{0,2}\d.*|[-+]?(nan|inf)|n/?a|null|none|#[\w/]+[!?]?|[-?]", re.IGNORECASE)
_BLANK_OR_COMMENT = re.compile(r'[\s;,|"]*$|\s*"?#+( |$)')


def is_number(cell: str) -> bool:
    """Return whether `cell` is a decimal number. Unlike for `float`, "nan" and "infinity" are words."""
    return bool(_NUMBER.fullmatch(cell))


def normalize_column_name(cell: str) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell).lower()


@dataclasses.dataclass(frozen=True)
class Table:
    """The data rows of a table, in about as much memory as its file.

    Attributes
    ----------
    path : path-like
        The file, for error messages.
    column_names : list of str
        The header's normalized names; empty if there is no header.
    header_line_number : int or None
        The header's line.
    is_numeric : list of bool
        For each column, whether most cells are numbers.
    line_numbers : sequence of int
        The first line of each data row.
    blocks : list of str
        The cells of consecutive rows, joined by separators.
    """

    path: FilePath
    column_names: list[str]
    header_line_number: int | None
    is_numeric: list[bool]
    line_numbers: Sequence[int]
    blocks: list[str] = dataclasses.field(repr=False)

    def get_location(self, row_index: int = 0) -> str:
        """Return "PATH, line N" for a data row."""
        return f"{self.path}, line {self.line_numbers[row_index]}"

    def find_columns(self, names: Iterable[str]) -> list[int]:
        """Return the columns that have one of `names`, in the order of `names`."""
        return [self.column_names.index(name) for name in names if name in self.column_names]

    def find_columns_by_type(self, *, numeric: bool) -> list[int]:
        """Return the columns of numbers or of words, except one of row numbers and those that start empty."""
        first_rows = (row.split(_CELL_SEPARATOR) for row in self.blocks[0].split(_ROW_SEPARATOR))
        columns = {column for cells in first_rows for column, cell in enumerate(cells) if cell}
        if len(self.is_numeric) > 2 and self.has_row_numbers():
            columns.remove(0)
        return [
            column for column, is_numeric in enumerate(self.is_numeric) if is_numeric == numeric and column in columns
        ]

    def has_row_numbers(self) -> bool:
        """Return whether the first column counts the rows, from 0 or from 1."""
        return _is_row_index(self._iter_cells(0))

    def get_words(self, column: int) -> list[str]:
        """Return a column's cells, none of which may be empty. Equal cells share one string."""
        unique_cells: dict[str, str] = {}
        return [unique_cells.setdefault(cell, cell) for cell in self._iter_required_cells(column)]

    def get_numbers(self, column: int) -> list[float]:
        """Return a column's cells as finite numbers, with either decimal points or decimal commas."""
        has_points = any("." in cell for cell in self._iter_cells(column))
        numbers: list[float] = []
        for cell in self._iter_required_cells(column):
            number = float(cell.replace(",", ".").replace("\u2212", "-")) if is_number(cell) else math.nan
            if not math.isfinite(number):
                raise ValueError(f"{self.get_location(len(numbers))}: {cell!r} is not a number")
            if has_points and "," in cell:
                raise ValueError(f"{self.get_location(len(numbers))}: {cell!r} has a comma, where others have a point")
            numbers.append(number)
        return numbers

    def _iter_cells(self, column: int) -> Iterator[str]:
        for block in self.blocks:
            for row in block.split(_ROW_SEPARATOR):
                cells = row.split(_CELL_SEPARATOR, column + 1)
                yield cells[column] if column < len(cells) else ""

    def _iter_required_cells(self, column: int) -> Iterator[str]:
        for row_index, cell in enumerate(self._iter_cells(column)):
            if not cell:
                raise ValueError(f"{self.get_location(row_index)}: column {column + 1} is empty or missing")
            yield cell


def _is_row_index(cells: Iterable[str]) -> bool:
    cells = iter(cells)
    first = next(cells, "")
    return first in ("0", "1") and all(cell == str(index) for index, cell in enumerate(cells, int(first) + 1))


def _is_pandas_header(cells: list[str]) -> bool:
    """Return whether `cells` is 0, 1, 2, ..., which pandas writes above unnamed columns."""
    names = cells if cells[0] else cells[1:]
    return len(names) > 2 and names[0] == "0" and _is_row_index(names)


@dataclasses.dataclass(frozen=True)
class _Layout:
    """The shape of a table's data rows, as inferred from its first lines."""

    delimiter: str
    is_numeric: list[bool]

    @classmethod
    def detect(cls, lines: Iterable[tuple[int, str]], path: FilePath) -> "_Layout":
        candidates = (line for line in lines if not _BLANK_OR_COMMENT.match(line[1]))
        sample = list(itertools.islice(candidates, _SAMPLE_LINE_COUNT))
        if len(without_hash := [line for line in sample if not line[1].lstrip(' "').startswith("#")]) > 1:
            sample = without_hash
        delimiter = detect_delimiter(sample)
        rows = [cells for _, cells in iter_records(sample, delimiter) if len(cells) > 1]
        if not rows:
            raise ValueError(f"{path} has no rows with two or more columns")
        column_count = collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]
        rows = [cells for cells in rows if len(cells) == column_count]
        rows = rows[1:] if len(rows) > 1 and _is_pandas_header(rows[0]) else rows
        return cls(delimiter, [2 * sum(map(is_number, column)) >= len(rows) for column in zip(*rows, strict=True)])

    @property
    def column_count(self) -> int:
        return len(self.is_numeric)

    def is_data(self, cells: list[str], number_pattern: re.Pattern[str] = _INVALID_NUMBER) -> bool:
        """Return whether `cells` has a data row's length and, if the table has numbers, one of them."""
        if not any(self.is_numeric):
            return len(cells) == self.column_count
        numeric_cells = itertools.compress(cells, self.is_numeric)
        return len(cells) >= self.column_count and any(map(number_pattern.fullmatch, numeric_cells))

    def is_comment(self, cells: list[str]) -> bool:
        """Return whether `cells` is a comment: `#` and a space, or `#` in a row that is not shaped like data."""
        if not cells[0].startswith("#"):
            return False
        has_space = cells[0].lstrip("#").startswith(" ") or (self.delimiter == " " and not cells[0].strip("#"))
        return has_space or len(cells) > self.column_count or not self.is_data(cells)


def _find_header(records: list[Record], layout: _Layout, known_names: Collection[str], path: FilePath) -> int | None:
    """Return the index of the header among a table's first `records`, if there is one."""
    has_numbers = any(layout.is_numeric)
    line_numbers = {record.line_number for record in records}
    data_count = 0
    for index, (line_number, cells) in enumerate(records):
        known_count = len({*map(normalize_column_name, cells)}.intersection(known_names))
        is_data = layout.is_data(cells) and not layout.is_comment(cells)
        if has_numbers:
            if known_count >= 2 + is_data or _is_pandas_header(cells):
                return index
            if is_data and layout.is_data(cells, _NUMBER):
                break
        elif known_count >= 2 and not layout.is_comment(cells):
            # Two known names may also be two words, such as "left" and "right".
            follows_gap = line_number - 1 not in line_numbers and line_number + 1 in line_numbers
            if not data_count or known_count > 2 or (follows_gap and data_count <= _MAX_TITLE_ROWS):
                return index
            raise ValueError(
                f"{path}, line {line_number}: {cells} may be a header below titles, or a data row; "
                "put a header on the first line"
            )
        data_count += is_data
        if data_count >= _HEADER_SEARCH_ROWS:
            break
    # Otherwise text directly above a column of numbers is a header, whatever its names.
    rows = [index for index, record in enumerate(records) if not layout.is_comment(record.cells)]
    previous = list(itertools.takewhile(lambda index: not layout.is_data(records[index].cells), rows))
    return previous[-1] if previous and len(records[previous[-1]].cells) >= layout.column_count else None


def _iter_data_records(
    records: Iterable[Record], layout: _Layout, header: Record | None, path: FilePath
) -> Iterator[Record]:
    """Yield the data rows, and warn of each skipped row that has a data row's length."""
    header_line_number, header_cells = header or Record(0, [])
    max_column_count = max(layout.column_count, len(header_cells))
    may_repeat_header = any(layout.is_numeric) or layout.column_count > 2  # as in concatenated files
    has_started = False
    warning_counter = itertools.count()
    for record in records:
        line_number, cells = record
        if line_number == header_line_number or (may_repeat_header and cells == header_cells):
            has_started = True
        elif layout.is_comment(cells):
            could_be_data = len(cells) == layout.column_count and (has_started or layout.is_data(cells, _NUMBER))
            if could_be_data and next(warning_counter) < _MAX_WARNINGS:
                logger.warning("%s, line %d: skipped %r as a comment", path, line_number, cells)
        elif line_number < header_line_number or not (has_started or layout.is_data(cells)):
            could_be_data = layout.is_data(cells) if header else len(cells) >= max(layout.column_count - 1, 2)
            if could_be_data and next(warning_counter) < _MAX_WARNINGS:
                logger.warning("%s, line %d: skipped %r as a title", path, line_number, cells)
        elif len(cells) > max_column_count and layout.delimiter in " ,":
            raise ValueError(
                f"{path}, line {line_number}: has {len(cells)} columns, where the others have {layout.column_count}"
            )
        else:
            has_started = True
            yield record


def read_table(path: FilePath, known_names: Collection[str]) -> Table:
    """Read a table.

    Parameters
    ----------
    path : path-like
        A UTF-8 file, which may be compressed or a pipe.
    known_names : collection of str
        Normalized column names. A leading row is the header if it has two of them, or text above a column of numbers.

    Returns
    -------
    Table
        At least one data row.
    """
    content = read_content(path)
    layout = _Layout.detect(iter_lines(content, path), path)
    records = iter_records(iter_lines(content, path), layout.delimiter)
    first_records = list(itertools.islice(records, _SAMPLE_LINE_COUNT))
    header_index = _find_header(first_records, layout, known_names, path)
    header = None if header_index is None else first_records[header_index]
    column_names = list(map(normalize_column_name, header.cells)) if header else []
    if header and not any(name in known_names or name.isdigit() for name in column_names):
        logger.warning("%s, line %d: read %r as the header", path, *header)

    line_numbers = array.array("I")
    blocks = []
    data_records = _iter_data_records(itertools.chain(first_records, records), layout, header, path)
    while block := list(itertools.islice(data_records, _ROWS_PER_BLOCK)):
        line_numbers.extend(record.line_number for record in block)
        blocks.append(_ROW_SEPARATOR.join([_CELL_SEPARATOR.join(record.cells) for record in block]))
    if not blocks:
        raise ValueError(f"{path} has a header but no rows")
    table = Table(path, column_names, header and header.line_number, layout.is_numeric, line_numbers, blocks)
    if len(column_names) == layout.column_count - 1 and table.has_row_numbers():
        column_names.insert(0, "")  # R's `write.table` gives the row numbers no header cell
    return table
