"""Restoring the directions of inflection, which whitening and related-word pairs both shrink."""

import collections
from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array

_MAX_SUFFIX_LENGTH = 3
_MIN_STEM_LENGTH = 4
_MIN_PAIRS_PER_SUFFIX = 30
_MIN_COSINE = 0.3  # below it, a shared stem is a coincidence of spelling
_MAX_SUFFIXES = 8
_STRETCH = 0.55


def _find_suffix_pairs(keys: Sequence[object]) -> dict[str, list[tuple[int, int]]]:
    """Return, for each suffix, the indices of every stem and stem + suffix that are both in `keys`."""
    key_to_index = {key: index for index, key in enumerate(keys) if isinstance(key, str) and key.isalpha()}
    pairs = collections.defaultdict(list)
    for key, index in key_to_index.items():
        for length in range(1, min(_MAX_SUFFIX_LENGTH, len(key) - _MIN_STEM_LENGTH) + 1):
            if (stem := key[:-length]) in key_to_index:
                pairs[key[-length:]].append((key_to_index[stem], index))
    return pairs


def stretch_suffix_offsets(layer: Layer, vectors: Array, keys: Sequence[object]) -> Layer:
    """Stretch the mean offsets of the vocabulary's most regular suffixes, on which syntactic analogies depend.

    Parameters
    ----------
    layer : Layer
        A linear map of normalized vectors.
    vectors : ndarray of shape (len(keys), input_dim)
        The vectors of frequent words.
    keys : sequence of str
        Those words, in any language.

    Returns
    -------
    Layer
        `layer` followed by the stretch.
    """
    mapped = normalize_rows(layer(normalize_rows(vectors)))
    scored_offsets = []
    for pairs in _find_suffix_pairs(keys).values():
        stems, inflected = mapped[np.transpose(pairs)]
        offsets = (inflected - stems)[np.einsum("ij,ij->i", stems, inflected) > _MIN_COSINE]
        if len(offsets) >= _MIN_PAIRS_PER_SUFFIX:
            mean_offset = offsets.mean(axis=0)
            scored_offsets.append((len(offsets) * mean_offset @ mean_offset, mean_offset))
    if not scored_offsets:
        return layer
    scored_offsets.sort(key=lambda entry: -entry[0])
    basis, _ = np.linalg.qr(np.transpose([offset for _, offset in scored_offsets[:_MAX_SUFFIXES]]))
    stretch = np.eye(len(basis), dtype=np.float32) + _STRETCH * basis @ basis.T
    return Layer(layer.weight @ stretch, None if layer.bias is None else layer.bias @ stretch)
