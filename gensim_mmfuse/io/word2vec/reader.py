"""Reading word2vec text and binary, GloVe and fastText `.vec` files."""

import codecs
import io
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.io.streams import PathOrFile, get_display_name, is_uncompressed_file, make_format_error, open_input
from gensim_mmfuse.io.vector_table import VectorTable, warn_duplicate_keys
from gensim_mmfuse.io.word2vec.row_parser import Chunk, ReaderConfig, RowReader, count_trailing_numbers

logger = logging.getLogger(__name__)

MAX_COLUMNS = 1 << 16
MAX_ROWS = 1 << 31
_SAMPLE_SIZE = 1 << 21  # contains the first row at any allowed dimension
_SAMPLE_LINE_COUNT = 20
_HEADER = re.compile(rb"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*(\n|$)")
_FIRST_LINE_ENDS_IN_CR = re.compile(rb"[\r\n]*[^\r\n]*[\d \t]\r++(?!\n)")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_TAB_AFTER_KEY = re.compile(rb"[^\t]+\t[-+]?\.?\d")
_QUOTED_FIRST_FIELD = re.compile(rb'"([^"]|"")+"[ \t]')
_QUOTED_KEY = re.compile(r'"((?:[^"]|"")+)"')
_FLOAT_AS_KEY = re.compile(rb" *[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+[eE][-+]\d+)[ \t]")


class Layout(NamedTuple):
    """The variant of the format that the caller of `load_word2vec_format` declared."""

    is_binary: bool
    has_header: bool


class _Sample(NamedTuple):
    """The properties of a file, detected from its first bytes."""

    body: bytes  # the sampled bytes after the header
    line_number: int  # of the start of `body`
    declared_count: int | None
    dim: int
    is_binary: bool
    has_tabs: bool
    has_cr_terminators: bool
    has_quoted_keys: bool


def read_word2vec(source: PathOrFile, layout: Layout | None, config: ReaderConfig) -> VectorTable:
    """Read a vector file in one pass.

    Parameters
    ----------
    source : path, URL or binary file object
        The file.
    layout : Layout or None
        The file must have this layout, and only the rows that its header declares are read. With None, the layout is
        detected and every row is read.
    config : ReaderConfig
        The encoding, the dtype and the rows to select.

    Returns
    -------
    VectorTable
    """
    name = get_display_name(source)
    file_size = Path(name).expanduser().stat().st_size if is_uncompressed_file(source) else 0
    with open_input(source) as stream:
        sample = _inspect_sample(name, stream.read(_SAMPLE_SIZE).removeprefix(codecs.BOM_UTF8), layout)
        declared_count = sample.declared_count
        row_limit = min(config.limit or math.inf, math.inf if declared_count is None or not layout else declared_count)
        reader = RowReader(name, stream, sample.body, sample.dim, config, row_limit)
        if sample.is_binary:
            chunks = reader.iter_binary_chunks()
        else:
            chunks = reader.iter_text_chunks(
                sample.line_number, has_tabs=sample.has_tabs, has_cr_terminators=sample.has_cr_terminators
            )
        if layout is None and declared_count is None and (sample.has_tabs or sample.has_quoted_keys):
            chunks = _unquote_keys(chunks, sample.has_quoted_keys)
        # The header may be wrong, so the file's size bounds the allocation.
        capacity = min(
            file_size // ((4 if sample.is_binary else 2) * sample.dim), row_limit, declared_count or math.inf
        )
        table, row_count = _collect_rows(name, chunks, int(capacity), sample.dim, config)
        if declared_count is not None and row_count < min(declared_count, row_limit):
            raise EOFError(f"{name}: the header declares {declared_count} vectors, but the file has {row_count}")
        if declared_count is not None and row_count > declared_count:
            logger.warning("%s: read %d vectors, though its header declares %d", name, row_count, declared_count)
        if layout and row_count == declared_count and row_count != config.limit and reader.has_unread_content():
            logger.warning("%s has more than the %d vectors that it declares; load_vectors reads all", name, row_count)
    return table


