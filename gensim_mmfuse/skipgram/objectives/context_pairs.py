"""The three kinds of visual context (objects, masked images, patches), each as `ContextPairs` and an encoder."""

import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.skipgram.objectives.context_layers import ContextEncoder, ImageFeatureProjection, ObjectEmbedding
from gensim_mmfuse.skipgram.scenes import Scenes
from gensim_mmfuse.utils.types import FilePath, FloatArray, IntArray
from gensim_mmfuse.utils.vocabulary import Vocabulary

_PATCHES_PER_SCENE = 8
_MIN_PATCH_FRACTION = 0.2  # of the image's width and height
_MAX_PATCH_FRACTION = 0.5
_ROWS_PER_BLOCK = 4096


class ContextPairs(NamedTuple):
    """The objects that have a word, and their candidate contexts. Stored checkpoints depend on the fields' order."""

    rows: IntArray  # of each object's word
    boxes: FloatArray
    context_starts: IntArray  # each object's contexts are a contiguous range
    context_counts: IntArray
    context_items: IntArray  # each context's input to the encoder: a name index, or a row of image features
    context_boxes: FloatArray


def _match_objects(scenes: Scenes, vocabulary: Vocabulary) -> tuple[IntArray, IntArray]:
    """Return the indices of the objects whose name is in `vocabulary`, and the rows of those names."""
    rows = vocabulary.find_rows(scenes.names).astype(np.int32)[scenes.name_indices]
    if (rows < 0).all():
        raise ValueError(
            f"no word is shared with the scenes: none of their names (such as {scenes.names[:3]}) occurs min_count "
            "times in the corpus"
        )
    return np.flatnonzero(rows >= 0), rows[rows >= 0]


def build_object_contexts(scenes: Scenes, vocabulary: Vocabulary, dim: int) -> tuple[ContextPairs, ContextEncoder]:
    """Pair each object with the other objects of its scene, encoded as `dim` values."""
    objects, rows = _match_objects(scenes, vocabulary)
    counts = np.bincount(scenes.scene_indices)
    starts = counts.cumsum() - counts
    scene_indices = scenes.scene_indices[objects]
    if counts[scene_indices].max() < 2:
        raise ValueError("context='objects' needs an image with several objects, one of which has a word of the corpus")
    pairs = ContextPairs(
        rows, scenes.boxes[objects], starts[scene_indices], counts[scene_indices], scenes.name_indices, scenes.boxes
    )
    return pairs, ObjectEmbedding(len(scenes.names), dim)


def build_image_contexts(
    scenes: Scenes, vocabulary: Vocabulary, image_directory: FilePath, config: SkipGramConfig
) -> tuple[ContextPairs, ContextEncoder]:
    """Pair each object with its masked image or with random patches of its image, as ``config.context`` selects."""
    from gensim_mmfuse.vision.backbones import Backbone
    from gensim_mmfuse.vision.decoding import View, read_image
    from gensim_mmfuse.vision.extraction import Extractor
    from gensim_mmfuse.vision.images import ImageDirectory

    directory = ImageDirectory(image_directory)
    used_scenes = np.unique(scenes.scene_indices[_match_objects(scenes, vocabulary)[0]]).tolist()
    paths = {scene: directory.find_image(scenes.images[scene], scenes.sources[scene]) for scene in used_scenes}
    image_sizes = scenes.image_sizes.copy()
    for scene, path in paths.items():
        if np.isinf(image_sizes[scene]).any():
            image_sizes[scene] = read_image(path).size
    scenes = scenes.clip_boxes(image_sizes)
    objects, rows = _match_objects(scenes, vocabulary)
    scene_indices = scenes.scene_indices[objects]
    boxes = scenes.boxes[objects] / np.tile(image_sizes, 2)[scene_indices]
    if config.context == "masked":
        starts = np.arange(len(rows))
        counts = np.full(len(rows), 1)
        context_boxes = np.full_like(boxes, -1)
        views = (View(paths[scene], mask=tuple(box.tolist())) for scene, box in zip(scene_indices, boxes, strict=True))
    else:
        starts = _PATCHES_PER_SCENE * np.searchsorted(used_scenes, scene_indices)
        counts = np.full(len(rows), _PATCHES_PER_SCENE)
        context_boxes = _sample_patches(_PATCHES_PER_SCENE * len(used_scenes))
        patches = zip(np.repeat(used_scenes, _PATCHES_PER_SCENE), context_boxes, strict=True)
        views = (View(paths[scene], crop=tuple(box.tolist())) for scene, box in patches)
    view_count = len(context_boxes)
    extractor = Extractor(Backbone(config.backbone, config.device))
    features = _spool_features(extractor.iter_required_features(views, view_count), view_count)
    pairs = ContextPairs(rows, boxes, starts, counts, np.arange(view_count), context_boxes)
    return pairs, ImageFeatureProjection(features, config.vector_size)


def _sample_patches(count: int) -> FloatArray:
    """Return `count` relative boxes. They do not depend on the seed, so that their cached features are reused."""
    samples = np.random.default_rng(0).random((count, 4), np.float32)
    sizes = _MIN_PATCH_FRACTION + samples[:, :2] * (_MAX_PATCH_FRACTION - _MIN_PATCH_FRACTION)
    corners = samples[:, 2:] * (1 - sizes)
    return np.hstack([corners, corners + sizes])


def _spool_features(features: Iterable[FloatArray], count: int) -> FloatArray:
    """Return `features` centered and normalized, mapped from a temporary file: Visual Genome's take gigabytes."""
    total = np.zeros(1)
    with tempfile.TemporaryFile() as spool:
        for row in features:
            unit_row = normalize_rows(row[None])[0]
            total = total + unit_row
            spool.write(unit_row.astype(np.float16).data)
        spool.flush()
        rows = np.asarray(np.memmap(spool, np.float16, "r+")).reshape(count, -1)
    for start in range(0, count, _ROWS_PER_BLOCK):
        block = rows[start : start + _ROWS_PER_BLOCK]
        block[:] = normalize_rows(block - total / count)
    return rows
