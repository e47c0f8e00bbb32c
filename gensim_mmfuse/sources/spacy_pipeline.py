"""`spacy:NAME_OR_PATH`: a spaCy pipeline's vector table."""

import logging
from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.utils.dependencies import require_modules

logger = logging.getLogger(__name__)


def load(name: str, words: Sequence[str] | None, device: str) -> MultimodalKeyedVectors:
    """Load the vector table of the pipeline `name`. `words` and `device` are unused.

    Spellings that share a row and differ only in case become one key, in lower case if that is among them.
    """
    require_modules("a spacy: source", "spacy")
    import spacy

    vocab = spacy.load(name).vocab
    if not vocab.vectors.key2row:
        raise ValueError(f"the spaCy pipeline {name} has no table of word vectors; try one such as en_core_web_lg")
    spellings: dict[tuple[int, str], str] = {}
    missing_count = 0
    for key, row in vocab.vectors.key2row.items():
        if key not in vocab.strings:
            missing_count += 1
            continue
        word = vocab.strings[key]
        if word == word.lower() or (row, word.lower()) not in spellings:
            spellings[row, word.lower()] = word
    if not spellings:
        raise ValueError(f"the spaCy pipeline {name} has no string for any of its {missing_count} vector keys")
    if missing_count:
        logger.warning("spacy:%s: skipped %s vector keys whose string is not in the pipeline", name, missing_count)
    entries = sorted(spellings, key=lambda entry: entry[0])
    table = np.asarray(vocab.vectors.data, np.float32)
    return MultimodalKeyedVectors.from_arrays(
        [spellings[entry] for entry in entries], table[[row for row, _ in entries]]
    )
