"""Visual word vectors: the mean of the features of each word's images."""

import itertools
import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.numerics.linalg import compute_principal_axes, normalize_rows
from gensim_mmfuse.transforms.image_encoder import ImageEncoder
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.defaults import BACKBONE
from gensim_mmfuse.utils.types import FilePath, Float32Array
from gensim_mmfuse.utils.vocabulary import Vocabulary
from gensim_mmfuse.vision.backbones import Backbone, resolve_backbone_device
from gensim_mmfuse.vision.decoding import View
from gensim_mmfuse.vision.distributed import ProcessGroup
from gensim_mmfuse.vision.extraction import Extractor, log_skipped_images
from gensim_mmfuse.vision.layouts import ImageGroup, find_groups

logger = logging.getLogger(__name__)

_SINGLE_PROCESS = ProcessGroup()


class _WordStatistics(NamedTuple):
    word: str
    mean: Float32Array
    image_count: int
    dispersion: float


def _iter_word_statistics(groups: list[ImageGroup], extractor: Extractor) -> Iterator[_WordStatistics]:
    views = (View(path) for group in groups for path in group.paths)
    results = extractor.iter_features(views, sum(len(group.paths) for group in groups))
    for group in groups:
        feature_sum = np.zeros(1)
        normalized_sum = np.zeros(1)
        count = 0
        for features in itertools.islice(results, len(group.paths)):
            if features is not None:
                feature_sum = feature_sum + features
                normalized_sum = normalized_sum + normalize_rows(features[None])[0]
                count += 1
        # The mean cosine distance over all pairs of images (Kiela et al. 2014), computed from their sum.
        dispersion = 1 - (normalized_sum @ normalized_sum - count) / (count * (count - 1)) if count > 1 else np.nan
        mean = (feature_sum / max(count, 1)).astype(np.float32)
        yield from (_WordStatistics(word, mean, count, float(dispersion)) for word in group.words)
    next(results, None)  # closes the progress bar and the thread pool


def _select_words(groups: list[ImageGroup], words: Collection[str]) -> list[ImageGroup]:
    requested = Vocabulary(dict.fromkeys([words] if isinstance(words, str) else words, 0))
    groups = [ImageGroup([word for word in names if requested.find_row(word) >= 0], paths) for names, paths in groups]
    return [group for group in groups if group.words]


def image_vectors(
    images: FilePath,
    *,
    backbone: str = BACKBONE,
    min_images: int = 1,
    max_images: int = 100,
    dim: int | None = None,
    words: Collection[str] | None = None,
    device: str = "auto",
    process_group: ProcessGroup = _SINGLE_PROCESS,
) -> MultimodalKeyedVectors:
    """Compute a visual vector for each word that has images.

    The features of each image are cached, so a second run computes only those of new or changed files.

    Parameters
    ----------
    images : path
        A directory with a subdirectory for each word or ImageNet synset, a table of words and paths, one word's
        directory, or one image file.
    backbone : str
        A timm model, or `torchvision:MODEL`.
    min_images : int, default=1
        Omit words with fewer readable images.
    max_images : int, default=100
        Use at most this many images for each word.
    dim : int, optional
        Reduce the vectors to `dim` dimensions by PCA.
    words : collection of str, optional
        Omit all other words.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    process_group : ProcessGroup, optional
        The `torchrun` processes among which the words are partitioned.

    Returns
    -------
    MultimodalKeyedVectors
        The vectors, with the attributes "count" and "dispersion".
    """
    if not 1 <= min_images <= max_images or (dim is not None and dim < 1):
        raise ValueError(
            f"expected 1 <= min_images <= max_images and dim >= 1, got {min_images=}, {max_images=} and {dim=}"
        )
    groups = [group for group in find_groups(images, max_images) if len(group.paths) >= min_images]
    if words is not None:
        groups = _select_words(groups, words)
    device = resolve_backbone_device(process_group.select_device(device), sum(len(group.paths) for group in groups))
    extractor = Extractor(Backbone(backbone, device))
    local_statistics = list(_iter_word_statistics(groups[process_group.rank :: process_group.size], extractor))
    gathered = process_group.all_gather((local_statistics, extractor.errors, extractor.computed_count))
    partitions, errors, computed_counts = zip(*gathered, strict=True)
    statistics = [entry for partition in partitions for entry in partition if entry.image_count >= min_images]
    if process_group.rank == 0:
        logger.info("Computed the features of %s images; any others were cached", f"{sum(computed_counts):,}")
        log_skipped_images(itertools.chain(*errors))
    if not statistics:
        raise ValueError(f"no word in {images} has at least {min_images} readable image{'s' * (min_images > 1)}")

    keys, means, counts, dispersions = zip(*sorted(statistics, key=lambda entry: entry.word), strict=True)
    vectors = np.array(means)
    encoder = ImageEncoder(extractor.backbone.name, [])
    if dim is not None and dim < vectors.shape[1]:
        if dim >= len(vectors):
            raise ValueError(f"PCA to {dim=} needs more than {dim} words, and {images} has {len(vectors)}")
        center = normalize_rows(vectors).mean(axis=0)
        _, axes = compute_principal_axes(normalize_rows(vectors) - center, dim)
        encoder.steps.append(Layer(axes, -center @ axes))
    model = MultimodalKeyedVectors.from_arrays(list(keys), encoder(vectors))
    model.expandos = {"count": np.array(counts), "dispersion": np.array(dispersions, np.float32)}
    model.image_encoder = encoder
    return model
