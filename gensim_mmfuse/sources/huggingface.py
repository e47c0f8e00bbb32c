"""`hf:REPO`: a Hugging Face text encoder, applied to each word of a list."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.cached import load_or_compute_vectors
from gensim_mmfuse.utils.cache import get_model_identity
from gensim_mmfuse.utils.dependencies import require_modules
from gensim_mmfuse.utils.types import Float32Array

logger = logging.getLogger(__name__)

FREQUENT_WORD_COUNT = 30_000
_CACHE_VERSION = 2  # increment when the vector of a word changes


def list_frequent_words() -> list[str]:
    """Return the most frequent English words, most frequent first."""
    import wordfreq

    words = (word for word in wordfreq.iter_wordlist("en") if word.isalpha() and word.isascii())
    return list(itertools.islice(words, FREQUENT_WORD_COUNT))


def split_revision(name: str) -> tuple[str, str | None]:
    """Split ``REPO@REVISION`` into its parts. A local directory, which may contain ``@``, has no revision."""
    directory = Path(name).expanduser()
    if name and directory.is_dir():
        return str(directory), None
    repository, _, revision = name.partition("@")
    return repository, revision or None


def load(name: str, words: Sequence[str] | None, device: str) -> MultimodalKeyedVectors:
    """Encode `words` with a model of transformers or sentence-transformers, as `encode_repository` does."""
    return encode_repository("hf", name, words, device)


def encode_repository(
    prefix: Literal["hf", "clip"], name: str, words: Sequence[str] | None, device: str
) -> MultimodalKeyedVectors:
    """Encode each word on its own, or load the cached result.

    Parameters
    ----------
    prefix : {"hf", "clip"}
        The output of a model that is not a sentence-transformers one: the mean token state, or CLIP's projection.
    name : str
        ``REPO``, ``REPO@REVISION`` or a local directory.
    words : sequence of str or None
        None means `list_frequent_words`. A word that the tokenizer cannot represent is omitted.
    device : str
        Where the model runs.

    Returns
    -------
    MultimodalKeyedVectors
    """
    require_modules(f"the source {prefix}:{name}", "torch", "transformers", "sentence_transformers", "wordfreq")
    requested_words = list_frequent_words() if words is None else list(dict.fromkeys(words))
    if not requested_words:
        raise ValueError(f"{prefix}:{name} was given no words to encode")

    def encode_requested_words() -> tuple[list[str], Float32Array]:
        logger.info("Encoding %s words with %s", f"{len(requested_words):,}", name)
        from gensim_mmfuse.sources import text_encoders

        encoder = text_encoders.load_encoder(*split_revision(name), use_projection=prefix == "clip")
        return text_encoders.encode_words(encoder, requested_words, device, f"{prefix}:{name}")

    identity = [prefix, _CACHE_VERSION, get_model_identity(name), requested_words]
    return load_or_compute_vectors(identity, encode_requested_words)
