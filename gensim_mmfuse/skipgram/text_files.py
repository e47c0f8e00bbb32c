"""Text files and directories as an iterable of token lists."""

import copy
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Self, cast

from gensim_mmfuse.io.streams import PathOrFile, get_display_name, open_input
from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.utils.vocabulary import tokenize

type CorpusSources = PathOrFile | Iterable[PathOrFile]

CHECKPOINT_SUFFIX = ".checkpoint"

_MAX_CHUNK_LENGTH = 1 << 20  # characters
_DOCUMENT_TAG = re.compile(r"</?doc\b[^\n]*>\s*")
_SYSTEM_FILE_NAMES = {"__macosx", "desktop.ini", "thumbs.db", "icon\r"}


class TextFiles:
    """The lines of UTF-8 text files, as lists of tokens.

    Parameters
    ----------
    paths : path, file object, or iterable of these
        Files, which may be compressed or pipes, and directories, which are read recursively in sorted order. Hidden
        entries and ``.checkpoint`` files are skipped. A pipe or a file object can be iterated over only once.
    tokenized : bool, default=False
        Split lines at white space only. By default text is lower-cased, and punctuation and WikiExtractor's ``<doc>``
        lines are removed.

    Attributes
    ----------
    files : list
        The files, in reading order.
    """

    def __init__(self, paths: CorpusSources, *, tokenized: bool = False) -> None:
        self.tokenized = tokenized
        self.files: list[Path | IO[bytes]] = []
        self._directory_entries: set[Path] = set()
        self._was_iterated = False
        is_single = isinstance(paths, str | os.PathLike) or hasattr(paths, "read")
        for source in cast(Iterable[PathOrFile], [paths] if is_single else paths):
            if not isinstance(source, str | os.PathLike):
                self.files.append(source)
            elif (path := Path(source).expanduser()).is_dir():
                entries = list(_iter_directory_files(path, frozenset()))
                self.files += entries
                self._directory_entries.update(entries)
            else:
                path.stat()  # a missing file is reported before any is read
                self.files.append(path)

    def exclude_file(self, path: FilePath) -> Self:
        """Return a copy that skips `path`, such as an output of training, if it is inside one of the directories."""
        result = copy.copy(self)
        if (target := Path(path).expanduser()).exists():
            excluded = {entry for entry in self._directory_entries if entry.samefile(target)}
            result.files = [file for file in self.files if file not in excluded]
        return result

    def __iter__(self) -> Iterator[list[str]]:
        for file in self.files if self._was_iterated else ():
            if not isinstance(file, Path) or not file.is_file():
                raise ValueError(f"{get_display_name(file)} is a stream and was already read; save it to a file")
        self._was_iterated = True
        for file in track_progress(self.files, "Reading the corpus"):
            for line in _iter_lines(file):
                if self.tokenized:
                    yield line.split()
                elif not _DOCUMENT_TAG.fullmatch(line):
                    yield tokenize(line)


def _iter_directory_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the files under `directory`. Symbolic links are followed, except those to one of its `ancestors`."""
    if (resolved := directory.resolve()) in ancestors:
        return
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILE_NAMES or path.suffix == CHECKPOINT_SUFFIX:
            continue
        path.stat()  # reports a broken link
        if path.is_dir():
            yield from _iter_directory_files(path, ancestors | {resolved})
        elif path.is_file():
            yield path


def _iter_lines(file: PathOrFile) -> Iterator[str]:
    """Yield lines that end in LF, CRLF or CR. A long line, such as all of text8, is split into chunks at spaces."""
    name = get_display_name(file)
    # Escaping invalid bytes defers the error to the line that contains them.
    with open_input(file) as stream, io.TextIOWrapper(stream, "utf-8", "surrogateescape") as text:
        line_number = 1
        remainder = ""
        while chunk := remainder + text.readline(_MAX_CHUNK_LENGTH):
            is_partial = len(chunk) - len(remainder) == _MAX_CHUNK_LENGTH and not chunk.endswith("\n")
            try:
                chunk.encode()
            except UnicodeEncodeError:
                raise ValueError(f"{name}, line {line_number}: not UTF-8; save the file as UTF-8") from None
            chunk, _, remainder = chunk.rpartition(" ") if is_partial else (chunk, "", "")
            if len(remainder) > _MAX_CHUNK_LENGTH:
                raise ValueError(
                    f"{name}, line {line_number}: no space in {_MAX_CHUNK_LENGTH:,} characters; separate the words"
                )
            yield chunk.removeprefix("\ufeff")  # on any line, since concatenated files keep their byte order marks
            line_number += not is_partial
