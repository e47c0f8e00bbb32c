"""Fusing and scoring the `synthetic_dataset` fixture."""

import numpy as np

from gensim_mmfuse import MultimodalKeyedVectors, fuse

CATEGORIES = {f"w{row}": f"category{row % 3}" for row in range(500)}


def fuse_dataset(dataset, method, **options):
    options = {"vision": dataset.vision, "pairs": dataset.pairs, "categories": CATEGORIES} | options
    return fuse(dataset.text, method=method, **options)


def compute_separation(model, dataset):
    """Return the margin of unseen same-topic cosines over other cosines, in standard deviations."""
    cosines = np.array([model.similarity(a, b) for a, b, _ in dataset.test_pairs])
    return (cosines[::2].mean() - cosines[1::2].mean()) / cosines[1::2].std()


def build_modality(dataset, rows, dim, seed=0):
    """Return vectors for the words at `rows` that are a random linear function of the text's topic columns."""
    keys = [f"w{row}" for row in rows]
    projection = np.random.default_rng(seed).standard_normal((12, dim), np.float32)
    return MultimodalKeyedVectors.from_arrays(keys, dataset.text[keys][:, :12] @ projection)
