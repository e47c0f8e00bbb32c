"""One pass over a corpus, which encodes it as token ids in a temporary file that every epoch memory-maps."""

import collections
import itertools
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from gensim_mmfuse.utils.types import IntArray, Key
from mmfuse_kernels.skipgram.sgd import SENTENCE_END

DROPPED = -2

_TOKENS_PER_WRITE = 1 << 20


class Corpus(NamedTuple):
    """An encoded corpus and its vocabulary."""

    keys: list[Key]  # the retained words, most frequent first
    counts: IntArray
    token_ids: IntArray  # the whole text; ids are assigned by first occurrence, and 0 ends a sentence
    rows: IntArray  # for each token id: the word's row, SENTENCE_END, or DROPPED
    checksum: int


def read_corpus(sentences: Iterable[Sequence[Key]], min_count: int, max_word_count: int | None) -> Corpus:
    """Encode `sentences` and build their vocabulary.

    Parameters
    ----------
    sentences : iterable of sequences of tokens
        Iterated over once.
    min_count : int
        Less frequent words are dropped.
    max_word_count : int or None
        Only this many of the most frequent words are retained.

    Returns
    -------
    Corpus
    """
    token_to_id: dict[object, int] = collections.defaultdict(itertools.count().__next__)
    end_marker = object()
    counts = np.zeros(token_to_id[end_marker] + 1, np.int64)
    checksum = 0
    with tempfile.TemporaryFile() as spool:
        for tokens in _iter_token_chunks(sentences, end_marker):
            chunk_ids = np.fromiter(map(token_to_id.__getitem__, tokens), np.int32, len(tokens))
            spool.write(chunk_ids.data)
            checksum = zlib.crc32(chunk_ids.data, checksum)
            if len(token_to_id) > len(counts):
                counts = np.pad(counts, (0, 2 * len(token_to_id) - len(counts)))
            np.add.at(counts, chunk_ids, 1)
        if len(token_to_id) == 1:
            raise ValueError("the corpus is empty: it has no words")
        spool.flush()
        token_ids = np.asarray(np.memmap(spool, np.int32, "r"))
    counts[0] = 0
    retained_ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= max(min_count, 1))][:max_word_count]
    if not len(retained_ids):
        raise ValueError(f"no word of the corpus occurs {min_count} times; lower min_count, or use a larger corpus")
    words = cast(list[Key], list(token_to_id))
    rows = np.full(len(words), DROPPED, np.int32)
    rows[0] = SENTENCE_END
    rows[retained_ids] = np.arange(len(retained_ids))
    return Corpus([words[token_id] for token_id in retained_ids], counts[retained_ids], token_ids, rows, checksum)


def _iter_token_chunks(sentences: Iterable[Sequence[Key]], end_marker: object) -> Iterator[list[object]]:
    tokens: list[object] = []
    for sentence_number, sentence in enumerate(sentences, 1):
        if isinstance(sentence, str | bytes):
            raise ValueError(
                f"sentence {sentence_number} is the string {sentence[:40]!r}; pass lists of tokens, or TextFiles"
            )
        tokens.extend(sentence)
        if tokens and tokens[-1] is not end_marker:
            tokens.append(end_marker)
        if len(tokens) >= _TOKENS_PER_WRITE:
            yield tokens
            tokens = []
    yield tokens
