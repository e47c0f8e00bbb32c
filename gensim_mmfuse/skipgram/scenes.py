"""Scenes: images with named bounding boxes, from Visual Genome's JSON, COCO's JSON or a table."""

import array
import dataclasses
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from gensim_mmfuse.io.json_files import is_json, read_json
from gensim_mmfuse.io.tables import read_table
from gensim_mmfuse.utils.types import Float32Array, IntArray, Paths, to_path_list
from gensim_mmfuse.utils.vocabulary import lowercase_key

logger = logging.getLogger(__name__)

type _JsonObject = dict[str, Any]  # not validated: `read_json` reports any error in its use as a format error

_MAX_INVALID_FRACTION = 0.01  # published data sets have a few invalid boxes; more indicate wrong columns or sizes
_MAX_RELATIVE_COORDINATE = 1.5  # if no coordinate is larger, they are fractions of the image's size
_PANOPTIC_SUFFIX = re.compile(r"(-other|-merged|-stuff)+$")
_IMAGE_COLUMNS = "image", "imageid", "file", "filename", "path", "scene"
_NAME_COLUMNS = "name", "word", "label", "object", "class"
_LEFT_COLUMNS = "x", "xmin", "left", "x1"
_TOP_COLUMNS = "y", "ymin", "top", "y1"
_EXTENT_COLUMNS = ("w", "width"), ("h", "height")
_CORNER_COLUMNS = ("xmax", "right", "x2"), ("ymax", "bottom", "y2")
_IMAGE_SIZE_COLUMNS = "imagewidth", "imageheight"


@dataclasses.dataclass(frozen=True, eq=False)
class Scenes:
    """Annotated images. The last three arrays have one row per object, sorted by scene."""

    names: list[str]
    images: list[str]  # each scene's file name or id
    image_sizes: Float32Array  # each scene's width and height, in the boxes' units; infinite if unknown
    sources: list[str]  # each scene's annotation file
    scene_indices: IntArray
    name_indices: IntArray
    boxes: Float32Array  # left, top, right, bottom

    def clip_boxes(self, image_sizes: Float32Array) -> Self:
        """Return a copy whose boxes are clipped to `image_sizes`.

        A box is invalid if it has a negative size, or lies mostly outside its image. Up to 1% of invalid boxes are
        dropped with a warning; more raise `ValueError`.
        """
        clipped = np.clip(self.boxes, 0, np.tile(image_sizes, 2)[self.scene_indices], dtype=np.float32)
        extents = self.boxes[:, 2:] - self.boxes[:, :2]
        is_valid = (extents >= 0).all(axis=1) & (2 * (clipped[:, 2:] - clipped[:, :2]) >= extents).all(axis=1)
        if invalid_count := int((~is_valid).sum()):
            index = int(is_valid.argmin())
            scene = self.scene_indices[index]
            corners = "({:g}, {:g}) to ({:g}, {:g})".format(*self.boxes[index])
            size = " of {:g} x {:g}".format(*image_sizes[scene]) if np.isfinite(image_sizes[scene]).all() else ""
            message = (
                f"{self.sources[scene]}: the box of {self.names[self.name_indices[index]]!r}, from {corners}, is "
                f"outside its image {self.images[scene]!r}{size}, or has a negative size ({invalid_count} of "
                f"{len(is_valid)} boxes are invalid)"
            )
            if invalid_count > _MAX_INVALID_FRACTION * len(is_valid):
                raise ValueError(message)
            logger.warning("%s; they are dropped", message)
        return dataclasses.replace(
            self,
            image_sizes=image_sizes,
            scene_indices=self.scene_indices[is_valid],
            name_indices=self.name_indices[is_valid],
            boxes=clipped[is_valid],
        )


class _ScenesBuilder:
    """Packs objects into arrays as they are parsed, since millions of dicts would take gigabytes."""

    def __init__(self) -> None:
        self.image_sizes: dict[tuple[str, str], Sequence[float]] = {}  # by annotation file and image
        self._name_to_index: dict[str, int] = {}
        self._scene_to_index: dict[tuple[str, str], int] = {}
        self._indices = array.array("i")
        self._boxes = array.array("f")

    def __len__(self) -> int:
        return len(self._indices) // 2

    def add_object(self, source: str, image: object, name: str, box: Sequence[float]) -> None:
        left, top, width, height = box
        self._boxes.extend((left, top, left + width, top + height))
        scene_index = self._scene_to_index.setdefault((source, str(image)), len(self._scene_to_index))
        name_index = self._name_to_index.setdefault(lowercase_key(name.strip()), len(self._name_to_index))
        self._indices.extend((scene_index, name_index))

    def build_scenes(self) -> Scenes:
        scene_indices, name_indices = np.frombuffer(self._indices, np.int32).reshape(-1, 2).T
        order = np.argsort(scene_indices, kind="stable")
        boxes = np.frombuffer(self._boxes, np.float32).reshape(-1, 4)
        sizes = np.array([self.image_sizes.get(key, (math.inf, math.inf)) for key in self._scene_to_index], np.float32)
        sources, images = map(list, zip(*self._scene_to_index, strict=True))
        names = list(self._name_to_index)
        return Scenes(names, images, sizes, sources, scene_indices[order], name_indices[order], boxes[order])


