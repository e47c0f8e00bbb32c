"""Feature extraction against a plain forward pass; the cache; distributed runs; retrieval."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from scipy.spatial.distance import pdist
from sklearn.datasets import load_sample_images
from sklearn.decomposition import PCA

from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors
from gensim_mmfuse.vision import image_vectors, label_images, rank_images
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vision.decoding import View
from gensim_mmfuse.vision.extraction import Extractor
from tests import reference
from tests.helpers import COLORS, SMALL_BACKBONE, make_gaussian_rows
from tests.vision.backbones import DEVICES, save_random_backbone


@torch.no_grad()
def run_model(model, transform, files):
    return model.eval()(torch.stack([transform(Image.open(file)) for file in files])).numpy()


def run_timm_model(name, files, num_classes=0):
    model = timm.create_model(name, pretrained=True, num_classes=num_classes)
    return run_model(model, timm.data.create_transform(**timm.data.resolve_model_data_config(model)), files)


def compute_min_cosine(a, b):
    return (reference.normalize_rows(a) * reference.normalize_rows(b)).sum(axis=-1).min()


def extract_features(name, files, device="cpu"):
    return np.array(list(Extractor(Backbone(name, device)).iter_required_features(map(View, files), len(files))))


@pytest.fixture(scope="module")
def vectors(image_directory):
    return image_vectors(image_directory, backbone=SMALL_BACKBONE)


@pytest.fixture
def image_files(image_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("MMFUSE_CACHE", str(tmp_path / "cache"))
    Image.fromarray(load_sample_images().images[1]).resize((4000, 2800)).save(tmp_path / "large.jpg")
    return [*sorted(image_directory.glob("*/*0.png")), tmp_path / "large.jpg"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit"])
@pytest.mark.slow
def test_extractor_equals_forward_pass_of_random_backbone(image_files, tmp_path_factory, architecture, device):
    name = save_random_backbone(tmp_path_factory.mktemp("backbone"), architecture)
    assert compute_min_cosine(extract_features(name, image_files, device), run_timm_model(name, image_files)) >= 0.999


@pytest.mark.slow
@pytest.mark.parametrize("name", [SMALL_BACKBONE, "convnext_tiny.fb_in22k"])
def test_extractor_equals_forward_pass_of_pretrained_backbone(image_files, name):
    assert compute_min_cosine(extract_features(name, image_files, "auto"), run_timm_model(name, image_files)) >= 0.999


@pytest.mark.slow
def test_torchvision_backbone_uses_its_preprocessing(image_directory, monkeypatch):
    weights = torchvision.models.ResNet18_Weights
    state = timm.create_model(SMALL_BACKBONE, pretrained=True).state_dict()
    monkeypatch.setattr(weights, "get_state_dict", lambda *_, **__: state)  # the same layers, without a second download
    model = torchvision.models.resnet18(weights=weights.DEFAULT)
    model.fc = torch.nn.Identity()
    files = sorted(image_directory.glob("red/*"))
    expected = run_model(model, weights.DEFAULT.transforms(), files)
    assert compute_min_cosine(extract_features("torchvision:resnet18", files), expected) >= 0.999


@pytest.mark.slow
def test_image_vectors_computes_mean_dispersion_and_pca(image_directory, vectors):
    features = run_timm_model(SMALL_BACKBONE, sorted(image_directory.glob("red/*")))
    assert compute_min_cosine(vectors["red"], features.mean(axis=0)) >= 0.999
    assert vectors.get_vecattr("red", "dispersion") == pytest.approx(pdist(features, "cosine").mean(), abs=2e-3)
    assert set(vectors.expandos["count"]) == {3}
    reduced = image_vectors(image_directory, backbone=SMALL_BACKBONE, dim=4).vectors
    expected = PCA(4).fit_transform(reference.normalize_rows(vectors.vectors))
    np.testing.assert_allclose(abs(reduced), abs(expected), atol=1e-4)
    assert set(image_vectors(image_directory, backbone=SMALL_BACKBONE, max_images=2).expandos["count"]) == {2}
    with pytest.raises(ValueError, match="at least 4 readable images"):
        image_vectors(image_directory, backbone=SMALL_BACKBONE, min_images=4)


def test_image_vectors_matches_words_and_accepts_one_image(image_directory, backbone):
    assert image_vectors(image_directory, backbone=backbone, words=["Red", "absent"]).index_to_key == ["red"]
    file = image_directory / "red/red0.png"
    model = image_vectors(file, backbone=backbone)
    assert model.index_to_key == ["red0"]
    assert compute_min_cosine(model.vectors, run_timm_model(backbone, [file])) >= 0.999


@pytest.mark.slow
def test_image_vectors_resumes_and_recomputes_changed_files(image_directory, vectors, tmp_path, monkeypatch, caplog):
    root = shutil.copytree(image_directory, tmp_path / "copy")
    monkeypatch.setenv("MMFUSE_CACHE", str(tmp_path / "cache"))
    forward = Backbone.__call__
    computed_images = []
    interrupts = [KeyboardInterrupt]

    def record_batch(self, images):
        if len(computed_images) == 16 and interrupts:
            raise interrupts.pop()
        computed_images.extend(images)
        return forward(self, images)

    monkeypatch.setattr(Backbone, "__call__", record_batch)
    with pytest.raises(KeyboardInterrupt):
        image_vectors(root, backbone=SMALL_BACKBONE, device="cpu")
    next((tmp_path / "cache").glob("features/*/*/*")).write_bytes(b"partial write")
    assert compute_min_cosine(image_vectors(root, backbone=SMALL_BACKBONE).vectors, vectors.vectors) > 0.99999
    assert len(computed_images) == 36 + 1

    shutil.copy(root / "blue/blue0.png", root / "red/red0.png")
    (root / "lime/corrupt.jpg").write_text("no image")
    changed = image_vectors(root, backbone=SMALL_BACKBONE)
    assert len(computed_images) == 36 + 2
    assert [word for word in COLORS if compute_min_cosine(changed[word], vectors[word]) < 0.9999] == ["red"]
    assert "corrupt.jpg: not an image" in caplog.records[-1].getMessage()


def test_feature_cache_recomputes_corrupt_entries(image_files, backbone, tmp_path):
    expected = extract_features(backbone, image_files)
    for index, path in enumerate(sorted((tmp_path / "cache").glob("features/*/*/*"))):
        content = bytearray(path.read_bytes())
        content[index * len(content) // len(image_files)] ^= 0x40
        path.write_bytes(content if index % 4 else content[: index * 20])
    extractor = Extractor(Backbone(backbone, "cpu"))
    actual = list(extractor.iter_features(map(View, image_files), len(image_files)))
    assert extractor.computed_count == len(image_files)
    np.testing.assert_array_equal(actual, expected)


def test_feature_cache_warns_once_on_full_disk(image_files, backbone, tmp_path, monkeypatch, caplog):
    def write_to_full_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    assert compute_min_cosine(extract_features(backbone, image_files), run_timm_model(backbone, image_files)) >= 0.999
    assert caplog.text.count("No space left") == 1
    assert not list((tmp_path / "cache").glob("features/*/*/*"))


@pytest.mark.slow
def test_features_command_with_two_ranks_equals_one_process(image_directory, vectors, tmp_path, monkeypatch):
    monkeypatch.setenv("MMFUSE_CACHE", str(tmp_path))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", "-m", "gensim_mmfuse", "features", image_directory]
    options = ["--backbone", SMALL_BACKBONE, "-o", tmp_path / "two.kv"]
    result = subprocess.run([*command, *options], capture_output=True, text=True, timeout=300)
    assert result.stderr.count("Computed the features of 36 images") == 1, result.stderr
    actual = load_vectors(tmp_path / "two.kv")
    assert actual.index_to_key == vectors.index_to_key
    assert compute_min_cosine(actual.vectors, vectors.vectors) > 0.99999


def test_features_command_rejects_output_that_is_an_input(mmfuse, image_directory):
    Path("words.txt").write_text("red\n")
    assert "words.txt" in mmfuse("features", image_directory, "--words", "words.txt", "-o", "words.txt", fails=True)
    assert Path("words.txt").read_text() == "red\n"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "dispersion"])
def test_label_and_find_commands_use_model_built_from_directory(mmfuse, image_directory, method):
    rows = make_gaussian_rows(len(COLORS), 40)
    MultimodalKeyedVectors.from_arrays([*COLORS, "crimson"], np.vstack([rows, rows[0] + 0.1])).save("text.kv")
    mmfuse("features", image_directory, "--backbone", SMALL_BACKBONE, "--dim", 10, "-o", "vision.kv")
    mmfuse("build", "--text", "text.kv", "--vision", "vision.kv", "--method", method)
    labels = json.loads(mmfuse("label", "fused.kv", image_directory, "-n", 2, "--json"))
    assert np.mean([ranking[0][0].replace("crimson", "red") in file for file, ranking in labels.items()]) > 0.8
    word = "crimson" if method == "ridge" else "Red"
    assert "/red/" in json.loads(mmfuse("find", "fused.kv", word, image_directory, "-n", 1, "--json"))[word][0][0]
    (ranking,) = label_images(load_vectors("fused.kv"), image_directory / "red/red0.png", among=["BLUE"]).values()
    assert [key for key, _ in ranking] == ["blue"]
    assert "which backbone" in mmfuse("label", "text.kv", image_directory, fails=True)
    assert "absent.jpg: No such file" in mmfuse("label", "fused.kv", "absent.jpg", fails=True)


@pytest.mark.slow
def test_label_images_agrees_with_source_classifier(tmp_path):
    files = [tmp_path / "temple.png", tmp_path / "flower.png"]
    for file, pixels in zip(files, load_sample_images().images, strict=True):
        Image.fromarray(pixels).save(file)
    classes = run_timm_model(SMALL_BACKBONE, files, num_classes=None).argmax(1)
    descriptions = map(timm.data.ImageNetInfo().index_to_description, classes)
    expected = [description.split(",")[0].replace(" ", "_") for description in descriptions]
    words = load_vectors(f"timm:{SMALL_BACKBONE}").index_to_key
    text = MultimodalKeyedVectors.from_arrays(words, make_gaussian_rows(len(words), 64))
    model = fuse(text, f"timm:{SMALL_BACKBONE}", method="ridge")
    model.remove_keys([word for word in words if word not in ("tench", "violin", *expected)])
    assert [ranking[0][0] for ranking in label_images(model, files).values()] == expected
    assert [rank_images(model, word, tmp_path)[0][0] for word in expected] == list(map(str, files))
