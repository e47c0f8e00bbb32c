"""The models that are timed."""

import dataclasses
import functools
import os
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors

from gensim_mmfuse import MultimodalKeyedVectors, fuse, load_vectors


def to_gensim_model(model: MultimodalKeyedVectors) -> KeyedVectors:
    gensim_model = KeyedVectors(model.vector_size)
    gensim_model.add_vectors(model.index_to_key, model.readonly_vectors)
    gensim_model.expandos = {name: values.copy() for name, values in model.expandos.items()}
    return gensim_model


def make_gaussian_model(row_count: int, dim: int = 300) -> MultimodalKeyedVectors:
    model = MultimodalKeyedVectors(dim)
    model.add_vectors(
        list(map(str, range(row_count))), np.random.default_rng(0).standard_normal((row_count, dim), np.float32)
    )
    return model


def sample_words(model: MultimodalKeyedVectors, count: int) -> list[str]:
    """Evenly from the whole vocabulary: rare words are the harder queries."""
    return [model.index_to_key[row] for row in np.random.default_rng(1).integers(len(model), size=count)]


@dataclasses.dataclass
class BenchmarkInputs:
    text_source: str
    fused_source: str | None
    workspace: Path

    @functools.cached_property
    def text(self) -> MultimodalKeyedVectors:
        return load_vectors(self.text_source)

    @functools.cached_property
    def fused(self) -> MultimodalKeyedVectors:
        return load_vectors(self.fused_source) if self.fused_source else fuse(self.text)

    @property
    def data_directory(self) -> Path:
        if "MMFUSE_DATA" not in os.environ:
            raise SystemExit("this suite needs the research data sets: set MMFUSE_DATA to their directory")
        return Path(os.environ["MMFUSE_DATA"])

    def select_first(self, count: int) -> MultimodalKeyedVectors:
        return self.text.subset(self.text.index_to_key[:count])
