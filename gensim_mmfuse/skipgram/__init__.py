"""Word vectors trained on raw text and vision together."""

from gensim_mmfuse.skipgram.model import SkipGram
from gensim_mmfuse.skipgram.text_files import TextFiles

__all__ = ["SkipGram", "TextFiles"]
