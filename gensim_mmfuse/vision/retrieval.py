"""Cross-modal retrieval: the nearest words to an image, and the nearest images to a word."""

import heapq
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors.neighbors import Ranking
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.utils.types import FloatArray, Key, Paths, to_path_list
from gensim_mmfuse.utils.vocabulary import Vocabulary
from gensim_mmfuse.vision.backbones import Backbone, resolve_backbone_device
from gensim_mmfuse.vision.decoding import View
from gensim_mmfuse.vision.extraction import Extractor, log_skipped_images
from gensim_mmfuse.vision.images import walk_images


def _list_image_files(images: Paths) -> list[str]:
    """Return the files in `images`, and every image under the directories in it."""
    files = []
    for source in to_path_list(images):
        if not (path := Path(source).expanduser()).is_dir():
            files.append(os.fspath(path))
        elif matches := [os.fspath(directory / name) for directory, names in walk_images(path) for name in names]:
            files += matches
        else:
            raise ValueError(f"{source} has no images")
    return files


def _iter_image_vectors(model: MultimodalKeyedVectors, images: Paths, device: str) -> Iterator[tuple[str, FloatArray]]:
    """Yield the path of each readable image, and its unit vector in the space of `model`."""
    if (encoder := getattr(model, "image_encoder", None)) is None:
        raise ValueError(
            "the model does not record which backbone computed its visual vectors: build it from imagenet21k, "
            "timm:MODEL, an image directory or a .kv file of `mmfuse features`, and save it as a .kv file"
        )
    files = _list_image_files(images)
    extractor = Extractor(Backbone(encoder.backbone, resolve_backbone_device(device, len(files))))
    for file, features in zip(files, extractor.iter_features(map(View, files), len(files)), strict=True):
        if features is not None:
            yield file, normalize_rows(encoder(features[None]))[0]
    if len(extractor.errors) == len(files) > 0:
        raise ValueError(extractor.errors[0])
    log_skipped_images(extractor.errors)


def match_keys(model: MultimodalKeyedVectors, words: Iterable[Key]) -> list[Key]:
    """Replace each of `words` with the key of `model` that matches it, if there is one."""
    vocabulary = Vocabulary(model.key_to_index)
    return [model.index_to_key[row] if (row := vocabulary.find_row(word)) >= 0 else word for word in words]


def label_images(
    model: MultimodalKeyedVectors,
    images: Paths,
    topn: int = 5,
    *,
    among: Iterable[Key] | None = None,
    restrict_vocab: int | None = None,
    device: str = "auto",
) -> dict[str, Ranking]:
    """Find the nearest words to each image, including words that have no visual vector.

    Parameters
    ----------
    model : MultimodalKeyedVectors
        A model that records its backbone.
    images : path or iterable of paths
        Image files, or directories of them. Unreadable files are skipped with a warning.
    topn : int, default=5
        The number of words for each image.
    among : iterable of keys, optional
        The candidate words. Those that match no key are ignored.
    restrict_vocab : int, optional
        Consider only the first `restrict_vocab` keys.
    device : str, default="auto"
        The backbone's device.

    Returns
    -------
    dict
        For each image file, a list of (word, cosine similarity) in descending order.
    """
    if among is not None:
        keys = match_keys(model, [among] if isinstance(among, str) else among)
        among = [key for key in keys if model.get_index(key, -1) >= 0]
        if not among:
            raise ValueError("no word of `among` is in the model")
    vectors = dict(_iter_image_vectors(model, images, device))
    rankings = model.most_similar_batch(vectors.values(), topn, among=among, restrict_vocab=restrict_vocab)
    return dict(zip(vectors, rankings, strict=True))


def rank_images(
    model: MultimodalKeyedVectors, word: Key, images: Paths, topn: int = 10, *, device: str = "auto"
) -> Ranking:
    """Find the nearest images to a word.

    Parameters
    ----------
    model : MultimodalKeyedVectors
        A model that records its backbone.
    word : str
        The query.
    images : path or iterable of paths
        Image files, or directories of them. Unreadable files are skipped with a warning.
    topn : int, default=10
        The number of images.
    device : str, default="auto"
        The backbone's device.

    Returns
    -------
    list of (str, float)
        Image files and their cosine similarities, in descending order.
    """
    query = model.get_vector(match_keys(model, [word])[0], norm=True)
    scores = ((file, float(vector @ query)) for file, vector in _iter_image_vectors(model, images, device))
    return heapq.nlargest(topn, scores, key=lambda entry: entry[1])
