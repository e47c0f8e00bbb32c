"""The lemmas of ImageNet's classes, from the tables bundled with timm."""

import functools

from timm.data import ImageNetInfo

from gensim_mmfuse.utils.vocabulary import lowercase_key


@functools.cache
def get_class_words(subset: str) -> dict[str, list[str]]:
    """Return the lemmas of each synset in timm's ImageNet subset `subset`, in class order."""
    info = ImageNetInfo(subset)
    lemmas = {synset: info.label_name_to_description(synset).split(",") for synset in info.label_names()}
    return {
        synset: list(dict.fromkeys(lowercase_key(lemma.strip()) for lemma in names)) for synset, names in lemmas.items()
    }


@functools.cache
def get_synset_words() -> dict[str, list[str]]:
    """Return the lemmas of each synset in ImageNet-21k and ImageNet-1k."""
    return get_class_words("imagenet-21k-goog") | get_class_words("imagenet-1k")
