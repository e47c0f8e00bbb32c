"""Parsing the rows of a word2vec file, text or binary, one chunk at a time."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import numpy.typing as npt

from gensim_mmfuse.utils.types import Array, ByteArray, IntArray

MAX_KEY_BYTES = 1 << 16
_MAX_BYTES_PER_VALUE = 64
_CHUNK_SIZE = 1 << 23


class Chunk(NamedTuple):
    """Consecutive rows of a file."""

    keys: list[str]
    vectors: Array


@dataclasses.dataclass(frozen=True)
class ReaderConfig:
    """The options of `load_word2vec_format`. `keys` selects rows, among the first `limit`."""

    encoding: str = "utf8"
    unicode_errors: str = "strict"
    limit: int | None = None
    dtype: npt.DTypeLike = np.float32
    keys: Iterable[str] | None = None
    spaces_in_keys: bool = False

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 0:
            raise ValueError(f"limit must be a number of rows or None, got {self.limit}")


def is_number(field: bytes) -> bool:
    """Return whether `float` accepts `field`."""
    try:
        float(field)
    except ValueError:
        return False
    return True


def split_fields(line: bytes) -> list[bytes]:
    """Split `line` at spaces only, as keys may contain tabs and no-break spaces."""
    return [field for field in line.rstrip().split(b" ") if field]


def count_trailing_numbers(line: bytes) -> int:
    """Return the number of numeric fields at the end of `line`, excluding its key."""
    fields = split_fields(line)[0 if line.startswith(b" ") else 1 :]
    return next((count for count, field in enumerate(reversed(fields)) if not is_number(field)), len(fields))


@dataclasses.dataclass
class RowReader:
    """Reads at most `remaining_rows` rows of `dim` values from `pending`, then from `stream`."""

    name: str
    stream: IO[bytes]
    pending: bytes
    dim: int
    config: ReaderConfig
    remaining_rows: float

    def _decode_keys(self, keys: list[bytes], unit: str, positions: Iterable[int]) -> list[str]:
        try:
            return [key.decode(self.config.encoding, self.config.unicode_errors) for key in keys]
        except UnicodeDecodeError as error:
            position = list(positions)[keys.index(error.object)]
            error.reason += f" in {self.name}, {unit} {position}; set encoding= or unicode_errors="
            raise

    def iter_binary_chunks(self) -> Iterator[Chunk]:
        """Yield the records of a binary file."""
        row_size = 4 * self.dim
        record_count = 0
        while self.remaining_rows:
            content = self.stream.read(_CHUNK_SIZE)
            chunk = self.pending + content
            keys: list[bytes] = []
            row_offsets = []
            offset = 0
            search_end = max(len(chunk) - row_size, 0)
            while len(keys) < self.remaining_rows and (space := chunk.find(b" ", offset, search_end)) >= 0:
                keys.append(chunk[offset:space].lstrip(b"\n"))
                row_offsets.append(space + 1)
                offset = space + 1 + row_size
            self.pending = chunk[offset:]
            self.remaining_rows -= len(keys)
            if keys:
                windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(chunk, np.uint8), row_size)
                positions = range(record_count + 1, record_count + len(keys) + 1)
                yield Chunk(self._decode_keys(keys, "record", positions), windows[row_offsets].view("<f4"))
                record_count += len(keys)
            if self.remaining_rows and len(self.pending) > MAX_KEY_BYTES + row_size:
                raise ValueError(f"{self.name}, record {record_count + 1}: no key ends within {MAX_KEY_BYTES} bytes")
            if not content:
                if self.remaining_rows and self.pending.strip():
                    raise EOFError(f"{self.name}: the file ends within record {record_count + 1}")
                return

    def iter_text_chunks(self, line_number: int, *, has_tabs: bool, has_cr_terminators: bool) -> Iterator[Chunk]:
        """Yield the rows of a text file, whose first remaining line is `line_number`."""
        while self.remaining_rows:
            content = self.stream.read(_CHUNK_SIZE)
            chunk = self.pending + (content or b"\n")
            chunk = chunk.replace(b"\t", b" ") if has_tabs else chunk
            chunk = chunk.replace(b"\r", b"\n") if has_cr_terminators else chunk
            text = np.frombuffer(chunk, np.uint8)
            line_ends = np.flatnonzero(text == ord("\n")) + 1
            consumed_size = 0
            if len(line_ends):
                rows, line_count = self._parse_lines(chunk, text[: line_ends[-1]], line_ends, line_number)
                consumed_size = line_ends[line_count - 1]
                line_number += line_count
                self.remaining_rows -= len(rows.keys)
                yield rows
            self.pending = chunk[consumed_size:]
            if self.remaining_rows and len(self.pending) > MAX_KEY_BYTES + _MAX_BYTES_PER_VALUE * self.dim:
                raise ValueError(f"{self.name}, line {line_number}: too long for a key and {self.dim} values")
            if not content:
                return

    def _parse_lines(self, chunk: bytes, text: ByteArray, line_ends: IntArray, line_number: int) -> tuple[Chunk, int]:
        """Return the rows in the complete lines of `chunk`, and the number of lines consumed."""
        from mmfuse_kernels.text.parse import PARSE_FALLBACK, parse_lines  # a binary file needs no kernel

        line_starts = np.concatenate([[0], line_ends[:-1]])
        is_row = line_ends - line_starts > 2 * self.dim  # shorter lines cannot be rows, and are allocated no memory
        row_lines = np.flatnonzero(is_row)
        vectors = np.empty((len(row_lines), self.dim), np.float32 if self.config.dtype == np.float32 else np.float64)
        key_ends = np.full(len(line_ends), PARSE_FALLBACK)
        if len(row_lines):
            key_ends[row_lines] = parse_lines(text, line_starts[row_lines], vectors)
        keys: list[bytes] = []
        selected_lines: list[int] = []
        row_indices = np.cumsum(is_row) - 1
        for line, (start, key_end) in enumerate(zip(line_starts.tolist(), key_ends.tolist(), strict=True)):
            if key_end != PARSE_FALLBACK:
                keys.append(chunk[start:key_end])
            elif (content := chunk[start : line_ends[line]]).strip():
                key, values = self._parse_irregular_line(content, line_number + line)
                with np.errstate(over="ignore"):
                    vectors[row_indices[line]] = values
                keys.append(key)
            else:
                continue
            selected_lines.append(line)
            if len(keys) == self.remaining_rows:
                break
        decoded_keys = self._decode_keys(keys, "line", (line_number + line for line in selected_lines))
        if len(selected_lines) < len(vectors):
            vectors = vectors[row_indices[selected_lines]]
        return Chunk(decoded_keys, vectors), line + 1

    def _parse_irregular_line(self, line: bytes, line_number: int) -> tuple[bytes, list[float]]:
        """Parse a line that the kernel rejected, or raise the error that names its fault."""
        location = f"{self.name}, line {line_number}"
        fields = split_fields(line)
        value_count = count_trailing_numbers(line)
        if line.startswith(b" ") and len(fields) <= self.dim:
            fields.insert(0, b"")
        if value_count < self.dim < len(fields):
            raise ValueError(f"{location}: {fields[-value_count - 1][:40].decode(errors='replace')!r} is not a number")
        if value_count < self.dim:
            count = len(fields) - 1
            raise ValueError(f"{location}: has {count} value{'s' * (count != 1)}, {self.dim} expected")
        values = [float(field) for field in fields[-self.dim :]]
        if len(fields) == self.dim + 1:
            return fields[0], values
        key = line.rstrip().rsplit(None, self.dim)[0].strip(b" ")
        if b"\r" in key:
            raise ValueError(f"{location}: has a carriage return (CR) between rows; the file mixes line terminators")
        if not self.config.spaces_in_keys:
            if value_count > self.dim:
                raise ValueError(
                    f"{location}: has {value_count} values, {self.dim} expected; if the key is "
                    f"{key[:60].decode(errors='replace')!r}, pass spaces_in_keys=True (--spaces-in-keys)"
                )
            if len(fields) > 2 * self.dim > 2 and all(map(is_number, fields[1 : self.dim])):
                raise ValueError(f"{location}: has two rows with no line terminator between them")
        return key, values

    def has_unread_content(self) -> bool:
        """Return whether anything but white space follows the rows that were read."""
        return bool(self.pending.strip() or self.stream.read(MAX_KEY_BYTES).strip())
