"""`clip:REPO`: the projected output of a CLIP text encoder, which lies in the space of CLIP's image features."""

from collections.abc import Sequence

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.huggingface import encode_repository


def load(name: str, words: Sequence[str] | None, device: str) -> MultimodalKeyedVectors:
    """Encode `words` with a CLIP model of transformers or sentence-transformers, as `encode_repository` does."""
    return encode_repository("clip", name, words, device)
