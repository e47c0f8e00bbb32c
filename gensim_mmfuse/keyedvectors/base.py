"""Looking up keys, vectors and modalities."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.keyedvectors.inference import VectorEstimator
from gensim_mmfuse.keyedvectors.storage import ModelStorage
from gensim_mmfuse.numerics.quantization import decode_vectors
from gensim_mmfuse.numerics.subwords import NgramTable
from gensim_mmfuse.search.spelling.index import SpellingIndex
from gensim_mmfuse.search.spelling.ranking import find_closest_rows
from gensim_mmfuse.utils.types import Array, Float32Array, FloatArray, IntArray, Key
from gensim_mmfuse.utils.vocabulary import Vocabulary

Modality = str
KEY_TYPES = (str, int, np.integer)
#: The per-word attribute that marks the words with a visual vector of their own.
HAS_IMAGE = "has_image"


def get_weight_attribute(modality: Modality) -> str:
    """Return the name of the per-word attribute that holds the weight of `modality`."""
    return f"{modality}_weight"


#: The weight attributes that every fused model has.
WEIGHT_ATTRIBUTES = {modality: get_weight_attribute(modality) for modality in ("text", "vision")}


def _compute_norm(vector: Array) -> float:
    """Return the L2 norm of `vector`, in float64 where float32 would overflow or underflow."""
    if vector.dtype.char == "f" and 1e-30 < (square := float(np.vdot(vector, vector))) < 1e30:
        return math.sqrt(square)
    return math.hypot(*vector.tolist())


class KeyedVectorsBase(ModelStorage):
    """Look-ups, on which the query methods build."""

    #: Whether a missing key matches one that differs from it only in letter case or Unicode normalization.
    case_fallback = False
    #: Whether look-ups and queries give a missing key the vector from `infer_vectors`.
    oov_fallback = False

    _vocabulary: tuple[Vocabulary, int] | None = None
    _spelling_index: tuple[Vocabulary, SpellingIndex] | None = None

    def get_vocabulary(self) -> Vocabulary:
        """Return the matcher of words with the current keys. It is a new object after the keys have changed."""
        cached = self._vocabulary
        keys = self.key_to_index
        if cached is None or cached[0].key_to_index is not keys or cached[1] != len(keys):
            cached = self._vocabulary = Vocabulary(keys), len(keys)
        return cached[0]

    def get_index(self, key: Key, default: int | None = None) -> int:
        """Return the row of `key`, or `default` if it has none. An int that is not a key denotes that row.

        Raises
        ------
        KeyError
            If `key` has no row and `default` is None.
        """
        row = self.key_to_index.get(key, -1)
        if row < 0 and self.case_fallback and isinstance(key, str):
            row = self.get_vocabulary().find_row(key)
        return row if row >= 0 else KeyedVectors.get_index(self, key, default)

    def __contains__(self, key: Any) -> bool:
        """Return whether `self[key]` gives a vector, stored or inferred."""
        if key in self.key_to_index or self.get_index(key, -1) >= 0:
            return True
        if not isinstance(key, str):
            return False
        return self.has_ngrams or (self.oov_fallback and bool(self.infer_vectors([key]).any()))

    def __getitem__(self, key_or_keys: Key | Iterable[Key]) -> Array:
        """Return a read-only vector for one key, or a new matrix for a list of keys."""
        if isinstance(key_or_keys, KEY_TYPES):
            return self.get_vector(key_or_keys)
        keys = list(key_or_keys)
        if not keys:
            raise ValueError("expected at least one key, got an empty list")
        return self.lookup_vectors(keys)

    def get_vector(self, key: Key, norm: bool = False) -> Array:
        """Return the vector of `key`.

        Parameters
        ----------
        key : str or int
            A key or a row. A missing key gets an inferred vector if the model has n-grams or `oov_fallback`.
        norm : bool, default=False
            Scale the vector to unit norm.

        Returns
        -------
        ndarray of shape (vector_size,)
            Read-only. An int8 model gives float32 values.
        """
        row = self.get_index(key, -1)
        if row < 0:
            vector = self._infer_missing_vectors([key])[0]
            norm = norm and bool(vector.any())
        else:
            vector = self._matrix.view[row]
            if vector.itemsize == 1:
                vector = self._decode_stored_rows(row)
            elif not norm:
                return vector
        if norm:
            vector = vector / _compute_norm(vector)
        vector.setflags(False)
        return vector

    @property
    def has_custom_vectors(self) -> bool:
        """Whether a subclass overrides `get_vector`, which queries must then call for every key."""
        return type(self).get_vector is not KeyedVectorsBase.get_vector

    @property
    def has_ngrams(self) -> bool:
        """Whether the model has fastText's character n-grams, which give every string a vector."""
        return self.vectors_ngrams is not None and len(self.vectors_ngrams) > 0

    def lookup_vector(self, key: Key, norm: bool = False) -> FloatArray:
        """Return `get_vector(key, norm)` as a float array, whether it is stored, inferred or a subclass's own."""
        vector = np.asarray(self.get_vector(key, norm=True) if norm else self.get_vector(key))
        return vector.astype(np.promote_types(vector.dtype, np.float32), copy=False)

    def lookup_vectors(self, keys: Sequence[Key]) -> Array:
        """Return a new matrix with the vector of each key. Keys without a row are inferred in one batch."""
        if self.has_custom_vectors:
            return np.vstack([self.get_vector(key) for key in keys])
        rows = [self.get_index(key, -1) for key in keys]
        if -1 not in rows:
            return self._decode_stored_rows(rows)
        is_stored = np.array(rows) >= 0
        inferred = self._infer_missing_vectors(list(itertools.compress(keys, ~is_stored)))
        stored = self._decode_stored_rows(list(itertools.compress(rows, is_stored)))
        vectors = np.empty((len(keys), stored.shape[1]), np.promote_types(stored.dtype, np.float32))
        vectors[is_stored] = stored
        vectors[~is_stored] = inferred
        return vectors

    def decode_rows(self, rows: slice | Sequence[int] | IntArray = slice(None)) -> Array:
        """Return the vectors of `rows` with the values that look-ups give.

        This is `readonly_vectors[rows]`, unless the matrix is int8 or a subclass overrides `get_vector`.
        """
        vectors = self._decode_stored_rows(rows)
        if self.has_custom_vectors:
            vectors = np.array(vectors)
            for vector, row in zip(vectors, np.arange(len(self))[rows].tolist(), strict=True):
                if (key := self.index_to_key[row]) is not None:
                    vector[:] = self.get_vector(key)
        return vectors

    def _decode_stored_rows(self, rows: int | slice | Sequence[int] | IntArray) -> Array:
        scales = self.row_scales
        return decode_vectors(self._matrix.view[rows], None if scales is None else scales[rows])

    def _infer_missing_vectors(self, keys: Sequence[Key]) -> Float32Array:
        """Return inferred vectors for keys without a row, or raise gensim's KeyError."""
        can_infer = self.has_ngrams or self.oov_fallback
        words = [key for key in keys if can_infer and isinstance(key, str)]
        if len(words) < len(keys):
            raise KeyError(f"Key '{next(key for key in keys if key not in words)}' not present")
        vectors = self._infer_unknown_words(words, self._decode_stored_rows)  # a subclass transforms the result
        if not self.has_ngrams and not (has_vector := vectors.any(axis=1)).all():
            raise KeyError(f"Key '{words[has_vector.argmin()]}' not present, and no key resembles it")
        return vectors

    def infer_vectors(self, strings: Iterable[str]) -> Float32Array:
        """Return a vector for each string, whether or not it is a key.

        A key gets its stored vector. A fastText model gives any other string its n-gram vector, as gensim does. Other
        models average the keys that resemble it, which covers letter case, inflections, misspellings, compounds and
        phrases.

        Parameters
        ----------
        strings : iterable of str
            Words or phrases.

        Returns
        -------
        ndarray of shape (string_count, vector_size)
            float32. A row is zero if no key resembles its string.
        """
        if isinstance(strings, str):
            raise TypeError(f"strings must be a list of strings; for one string, pass [{strings!r}]")
        string_list = list(strings)
        for string in string_list:
            if not isinstance(string, str):
                raise TypeError(f"strings must contain only str, got {string!r}")
        rows = np.array([self.get_index(string, -1) for string in string_list], np.int64)
        vectors = np.empty((len(rows), len(self._matrix.columns)), np.float32)
        vectors[rows >= 0] = self.decode_rows(rows[rows >= 0])
        if missing := list(itertools.compress(string_list, rows < 0)):
            vectors[rows < 0] = self._infer_unknown_words(missing, self.decode_rows)
        return vectors

    def _get_ngram_table(self) -> NgramTable:
        if self.vectors_ngrams is None:
            raise AttributeError("this model has no fastText n-grams")
        return NgramTable(self.vectors_ngrams, self.min_n, self.max_n, self.ngram_scales)

    def _infer_unknown_words(self, words: list[str], get_rows: Callable[[IntArray], Array]) -> Float32Array:
        if self.has_ngrams:
            vectors = self._get_ngram_table().compute_means(words)
            for step in self.ngram_transforms or ():
                vectors = vectors @ step if isinstance(step, np.ndarray) else step.apply(vectors, words)[0]
            return vectors
        if not self.key_to_index:
            return np.zeros((len(words), len(self._matrix.columns)), np.float32)
        return VectorEstimator(self.get_vocabulary(), self._get_spelling_index, get_rows, len(self)).estimate_vectors(
            words
        )

    def suggest_keys(self, word: str, topn: int = 3) -> list[str]:
        """Return up to `topn` keys that are spelled like `word`, by edit distance and then by row."""
        if not word or not self.key_to_index:
            return []
        return [self.index_to_key[row] for row in find_closest_rows(self._get_spelling_index(), word)[:topn]]

    def _get_spelling_index(self) -> SpellingIndex:
        vocabulary = self.get_vocabulary()
        indexed_vocabulary, index = self._spelling_index or (None, None)
        if index is None or (indexed_vocabulary is not vocabulary and not index.try_extend(self.index_to_key)):
            index = SpellingIndex(self.index_to_key)
        self._spelling_index = vocabulary, index
        return index

    def get_modality_dims(self) -> dict[Modality, int | None]:
        """Return each modality's column count, in column order. The counts are None if the columns are mixed."""
        fusion = self.fusion
        if fusion is None or self.modality_dims:
            return self.modality_dims or {"text": len(self._matrix.columns)}
        if not fusion.is_separable:
            return dict.fromkeys(fusion.modality_names)
        return dict(zip(fusion.modality_names, fusion.output_part_dims, strict=True))

    @property
    def modality_names(self) -> list[Modality]:
        """The model's modalities in column order, "text" first."""
        return list(self.get_modality_dims())

    @property
    def is_fused(self) -> bool:
        """Whether the vectors come from `fuse`, even if the model no longer holds the mapping."""
        return self.fusion is not None or self.modality_dims is not None

    def get_modality_columns(self, modality: Modality | None) -> range:
        """Return the columns of `modality`, or all columns for None.

        Raises
        ------
        ValueError
            If the model has no such modality, or its columns mix the modalities.
        """
        columns = self._matrix.columns
        if modality is None:
            return columns
        dims = self.get_modality_dims()
        if modality not in dims:
            raise ValueError(f"this model has no {modality} part: modality must be one of {list(dims)}")
        stops = list(itertools.accumulate(dim or 0 for dim in dims.values()))
        if stops[-1] != len(columns):
            raise ValueError("this model's columns do not split into a part for each modality")
        position = list(dims).index(modality)
        return columns[stops[position - 1] if position else 0 : stops[position]]

    def modality_weights(self, key: Key) -> dict[Modality, float]:
        """Return the weight of each modality for a word: the root mean square of its gate.

        Parameters
        ----------
        key : str or int
            A word whose vector no gate produced (an added or inferred one) gets the norms of its parts.

        Returns
        -------
        dict of str to float
            Always has "text" and "vision", which are 1 and 0 for a text model, then any further modalities.
        """
        vector = self.get_vector(key)
        weights = {"text": 1.0, "vision": 0.0}
        if not self.is_fused:
            return weights
        dims = self.get_modality_dims()
        if None in dims.values():  # each modality entered at unit norm, with no gate
            return weights | dict.fromkeys(dims, 1.0)
        row = self.get_index(key, -1)
        for name in dims:
            values = self.expandos.get(get_weight_attribute(name), ())
            weights[name] = float(values[row]) if 0 <= row < len(values) else 0.0
        if not any(weights.values()):
            weights |= {name: _compute_norm(vector[self.get_modality_columns(name)]) for name in dims}
        return weights
