"""The bundled WordNet tables, which `scripts/make_wordnet_tables.py` generates."""

import lzma
from importlib import resources

from gensim_mmfuse.io.word_tables import Pairs


def _read_table(name: str) -> list[list[str]]:
    """Return the fields of each line: a head, then the words that belong to it."""
    content = (resources.files(__package__) / "wordnet_tables" / f"{name}.txt.xz").read_bytes()
    return [line.split(" ") for line in lzma.decompress(content).decode().splitlines()]


def load_supersenses() -> dict[str, str]:
    """Load each word's most frequent supersense.

    Returns
    -------
    dict
        Maps a lower-case lemma to a supersense such as ``"noun.animal"``.
    """
    return {word: supersense for supersense, *words in _read_table("supersenses") for word in words}


def load_pairs(table: str) -> Pairs:
    """Load pairs of related words. No pair contains a word of the named similarity benchmarks.

    Parameters
    ----------
    table : {"synonyms", "definitions"}
        Lemmas of one synset, or a lemma with each content word of its definition.

    Returns
    -------
    Pairs
        The pairs, without scores.
    """
    return Pairs([(head, word) for head, *words in _read_table(table) for word in words], None)
