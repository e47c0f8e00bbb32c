"""The inputs that every method is fitted on."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Self

import numpy as np

from gensim_mmfuse.datasets.frequency import get_frequencies
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.numerics.linalg import compute_principal_axes, normalize_rows
from gensim_mmfuse.transforms.image_encoder import ImageEncoder
from gensim_mmfuse.transforms.report import FusionReport
from gensim_mmfuse.utils.types import Array, Float32Array, FloatArray, IntArray
from gensim_mmfuse.utils.vocabulary import Vocabulary
from mmfuse_kernels.linalg.cosine import compute_row_norms

logger = logging.getLogger(__name__)

PAPER_VISION_DIM = 128
MIN_SHARED_WORDS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class AlignedVectors:
    """The observed vectors of one modality, for the words that also have a text vector."""

    rows: IntArray  # of the text matrix, ascending
    raw: Array
    dispersion: FloatArray | None = None
    image_encoder: ImageEncoder | None = None
    unmatched_labels: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def from_model(cls, model: MultimodalKeyedVectors, vocabulary: Vocabulary, name: str = "vision") -> Self:
        """Match the keys (labels) of `model` with a text vocabulary.

        Parameters
        ----------
        model : MultimodalKeyedVectors
            The modality's vectors. Zero vectors are ignored.
        vocabulary : Vocabulary
            The keys of the text vectors. If several labels match one key, the identical label has priority, and
            otherwise the first.
        name : str, default="vision"
            The modality's name, for messages.

        Returns
        -------
        AlignedVectors
        """
        keys = vocabulary.key_to_index
        labels = model.index_to_key
        text_rows = vocabulary.find_rows(labels)
        unmatched_labels = [str(labels[index]) for index in np.flatnonzero(text_rows < 0).tolist()]
        candidates = np.flatnonzero((text_rows >= 0) & (compute_row_norms(model.kernel_vectors) > 0))
        is_inexact = np.array([labels[index] not in keys for index in candidates.tolist()], bool)
        candidates = candidates[np.argsort(is_inexact, kind="stable")]
        rows, first_indices = np.unique(text_rows[candidates], return_index=True)
        label_rows = candidates[first_indices]
        if len(rows) < MIN_SHARED_WORDS:
            raise ValueError(
                f"too few shared words: {len(rows)} have both a text and a {name} vector, and {MIN_SHARED_WORDS} "
                f"are needed (text keys include {list(keys)[:3]}, and {name} keys {labels[:3]})"
            )
        logger.info("%s of %s words have a %s vector", f"{len(rows):,}", f"{len(keys):,}", name)
        model.align_attributes()
        dispersion = model.expandos["dispersion"][label_rows] if "dispersion" in model.expandos else None
        return cls(rows, model.decode_rows(label_rows), dispersion, model.image_encoder, unmatched_labels)

    @functools.cached_property
    def centered_vectors(self) -> Float32Array:
        """The vectors normalized, then centered."""
        vectors = normalize_rows(self.raw)
        vectors -= vectors.mean(axis=0)
        return vectors

    def reduce_dimensions(self, dim: int | None) -> Float32Array:
        """Project `centered_vectors` on at most `dim` principal axes; None means `PAPER_VISION_DIM`."""
        dim = dim or PAPER_VISION_DIM
        vectors = self.centered_vectors
        return vectors if dim >= vectors.shape[1] else vectors @ compute_principal_axes(vectors, dim)[1]

    def require_dispersion(self) -> FloatArray:
        """Return `dispersion`; raise ValueError if no word has one."""
        if self.dispersion is None or np.isnan(self.dispersion).all():
            raise ValueError(
                "the dispersion method needs several images a word: give a directory of images as vision, "
                "or a .kv file from `mmfuse features`"
            )
        return self.dispersion

    def shuffle_labels(self, seed: int) -> Self:
        """Return the shuffled control: the same vectors, permuted among the same words."""
        order = np.random.default_rng(seed).permutation(len(self.rows))
        dispersion = None if self.dispersion is None else self.dispersion[order]
        return dataclasses.replace(self, raw=self.raw[order], dispersion=dispersion, image_encoder=None)


@dataclasses.dataclass(frozen=True, eq=False)
class Supervision:
    """Pairs of related words, as rows of the text matrix in arrays of shape (pair_count, 2)."""

    pairs: IntArray
    background: IntArray | None = None  # bundled pairs that supplement the user's
    development: IntArray | None = None
    development_scores: FloatArray | None = None
    report: FusionReport = dataclasses.field(default_factory=FusionReport)


@dataclasses.dataclass(frozen=True, eq=False)
class WordFrequencies:
    """The corpus frequencies of `keys`, looked up on first use."""

    keys: list[str]

    @functools.cached_property
    def values(self) -> FloatArray:
        """The relative frequency of each key."""
        return get_frequencies(self.keys)

    @functools.cached_property
    def order(self) -> IntArray:
        """The indices of `keys`, most frequent first. Ties keep their order."""
        return np.argsort(-self.values, kind="stable")


@dataclasses.dataclass(frozen=True, eq=False)
class FusionInputs:
    """The text vectors, and everything else aligned with their rows."""

    keys: list[str]
    text: Array
    vision: AlignedVectors | None
    supervision: Supervision | None = None
    categories: dict[str, str] | None = None
    extra_modalities: dict[str, AlignedVectors] = dataclasses.field(default_factory=dict)
    shared_frequencies: WordFrequencies | None = None  # lets copies of these inputs share one look-up

    @property
    def modalities(self) -> dict[str, AlignedVectors]:
        """Every modality except text, in the order of the encoder's parts: vision first."""
        return ({} if self.vision is None else {"vision": self.vision}) | self.extra_modalities

    @functools.cached_property
    def frequencies(self) -> WordFrequencies:
        """The frequencies of `keys`."""
        shared = self.shared_frequencies
        return shared if shared is not None and shared.keys is self.keys else WordFrequencies(self.keys)

    @property
    def frequency_order(self) -> IntArray:
        """The rows of `text`, most frequent word first."""
        return self.frequencies.order

    def replace_modalities(self, modalities: Mapping[str, AlignedVectors]) -> Self:
        """Return a copy with exactly these `modalities` besides text."""
        extra_modalities = dict(modalities)
        vision = extra_modalities.pop("vision", None)
        return dataclasses.replace(self, vision=vision, extra_modalities=extra_modalities)

    def get_keys(self, rows: IntArray) -> list[str]:
        """Return the key of each of `rows`."""
        return [self.keys[row] for row in rows.tolist()]

    def require_vision(self) -> AlignedVectors:
        """Return `vision`; raise ValueError if there is none."""
        if self.vision is None:
            raise ValueError("this method needs a vision source")
        return self.vision

    def require_supervision(self) -> Supervision:
        """Return `supervision`; raise ValueError if there is none."""
        if self.supervision is None:
            raise ValueError("this method needs training pairs")
        return self.supervision
