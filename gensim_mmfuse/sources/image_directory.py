"""The image source: a directory of images, an image file, or `images:MANIFEST`."""

from collections.abc import Sequence

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors


def load(name: str, words: Sequence[str] | None, device: str) -> MultimodalKeyedVectors:
    """Return `image_vectors` of the path `name`, with the default backbone."""
    from gensim_mmfuse.vision import image_vectors

    return image_vectors(name, words=words, device=device)
