"""Training and development pairs, filtered against the words of the benchmarks."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from gensim_mmfuse.datasets.registry import locate_dataset
from gensim_mmfuse.io.word_tables import Pairs, read_pairs
from gensim_mmfuse.transforms.report import FusionReport
from gensim_mmfuse.utils.types import FilePath, FloatArray, IntArray
from gensim_mmfuse.utils.vocabulary import Vocabulary, normalize_key

logger = logging.getLogger(__name__)

PairSource = FilePath | Iterable[Sequence[str]]

MIN_PAIRS = 3  # two for the contrastive loss, and one for validation


def load_pairs(source: PairSource) -> Pairs:
    """Load word pairs.

    Parameters
    ----------
    source : path, str or iterable
        A file, a directory of files, a data set's name, or (word, word) and (word, word, score) tuples.

    Returns
    -------
    Pairs
        With scores only if every pair has one.
    """
    if isinstance(source, str | os.PathLike):
        path = locate_dataset(source)
        files = sorted(file for file in path.glob("[!.]*") if file.is_file()) if path.is_dir() else [path]
        tables = list(map(read_pairs, files))
        scores = [score for table in tables for score in table.scores or []]
        words = [pair for table in tables for pair in table.words]
    else:
        entries = list(source)
        if invalid := [entry for entry in entries if isinstance(entry, str) or len(entry) not in (2, 3)]:
            raise ValueError(f"a pair must be two words and an optional score, got {invalid[0]!r}")
        words = [(entry[0], entry[1]) for entry in entries]
        scores = [float(entry[2]) for entry in entries if len(entry) == 3]
    return Pairs(words, scores if len(scores) == len(words) else None)


def load_benchmark_words(benchmarks: Iterable[FilePath]) -> set[str]:
    """Return every word of `benchmarks`, in `normalize_key` form."""
    return {normalize_key(word) for name in benchmarks for pair in load_pairs(name).words for word in pair}


class MatchedPairs(NamedTuple):
    """The pairs of two different keys of a vocabulary."""

    rows: IntArray  # shape (pair_count, 2)
    scores: FloatArray | None
    report: FusionReport  # the counts of used and dropped pairs


@dataclasses.dataclass(frozen=True, eq=False)
class FilteredPairs:
    """Pairs without benchmark words. Each distinct word is stored, normalized and matched only once."""

    name: str
    words: list[str]
    word_indices: IntArray  # into `words`, of shape (pair_count, 2)
    scores: FloatArray | None
    excluded_count: int

    @classmethod
    def from_pairs(cls, pairs: Pairs, excluded_words: set[str], name: str) -> Self:
        """Drop the pairs that contain one of `excluded_words`. `name` identifies the pairs in messages."""
        tokens = list(itertools.chain.from_iterable(pairs.words))
        word_to_index = dict(zip(dict.fromkeys(tokens), itertools.count()))
        word_indices = np.fromiter(map(word_to_index.__getitem__, tokens), np.int64, len(tokens)).reshape(-1, 2)
        is_excluded = np.fromiter(map(excluded_words.__contains__, map(normalize_key, word_to_index)), bool)
        is_selected = ~is_excluded[word_indices].any(axis=1)
        scores = np.array(pairs.scores)[is_selected] if pairs.scores and np.ptp(pairs.scores) else None
        filtered = cls(name, list(word_to_index), word_indices[is_selected], scores, int((~is_selected).sum()))
        cls._check_count(filtered, len(filtered.word_indices), MIN_PAIRS, "")
        return filtered

    def _check_count(self, usable_count: int, min_count: int, detail: str) -> None:
        if usable_count < min_count:
            total_count = len(self.word_indices) + self.excluded_count
            raise ValueError(
                f"{'too few' if usable_count else 'no'} usable pairs in {self.name}: of {total_count}, "
                f"{self.excluded_count} hold a benchmark word{detail}; at least {min_count} are needed"
            )

    def match_keys(self, vocabulary: Vocabulary, min_count: int = MIN_PAIRS) -> MatchedPairs:
        """Select the pairs of two different keys of `vocabulary`; raise ValueError if fewer than `min_count` remain."""
        rows = vocabulary.find_rows(self.words)[self.word_indices]
        is_usable = (rows >= 0).all(axis=1) & (rows[:, 0] != rows[:, 1])
        used_count = int(is_usable.sum())
        unknown_count = len(rows) - used_count
        self._check_count(used_count, min_count, f" and {unknown_count} a word that the text vectors lack")
        message = "%s: using %s pairs; dropped %s with a benchmark word and %s with an unknown or repeated one"
        logger.info(message, self.name, f"{used_count:,}", f"{self.excluded_count:,}", f"{unknown_count:,}")
        report = FusionReport(
            pairs_used=used_count, pairs_with_benchmark_word=self.excluded_count, pairs_unknown=unknown_count
        )
        return MatchedPairs(rows[is_usable], None if self.scores is None else self.scores[is_usable], report)
