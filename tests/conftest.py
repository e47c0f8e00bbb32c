import itertools
import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import HealthCheck, settings
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.cli.app import main
from tests.helpers import COLORS, build_model, make_gaussian_rows

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("MMFUSE_DATA"):
        pytest.skip("needs the research data sets: set MMFUSE_DATA to their directory")
    return Path(os.environ["MMFUSE_DATA"])


@pytest.fixture
def model():
    return build_model(MultimodalKeyedVectors, make_gaussian_rows(500, 24))


@pytest.fixture
def gensim_model():
    """The keys and vectors of `model`, in gensim's own class."""
    return build_model(KeyedVectors, make_gaussian_rows(500, 24))


@pytest.fixture(scope="session")
def synthetic_dataset():
    """Text and visual vectors of 600 words in 60 topics, and pairs of words that share a topic.

    Only the text's first 12 columns carry the topic, so a gate has something to learn.
    """
    rng = np.random.default_rng(0)
    topics = np.arange(600) % 60
    latent = rng.standard_normal((60, 12))[topics] + 0.5 * rng.standard_normal((600, 12))
    text = np.hstack([latent, 1.5 * rng.standard_normal((600, 20))]).astype(np.float32)
    vision = (latent[:300] @ rng.standard_normal((12, 16))).astype(np.float32)
    return SimpleNamespace(
        text=build_model(MultimodalKeyedVectors, text),
        vision=build_model(MultimodalKeyedVectors, vision),
        pairs=[(f"w{row}", f"w{row + step}") for row in range(240) for step in (60, 120, 180)],
        test_pairs=[
            (f"w{a}", f"w{b}", float(topics[a] == topics[b])) for a in range(480, 540) for b in (a + 60, a + 1)
        ],
    )


@pytest.fixture
def mmfuse(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty directory; return stdout, or the last error line."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("gensim_mmfuse")
    for name in "handlers", "propagate", "level":  # restored afterwards
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run_command(*args, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mmfuse", *map(str, args)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert bool(exit_info.value.code) == fails, output.err
        return output.err.splitlines()[-1] if fails else output.out

    return run_command


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """One subdirectory per color, with three images of a disc of that color on a crop of a photograph."""
    root = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(0)
    photo = Image.fromarray(load_sample_images().images[0])
    for color, index in itertools.product(COLORS, range(3)):
        left, top, inset = rng.integers(0, [300, 200, 12]).tolist()
        image = photo.crop((left, top, left + 120, top + 96))
        ImageDraw.Draw(image).ellipse((inset, inset, 120 - inset, 96 - inset), color)
        (root / color).mkdir(exist_ok=True)
        image.save(root / color / f"{color}{index}.png")
    return root


@pytest.fixture(params=["pages", "hashes"])
def write_tracking(request, monkeypatch):
    """Detect outside writes with page tracking, where it is available, and as other systems do."""
    if request.param == "hashes":
        monkeypatch.setattr("gensim_mmfuse.search.page_tracker.is_page_tracking_available", lambda: False)


@pytest.fixture(autouse=True)
def _prefer_index(monkeypatch):
    """Use the index from the first query, whatever is compiled."""
    monkeypatch.setattr("gensim_mmfuse.search.planner._FREE_SETUP_SECONDS", np.inf)


@pytest.fixture(params=["index", "brute force"])
def search_path(request, monkeypatch):
    """Answer queries through the index, or with NumPy while there is none."""
    if request.param == "brute force":
        monkeypatch.setattr("gensim_mmfuse.search.planner._FREE_SETUP_SECONDS", -np.inf)
