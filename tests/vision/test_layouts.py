"""Finding image files, and assigning them to words."""

import pytest

from gensim_mmfuse.vision.images import ImageDirectory
from gensim_mmfuse.vision.layouts import find_groups
from tests.helpers import write_rows


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def count_images(source):
    return {word: len(group.paths) for group in find_groups(source, 100) for word in group.words}


@pytest.mark.parametrize(
    "names",
    [
        ["Tench/a.JPG", "tench/2019/b.png", "train/c.jpg", "tench/a.txt", "tench/._a.jpg", ".git/d.jpg", "logo.png"],
        ["train/tench/a.jpg", "val/tench/b.jpg", "train/train/images/c.jpg"],
        ["archive/tench/a.jpg", "archive/tench/b.jpg", "archive/train/c.jpg", "__MACOSX/archive/d.jpg"],
        ["tench/2020/a.heic", "tench/2021/b.HEIF", "train/2020/c.jpg"],
        ["tench/2020/05/a.jpg", "tench/2021-06-01/b.jpg", "train/2020/05/17/c.jpg"],
        ["2020/tench/a.jpg", "2021/tench/b.jpg", "2021/train/c.jpg"],
    ],
)
def test_find_groups_uses_word_directories(tmp_path, names):
    assert count_images(create_files(tmp_path, *names)) == {"tench": 2, "train": 1}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["horse/2020/a.jpg", "horse/2021/b.jpg"], {"horse": 2}),
        (["train/1/a.jpg", "train/2/b.jpg", "test/2/c.jpg"], {"1": 1, "2": 2}),
        (["1990/a.jpg", "2020/b.jpg"], {"1990": 1, "2020": 1}),
        (["Cafe\u0301/a.jpg", "caf\u00e9/b.jpg", "Straße/c.jpg"], {"caf\u00e9": 2, "straße": 1}),
    ],
)
def test_find_groups_handles_numeric_and_unicode_names(tmp_path, names, expected):
    assert count_images(create_files(tmp_path, *names)) == expected


@pytest.mark.parametrize(
    "names", [["horse/summer/a.jpg", "train/summer/b.jpg"], ["train/2020/a.jpg", "val/2020/b.jpg"]]
)
def test_find_groups_rejects_ambiguous_directory(tmp_path, names):
    with pytest.raises(ValueError, match="'train' could be a word or a data set split"):
        find_groups(create_files(tmp_path, *names), 100)


def test_find_groups_accepts_one_image_or_one_word_directory(tmp_path, monkeypatch):
    create_files(tmp_path, "Otter/Sea otter.png", "Otter/2.png", "n01440764/1.png")
    assert count_images(tmp_path / "Otter/Sea otter.png") == {"sea_otter": 1}
    assert count_images(tmp_path / "n01440764") == {"tench": 1, "tinca_tinca": 1}
    monkeypatch.chdir(tmp_path / "Otter")
    assert count_images(".") == {"otter": 2}


@pytest.mark.parametrize("pattern", ["{}/{}.JPEG", "train/{}/images/{}.JPEG", "{}_{}_word.jpg"])
def test_find_groups_maps_synsets_to_lemmas(tmp_path, pattern):
    synsets = "n01440764", "n02012849", "n03126707", "n99999999"
    create_files(tmp_path, *(pattern.format(synset, index) for synset in synsets for index in range(2)))
    assert count_images(tmp_path) == {"tench": 2, "tinca_tinca": 2, "crane": 4}


@pytest.mark.parametrize(
    "rows", [[("Path", "Word"), ("x/a.jpg", "null")], [("null", "x/a.jpg")], [("x/a.jpg", "null")]]
)
def test_find_groups_reads_manifest(tmp_path, rows):
    assert find_groups(write_rows(tmp_path / "list.csv", rows), 5) == [(["null"], [str(tmp_path / "x/a.jpg")])]


def test_find_groups_sample_is_stable_and_ignores_link_cycles(tmp_path):
    create_files(tmp_path, *(f"cat/{index}.jpg" for index in range(50)))
    (tmp_path / "cat" / "cycle").symlink_to(tmp_path)
    before = set(find_groups(tmp_path, 10)[0].paths)
    after = set(find_groups(create_files(tmp_path, "cat/new.jpg"), 10)[0].paths)
    assert len(before) == len(after) == 10
    assert len(before & after) >= 9


def test_find_image_accepts_path_name_stem_and_coco_number(tmp_path):
    names = "a/image1.JPG", "COCO_val2014_000000000042.jpg", "a/twice.png", "b/twice.png", "cafe\u0301.png"
    directory = ImageDirectory(create_files(tmp_path, *names))
    for name in "image1", "image1.jpg", "a/image1.JPG":
        assert directory.find_image(name, "") == str(tmp_path / "a/image1.JPG")
    assert directory.find_image("42", "").endswith("042.jpg")
    assert directory.find_image("Caf\u00e9", "") == str(tmp_path / names[-1])
    with pytest.raises(ValueError, match="line 3: the image 'twice' could be"):
        directory.find_image("twice", "line 3")
