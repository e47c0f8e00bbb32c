"""The tokenizer, and the rule that matches words with a model's keys."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import regex

from gensim_mmfuse.utils.types import Key

_MAX_COMPOUND_WORDS = 8  # bounds the look-ups for a long run of hyphenated words
_JOINERS = "\u200c\u200d"
_CONNECTORS = "\\-\u2010\u2011'\u2019"
_CANONICAL_PUNCTUATION = str.maketrans("\u2010\u2011\u2019", "--'")
_SOFT_HYPHEN = "\u00ad"

_WORD = rf"[\p{{L}}\p{{N}}_][\p{{L}}\p{{M}}\p{{N}}_{_JOINERS}]*"
_WORD_PATTERN = regex.compile(_WORD)
_COMPOUND_PATTERN = regex.compile(rf"{_WORD}(?:[{_CONNECTORS}]{_WORD})*")
_ASCII_COMPOUND_PATTERN = re.compile(r"\w+(?:[-']\w+)*", re.ASCII)
_SEPARATOR_PATTERN = re.compile(f"([{_CONNECTORS}{_JOINERS}])")

_ASCII_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
_ASCII_TABLE = bytes(byte if byte in _ASCII_WORD_BYTES else ord(" ") for byte in range(256))
_ASCII_LOWERCASE_TABLE = _ASCII_TABLE.lower()


def tokenize(text: str) -> list[str]:
    """Split `text` into lower-case words in NFC, with their combining marks and zero-width joiners.

    Hyphens and apostrophes separate words. `Vocabulary.find_text_rows` keeps those that a model's keys contain.
    """
    if text.isascii():
        return text.encode().translate(_ASCII_LOWERCASE_TABLE).decode().split()
    return _WORD_PATTERN.findall(unicodedata.normalize("NFC", text.lower().replace(_SOFT_HYPHEN, "")))


def _split_compounds(text: str) -> list[str]:
    """Split `text` like `tokenize`, but keep its case, and the hyphens and apostrophes between words."""
    if not text.isascii():
        return _COMPOUND_PATTERN.findall(text.replace(_SOFT_HYPHEN, ""))
    if "-" in text or "'" in text:
        return _ASCII_COMPOUND_PATTERN.findall(text)
    return text.encode().translate(_ASCII_TABLE).decode().split()


def lowercase_key(word: object) -> str:
    """Return `word` in lower case with underscores for spaces: the form of keys and stored category words."""
    return str(word).lower().replace(" ", "_")


def normalize_key(word: object) -> str:
    """Return the form in which spellings of `word` compare equal: NFKC, case-folded, underscores for spaces.

    The result is for comparison only, since it loses spelling ("Straße" becomes "strasse").
    """
    text = str(word)
    if text.isascii():
        return text.lower().replace(" ", "_")
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish "İ" folds to "i" and a combining dot.
    return folded.replace("i\u0307", "i").translate(_CANONICAL_PUNCTUATION).replace(" ", "_")


def _iter_spellings(text: str) -> Iterator[str]:
    """Yield the spellings of `text` that are tried before `normalize_key`, closest first."""
    for cased in text.replace(" ", "_"), lowercase_key(text):
        yield cased
        if not cased.isascii():
            yield unicodedata.normalize("NFC", cased)
            yield unicodedata.normalize("NFD", cased)


class Vocabulary:
    """Match words with keys.

    A word matches the identical key; otherwise its canonical Unicode equivalent; otherwise its lower-case form;
    otherwise a key with the same `normalize_key`, the first if there are several.

    Parameters
    ----------
    key_to_index : mapping
        Each key's row. It is not copied, and must not change while this object is in use.
    """

    def __init__(self, key_to_index: Mapping[Any, int]) -> None:
        self.key_to_index = key_to_index

    @functools.cached_property
    def _normalized_key_to_index(self) -> dict[str, int]:
        """The row of each key that `normalize_key` changes, by its normalized form."""
        rows: dict[str, int] = {}
        for key, row in self.key_to_index.items():
            if type(key) is str and key.isascii() and key.islower() and " " not in key:
                continue  # most keys; this test is cheaper than a call
            if (normalized := normalize_key(key)) != key:
                rows.setdefault(normalized, row)
        return rows

    def find_row(self, word: Key) -> int:
        """Return the row of `word`, or -1 if no key matches."""
        get_row = self.key_to_index.get
        if (row := get_row(word)) is not None:
            return row
        text = str(word)
        if text.isascii() and " " not in text:
            normalized = text.lower()
        else:
            for spelling in _iter_spellings(text):
                if (row := get_row(spelling)) is not None:
                    return row
            normalized = normalize_key(text)
        row = get_row(normalized)
        return self._normalized_key_to_index.get(normalized, -1) if row is None else row

    def find_rows(self, words: Iterable[Key]) -> npt.NDArray[np.int64]:
        """Return the row of each word, or -1."""
        return np.fromiter(map(self.find_row, words), np.int64)

    def find_pair_rows(self, pairs: Iterable[tuple[str, str]]) -> npt.NDArray[np.int64]:
        """Return the rows of each pair's words, or -1, with shape (pair_count, 2)."""
        return self.find_rows(word for pair in pairs for word in pair).reshape(-1, 2)

    def split_text(self, text: str, *, compounds: bool = True) -> list[str]:
        """Split `text` into words, in their own case.

        Parameters
        ----------
        text : str
            Raw text.
        compounds : bool, default=True
            Keep words that hyphens, apostrophes or zero-width joiners connect as one word where that matches a key,
            longest match first. If False, always split there.

        Returns
        -------
        list of str
            The words, including those that match no key.
        """
        tokens = _split_compounds(text)
        if not compounds:
            return [word for token in tokens for word in _SEPARATOR_PATTERN.split(token)[::2] if word]
        keys = self.key_to_index
        words = []
        for token in tokens:
            if token.isalnum() or token in keys:
                words.append(token)
            else:
                words += self._split_at_longest_keys(token)
        return words

    def find_text_rows(self, text: str) -> list[int]:
        """Return the row of each word of `split_text(text)`, or -1."""
        get_row = self.key_to_index.get
        rows = []
        for token in _split_compounds(text):
            if (row := get_row(token)) is not None:
                rows.append(row)
            elif token.isalnum():
                rows.append(self.find_row(token))
            else:
                rows += map(self.find_row, self._split_at_longest_keys(token))
        return rows

    def _split_at_longest_keys(self, compound: str) -> list[str]:
        parts = _SEPARATOR_PATTERN.split(compound)  # words at even indices, separators at odd ones
        words = []
        start = 0
        while start < len(parts):
            stop = min(len(parts), start + 2 * _MAX_COMPOUND_WORDS - 1)
            while stop > start + 1 and self.find_row("".join(parts[start:stop])) < 0:
                stop -= 2
            if word := "".join(parts[start:stop]):
                words.append(word)
            start = stop + 1
        return words