def read_scenes(paths: Paths) -> Scenes:
    """Read annotation files.

    Parameters
    ----------
    paths : path or iterable of paths
        Visual Genome's objects or scene graphs, COCO's instances or panoptic segments, or tables with a header.

    Returns
    -------
    Scenes
    """
    builder = _ScenesBuilder()
    for path in map(str, to_path_list(paths)):
        previous_count = len(builder)
        (_read_json_scenes if is_json(path) else _read_table_scenes)(path, builder)
        if len(builder) == previous_count:
            raise ValueError(
                f"{path} has no objects with boxes: expected Visual Genome's objects.json, or COCO's instances"
            )
    if not builder:
        raise ValueError("scenes must name at least one file")
    scenes = builder.build_scenes()
    return scenes.clip_boxes(scenes.image_sizes)


def _read_json_scenes(path: str, builder: _ScenesBuilder) -> None:
    def pack_object(item: _JsonObject) -> object:
        if "objects" in item:  # a scene of Visual Genome
            for name, *box in filter(None, item["objects"]):
                builder.add_object(path, item.get("image_id", item.get("id")), name, box)
        elif "names" in item:
            return item["names"] and (item["names"][0], item["x"], item["y"], item["w"], item["h"])
        elif "segments_info" in item:  # COCO's panoptic format
            return [(item["image_id"], *segment[1:]) for (segment,) in item["segments_info"]]
        elif "bbox" in item:
            return [(item.get("image_id"), item["category_id"], *item["bbox"])]
        return None if "objects" in item or "predicate" in item else item

    def add_coco_objects(content: object) -> None:
        if not isinstance(content, dict) or "annotations" not in content:
            return
        names = {entry["id"]: _PANOPTIC_SUFFIX.sub("", entry["name"]) for entry in content["categories"]}
        file_names = {image["id"]: image["file_name"] for image in content["images"]}
        for image in content["images"]:
            builder.image_sizes[path, image["file_name"]] = image["width"], image["height"]
        for entries in content["annotations"]:
            for image_id, category_id, *box in entries:
                builder.add_object(path, file_names[image_id], names[category_id], box)

    def add_image_sizes(images: list[_JsonObject]) -> None:
        for image in images:
            builder.image_sizes[path, str(image.get("image_id", image.get("id")))] = image["width"], image["height"]

    read_json(path, "Visual Genome's or COCO's JSON", add_coco_objects, pack_object)
    if (image_data_path := Path(path).expanduser().with_name("image_data.json")).exists():
        read_json(image_data_path, "Visual Genome's image data", add_image_sizes)


def _read_table_scenes(path: str, builder: _ScenesBuilder) -> None:
    table = read_table(path, {*_IMAGE_COLUMNS, *_NAME_COLUMNS, *_LEFT_COLUMNS, *_TOP_COLUMNS})

    def find_all_columns(*aliases: Sequence[str]) -> list[int]:
        """Return one column for each sequence of `aliases`, or no columns if one is missing."""
        matches = [table.find_columns(names) for names in aliases]
        return [columns[0] for columns in matches] if all(matches) else []

    label_columns = find_all_columns(_IMAGE_COLUMNS, _NAME_COLUMNS)
    origin_columns = find_all_columns(_LEFT_COLUMNS, _TOP_COLUMNS)
    corner_columns = find_all_columns(*_CORNER_COLUMNS)
    extent_columns = find_all_columns(*_EXTENT_COLUMNS)
    if not (label_columns and origin_columns and (corner_columns or extent_columns)):
        raise ValueError(
            f"{table.get_location()}: the box format is ambiguous, so a header must name the columns: "
            "image, name, x, y, w, h; or image, name, xmin, ymin, xmax, ymax"
        )
    images, names = map(table.get_words, label_columns)
    box_columns = origin_columns + (corner_columns or extent_columns)
    boxes = np.array([np.array(table.get_numbers(column), np.float32) for column in box_columns]).T
    # Beside corner coordinates, width and height are the image's.
    size_columns = table.find_columns(_IMAGE_SIZE_COLUMNS) or (corner_columns and extent_columns)
    if len(size_columns) == 2:
        sizes = zip(*map(table.get_numbers, size_columns), strict=True)
        builder.image_sizes |= {(path, image): size for image, size in zip(images, sizes, strict=True)}
    if np.abs(boxes).max() <= _MAX_RELATIVE_COORDINATE:
        builder.image_sizes |= {(path, image): (1, 1) for image in images}
    if corner_columns:
        boxes[:, 2:] -= boxes[:, :2]
    for image, name, box in zip(images, names, boxes, strict=True):
        builder.add_object(path, image, name, box.tolist())
