"""Every scene file format yields the same objects."""

import json
import tracemalloc

import pytest

from gensim_mmfuse.skipgram.scenes import read_scenes
from tests.helpers import write_rows

OBJECTS = [(7, "cat", 10, 20, 30, 40), (7, "traffic light", 90, 0, 12, 5), (9, "cat", 0, 0, 50, 50)]
EXPECTED = [(0, "cat", [10, 20, 40, 60]), (0, "traffic_light", [90, 0, 100, 5]), (1, "cat", [0, 0, 50, 50])]
IMAGES = [{"id": image, "image_id": image, "file_name": f"{image}.jpg", "width": 100, "height": 80} for image in (7, 9)]
CATEGORIES = [{"id": 0, "name": "cat"}, {"id": 1, "name": "traffic light-merged"}]
GENOME = [
    {
        "image_id": image,
        "objects": [
            dict(zip("xywh", box, strict=True), names=[name]) for owner, name, *box in OBJECTS if owner == image
        ],
    }
    for image in (7, 9)
]
BOXES = [{"image_id": image, "category_id": int(name != "cat"), "bbox": box} for image, name, *box in OBJECTS]
SEGMENTS = [{"image_id": box["image_id"], "segments_info": [box | {"image_id": None}]} for box in BOXES]


def read_objects(path):
    scenes = read_scenes(path)
    names = [scenes.names[index] for index in scenes.name_indices]
    return list(zip(scenes.scene_indices, names, scenes.boxes.tolist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [GENOME, *({"images": IMAGES, "annotations": entries, "categories": CATEGORIES} for entries in (BOXES, SEGMENTS))],
)
def test_read_scenes_parses_json(tmp_path, content):
    (tmp_path / "image_data.json").write_text(json.dumps(IMAGES))
    (tmp_path / "scenes.json").write_text(json.dumps(content))
    assert read_objects(tmp_path / "scenes.json") == EXPECTED


def test_read_scenes_parses_and_validates_tables(tmp_path):
    extents = [
        ("Image", "Name", "X", "Y", "W", "H", "image_width", "image_height"),
        *((*row, 100, 80) for row in OBJECTS),
    ]
    corners = [("label", "xmin", "xmax", "ymin", "ymax", "image_id", "width", "height")]
    corners += [(name, x, x + w, y, y + h, image, 100, 80) for image, name, x, y, w, h in OBJECTS]
    for rows in extents, corners:
        assert read_objects(write_rows(tmp_path / "scenes.csv", rows)) == EXPECTED
    for rows, message in [
        (OBJECTS, "a header must name the columns"),
        (
            [*extents, (9, "dog", 200, 0, 5, 5, 100, 80)],
            r"'dog', from \(200, 0\) to \(205, 5\), is outside its image '9'",
        ),
        ([*extents, (9, "dog", 2, 0, "wide", 5, 100, 80)], "line 5: 'wide' is not a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_scenes(write_rows(tmp_path / "scenes.csv", rows))


def test_read_scenes_needs_less_than_three_times_json_size(tmp_path):
    scenes = [{"image_id": image, "objects": GENOME[0]["objects"] * 15} for image in range(500)]
    size = (tmp_path / "objects.json").write_text(json.dumps(scenes))
    tracemalloc.start()
    assert len(read_scenes(tmp_path / "objects.json").boxes) == 15_000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * size


@pytest.mark.parametrize(
    "name",
    [
        "vg-sample/objects.json",
        "vg-sample/objects_v1_2.json",
        "vg-sample/scene_graphs.json",
        "coco256/annotations/panoptic_val2017.json",
    ],
)
def test_read_scenes_keeps_objects_of_published_files(data_directory, name):
    content = json.loads((path := data_directory / "scenes" / name).read_text())
    parts = (
        [entry["segments_info"] for entry in content["annotations"]]
        if "coco" in name
        else [scene["objects"] for scene in content]
    )
    assert len(read_scenes(path).boxes) == pytest.approx(sum(map(len, parts)), rel=0.01)
