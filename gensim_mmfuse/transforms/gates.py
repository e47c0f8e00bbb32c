"""Fitted gates. For each part, a gate returns a table of gate values and every word's row index in that table."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, IntArray
from gensim_mmfuse.utils.vocabulary import lowercase_key
from mmfuse_kernels.linalg.gates import gate_rows

type GateValues = list[tuple[NDArrayOrTensor, NDArrayOrTensor]]


@dataclasses.dataclass(frozen=True, eq=False)
class Categories:
    """Groups of words that share a gate. Category 0 holds every word that is not listed."""

    names: list[str]
    members: list[str]  # each category's words, one per line: one long string loads faster than many short ones

    @classmethod
    def from_mapping(cls, word_to_category: Mapping[str, str], names: Sequence[str]) -> Self:
        """Build the categories `names` from words in `lowercase_key` form. Other categories are omitted."""
        words: dict[str, list[str]] = {name: [] for name in names}
        for word, name in word_to_category.items():
            if name in words:
                words[name].append(word)
        return cls(list(words), ["\n".join(members) for members in words.values()])

    @functools.cached_property
    def _word_to_index(self) -> dict[str, int]:
        return {word: index for index, words in enumerate(self.members, 1) for word in words.split("\n") if word}

    def __call__(self, keys: Sequence[str]) -> IntArray:
        """Return the category index of each key."""
        if not self.names:
            return np.zeros(len(keys), np.int64)
        get_index = self._word_to_index.get
        return np.array([get_index(lowercase_key(key), 0) for key in keys], np.int64)


def _get_row_indices(part: NDArrayOrTensor) -> NDArrayOrTensor:
    return get_namespace(part).arange(len(part), device=part.device)


@dataclasses.dataclass(frozen=True, eq=False)
class TableGate:
    """The category gate; with no categories, the modality gate."""

    tables: list[Array]  # for each part, of shape (category_count + 1, 1 or part_dim)
    categories: Categories = dataclasses.field(default_factory=lambda: Categories([], []))

    def __call__(self, parts: list[NDArrayOrTensor], keys: Sequence[str]) -> GateValues:
        """Return each part's table, with the category index of each key."""
        indices = get_namespace(parts[0]).asarray(self.categories(keys), device=parts[0].device)
        return [(table, indices) for table in self.tables[: len(parts)]]


@dataclasses.dataclass(frozen=True, eq=False)
class SampleGate:
    """A gate computed from each part's own values."""

    layers: list[Layer]

    def __call__(self, parts: list[NDArrayOrTensor], keys: Sequence[str]) -> GateValues:
        """Return one row of gate values per word, for each part."""
        return [(layer(part), _get_row_indices(part)) for layer, part in zip(self.layers, parts, strict=True)]


@dataclasses.dataclass(frozen=True, eq=False)
class VisionGate:
    """A text weight of 1, and a vision weight between 0 and ``2 * midpoint`` that is computed from both parts."""

    layer: Layer
    midpoint: float

    def __call__(self, parts: list[NDArrayOrTensor], keys: Sequence[str]) -> GateValues:
        """Return one text weight and one vision weight per word."""
        xp = get_namespace(parts[0])
        weights = self.midpoint * (1 + self.layer(xp.hstack(parts)))
        indices = _get_row_indices(weights)
        return [(xp.ones_like(weights), indices), (weights, indices)]


Gate = TableGate | SampleGate | VisionGate


def apply_gate(
    gate: Gate | None,
    parts: list[NDArrayOrTensor],
    keys: Sequence[str],
    out: NDArrayOrTensor,
    weights: NDArrayOrTensor,
) -> None:
    """Multiply each part by its gate, and concatenate the results.

    Parameters
    ----------
    gate : Gate or None
        None copies parts that are already gated.
    parts : list of ndarray or tensor, each of shape (len(keys), part_dim)
        The encoder's output.
    keys : sequence of str
        The words.
    out : ndarray or tensor of shape (len(keys), sum of part_dim)
        Receives the gated parts.
    weights : ndarray or tensor of shape (len(parts), len(keys))
        Receives the root mean square of each gate or, if `gate` is None, the row norms of each part.
    """
    xp = get_namespace(out)
    gate_values = [] if gate is None else gate(parts, keys)
    start = 0
    for index, part in enumerate(parts):
        stop = start + part.shape[1]
        if gate is None:
            out[:, start:stop] = part
            weights[index] = xp.einsum("ij,ij->i", part, part) ** 0.5
        elif xp is np:
            gate_rows(part, *gate_values[index], out, start, weights[index])
        else:
            table, indices = gate_values[index]
            out[:, start:stop] = part * table[indices]
            weights[index] = table.square().mean(1).sqrt()[indices]
        start = stop