def _inspect_sample(name: str, prefix: bytes, layout: Layout | None) -> _Sample:
    has_cr_terminators = bool(_FIRST_LINE_ENDS_IN_CR.match(prefix))
    content = prefix.replace(b"\r", b"\n") if has_cr_terminators else prefix
    body = content.lstrip(b"\r\n")
    header = _HEADER.match(body) if layout is None or layout.has_header else None
    body = body[header.end() :] if header else body
    lines = [line for line in body.split(b"\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT] if line.strip()]
    has_tabs = any(map(_TAB_AFTER_KEY.match, lines)) and all(b"\t" in line.strip() for line in lines)
    first_row_dim = count_trailing_numbers(lines[0].replace(b"\t", b" ") if has_tabs else lines[0]) if lines else 0
    if not header and not first_row_dim:
        advice = "Its fields must be separated by spaces or tabs" if re.search(rb"[,;] ?-?\d", prefix[:200]) else ""
        raise make_format_error(name, "a vector file", prefix, advice)
    declared_count = int(header[1]) if header else None
    dim = int(header[2]) if header else first_row_dim
    if not 0 < dim <= MAX_COLUMNS or (declared_count or 0) > MAX_ROWS:
        raise ValueError(
            f"{name}, line 1: {declared_count or 'some'} vectors of {dim} values is outside the limits "
            f"({MAX_ROWS:,} vectors, 1 to {MAX_COLUMNS:,} values)"
        )
    if not header:
        _check_headerless(name, layout, content, lines)
    is_binary = bool(header) and _detect_binary(name, layout, body, dim, first_row_dim)
    if is_binary and has_cr_terminators:
        raise ValueError(f"{name}, line 1: the header of a binary file must end in LF, not in a carriage return (CR)")
    line_number = content.count(b"\n", 0, len(content) - len(body)) + 1
    has_quoted_keys = len(lines) > 1 and all(map(_QUOTED_FIRST_FIELD.match, lines))
    return _Sample(body, line_number, declared_count, dim, is_binary, has_tabs, has_cr_terminators, has_quoted_keys)


def _unquote_keys(chunks: Iterator[Chunk], are_all_quoted: bool) -> Iterator[Chunk]:
    """Remove the quotes that R puts around every key, and a spreadsheet around a key with a comma or a quote."""

    def unquote(key: str) -> str:
        match = _QUOTED_KEY.fullmatch(key)
        return match[1].replace('""', '"') if match and (are_all_quoted or {",", '"'} & set(match[1])) else key

    return (Chunk(list(map(unquote, keys)), vectors) for keys, vectors in chunks)


def _detect_binary(name: str, layout: Layout | None, body: bytes, dim: int, first_row_dim: int) -> bool:
    if first_row_dim >= dim:
        is_binary = False
    elif _CONTROL_BYTE.search(body) or not body[body.find(b" ") :][: 4 * dim].partition(b"\n")[0].isascii():
        is_binary = True
    else:  # a malformed text row, unless the file is so short that all bytes of its floats may be printable
        is_binary = bool(layout and layout.is_binary and len(body) < 256)
    if layout and body and layout.is_binary != is_binary:
        file_format = "binary" if is_binary else "text"
        raise ValueError(f"{name} is a {file_format} file, so pass binary={is_binary}, or use load_vectors")
    return is_binary


def _check_headerless(name: str, layout: Layout | None, content: bytes, lines: list[bytes]) -> None:
    if layout is None:
        if all(map(_FLOAT_AS_KEY.match, lines)):
            raise ValueError(
                f"{name}, line 1: the rows have values but no keys. The projector's vectors need their metadata file "
                "beside them; if the first column holds the keys, use load_word2vec_format with no_header=True"
            )
    elif layout.has_header:
        raise ValueError(
            f"{name}, line 1: a vector where the header should be; pass no_header=True, or use load_vectors"
        )
    elif _HEADER.match(content) and len(lines) > 1 and count_trailing_numbers(lines[1]) != 1:
        raise ValueError(f"{name}, line 1: this is a header, so pass no_header=False, or use load_vectors")


def _collect_rows(
    name: str, chunks: Iterator[Chunk], capacity: int, dim: int, config: ReaderConfig
) -> tuple[VectorTable, int]:
    """Return the first row of each requested key, and the number of rows read."""
    requested_keys = None
    if config.keys is not None:
        requested_keys = {config.keys} if isinstance(config.keys, str) else set(config.keys)
        capacity = min(capacity, len(requested_keys))
    vectors = np.empty((capacity, dim), config.dtype)
    key_to_index: dict[str, int] = {}
    row_count = 0
    duplicates = []
    for keys, chunk_vectors in chunks:
        start = len(key_to_index)
        selected = []
        for index, key in enumerate(keys):
            if key in key_to_index:
                duplicates.append(key)
            elif requested_keys is None or key in requested_keys:
                key_to_index[key] = len(key_to_index)
                selected.append(index)
        stop = len(key_to_index)
        if stop > len(vectors):
            vectors.resize((stop + stop // 4, dim), refcheck=False)
        vectors[start:stop] = chunk_vectors if len(selected) == len(keys) else chunk_vectors[selected]
        row_count += len(keys)
    warn_duplicate_keys(name, duplicates)
    vectors.resize((len(key_to_index), dim), refcheck=False)
    return VectorTable(key_to_index, vectors), row_count


def read_counts(source: PathOrFile, unicode_errors: str) -> dict[str, int]:
    """Return each word's count from the `word count` lines of a vocabulary file."""
    counts = {}
    with open_input(source) as stream:
        for line_number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig", unicode_errors), 1):
            word, _, count = line.rstrip().rpartition(" ")
            if count.isdecimal():
                counts[word] = int(count)
            elif count:
                raise ValueError(f"{get_display_name(source)}, line {line_number}: expected a word and its count")
    return counts
