"""`timm:MODEL`: an ImageNet classifier's class weights, as one visual vector per word."""

import collections
import logging
from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.cached import load_or_compute_vectors
from gensim_mmfuse.transforms.image_encoder import ImageEncoder
from gensim_mmfuse.utils.cache import get_model_identity
from gensim_mmfuse.utils.dependencies import require_modules
from gensim_mmfuse.utils.types import Float32Array

logger = logging.getLogger(__name__)


def load(name: str, words: Sequence[str] | None, device: str) -> MultimodalKeyedVectors:
    """Load the class weights of the timm model `name`. `words` and `device` are unused."""
    require_modules("a classifier as the vision source", "torch", "timm")
    name = name.removeprefix("timm/")
    model = load_or_compute_vectors(["timm", get_model_identity(name)], lambda: _average_class_weights(name))
    model.image_encoder = ImageEncoder(f"timm:{name}", [])  # class weights lie in the space of the pooled features
    return model


def _average_class_weights(name: str) -> tuple[list[str], Float32Array]:
    """Return the words, and for each the mean weight vector of the classes that it names."""
    import timm

    from gensim_mmfuse.vision.backbones import load_timm_model
    from gensim_mmfuse.vision.imagenet import get_class_words

    logger.info("Reading the class weights of %s", name)
    model = load_timm_model(name)
    subset = timm.data.infer_imagenet_subset(model)
    head = model.get_classifier()
    if subset is None or not hasattr(head, "weight"):
        raise ValueError(f"timm:{name} is not a linear classifier of ImageNet classes, so its classes have no words")
    weights = head.weight.detach().flatten(1).numpy()
    rows_by_word = collections.defaultdict(list)
    for row, words in enumerate(get_class_words(subset).values()):
        for word in words:
            rows_by_word[word].append(row)
    return list(rows_by_word), np.array([weights[rows].mean(axis=0) for rows in rows_by_word.values()])
