"""Adding, replacing, selecting and removing keys."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.keyedvectors.base import (
    HAS_IMAGE,
    KEY_TYPES,
    WEIGHT_ATTRIBUTES,
    KeyedVectorsBase,
    get_weight_attribute,
)
from gensim_mmfuse.keyedvectors.storage import SCALE_ATTRIBUTE
from gensim_mmfuse.numerics.quantization import encode_vectors
from gensim_mmfuse.utils.types import Array, Key

_NGRAM_ATTRIBUTES = ("vectors_ngrams", "min_n", "max_n", "bucket", "ngram_scales", "ngram_transforms")
_SHARED_ATTRIBUTES = (
    *("fusion", "fusion_projection", "image_encoder", "modality_dims", "case_fallback", "oov_fallback"),
    *_NGRAM_ATTRIBUTES,
)


def _to_key_list(keys: Key | Iterable[Key]) -> list[Key]:
    return [keys] if isinstance(keys, KEY_TYPES) else list(keys)


class MutationMixin(KeyedVectorsBase):
    """Edits that keep the keys, vectors, per-word attributes and search index aligned."""

    def add_vector(self, key: Key, vector: npt.ArrayLike) -> int:
        """Add one key, in a preallocated row if there is one, and return its row."""
        self.add_vectors([key], [vector])
        return self.key_to_index[key]

    def add_vectors(
        self,
        keys: Key | Iterable[Key],
        weights: npt.ArrayLike | Sequence[npt.ArrayLike],
        extras: Mapping[str, npt.ArrayLike] | None = None,
        replace: bool = False,
    ) -> None:
        """Add keys with their vectors. If an argument is invalid, nothing changes.

        Parameters
        ----------
        keys : key or iterable of keys
            The keys to add.
        weights : array-like of shape (key_count, vector_size)
            Their vectors. An int8 model quantizes them.
        extras : mapping of str to array-like, optional
            Per-word attributes, with one value for each key.
        replace : bool, default=False
            Overwrite the vectors of existing keys, which are otherwise kept.
        """
        key_list = _to_key_list(keys)
        vectors = np.asarray(weights)
        if vectors.dtype.kind not in "fiu":
            vectors = vectors.astype(np.float64)
        if isinstance(keys, KEY_TYPES):
            vectors = vectors.reshape(1, -1)
        shape = (len(key_list), len(self._matrix.columns))
        if vectors.shape != shape and (key_list or vectors.size):
            raise ValueError(f"{len(key_list)} keys need vectors of shape {shape}, got {vectors.shape}")
        vectors, scales = encode_vectors(vectors.reshape(shape), self._matrix.view.dtype)
        attributes = self._validate_attributes(extras or {}, len(key_list))
        if scales is not None or self.row_scales is not None:
            self.expandos.setdefault(SCALE_ATTRIBUTE, np.ones(len(self), np.float32))
            attributes[SCALE_ATTRIBUTE] = np.ones(len(key_list), np.float32) if scales is None else scales

        is_known = [key in self.key_to_index for key in key_list]
        new_positions = [position for position, known in enumerate(is_known) if not known]
        replaced_positions = [position for position, known in enumerate(is_known) if known and replace]
        new_rows = self._find_free_rows(len(new_positions))
        replaced_rows = [self.key_to_index[key_list[position]] for position in replaced_positions]
        rows = new_rows + replaced_rows
        positions = new_positions + replaced_positions
        fills_preallocated_rows = not replaced_rows and max(new_rows, default=0) < len(self)
        values = vectors if len(new_rows) == len(key_list) else vectors[positions]

        def apply_edit() -> None:
            self._matrix.edit(rows, values, detach=not fills_preallocated_rows)

            self.index_to_key.extend([None] * (max(new_rows, default=-1) + 1 - len(self)))
            for row, position in zip(new_rows, new_positions, strict=True):
                self.index_to_key[row] = key_list[position]
                self.key_to_index[key_list[position]] = row
                self.next_index = row + 1
            self.align_attributes()
            if replaced_rows:
                for name in self._get_fusion_attributes():  # they described the replaced vectors
                    self.expandos[name][replaced_rows] = 0
            for name, attribute_values in attributes.items():
                if name not in self.expandos:
                    self.expandos[name] = np.zeros(
                        len(self), object if attribute_values.dtype.kind in "SU" else attribute_values.dtype
                    )
                self.expandos[name][rows] = attribute_values[positions]

        try:
            apply_edit()
        except KeyboardInterrupt:
            apply_edit()  # it is idempotent, and half of it would leave rows without keys
            raise

    def _validate_attributes(self, extras: Mapping[str, npt.ArrayLike], key_count: int) -> dict[str, Array]:
        attributes = {name: np.asarray(values) for name, values in extras.items()}
        for name, values in attributes.items():
            if values.shape != (key_count,):
                raise ValueError(f"attribute {name!r} needs {key_count} values, got shape {values.shape}")
            if name in self.expandos:
                attributes[name] = values.astype(self.expandos[name].dtype, casting="same_kind")
        return attributes

    def _find_free_rows(self, count: int) -> list[int]:
        keys = self.index_to_key
        preallocated = itertools.takewhile(lambda row: keys[row] is None, range(self.next_index, len(keys)))
        return list(itertools.islice(itertools.chain(preallocated, itertools.count(len(keys))), count))

    def _get_fusion_attributes(self) -> set[str]:
        names = {HAS_IMAGE, *WEIGHT_ATTRIBUTES.values(), *map(get_weight_attribute, self.modality_names)}
        return names & self.expandos.keys()

    def align_attributes(self) -> None:
        """Resize each per-word attribute to the number of keys, padding it with zeros."""
        if any(len(values) != len(self.index_to_key) for values in self.expandos.values()):
            self.allocate_vecattrs()

    def add_text_vectors(self, keys: Sequence[str], text_vectors: npt.ArrayLike, *, replace: bool = False) -> None:
        """Fuse the text vectors of new words with the model's mappings and gates, and add them.

        Parameters
        ----------
        keys : sequence of str
            The words.
        text_vectors : array-like of shape (key_count, text_dim)
            Their vectors, in the space of the text model that was fused.
        replace : bool, default=False
            Overwrite the vectors of existing keys, which are otherwise kept.
        """
        if self.fusion is None and self.is_fused:
            raise ValueError("this model has no fitted mapping: pass keep_mapping=True to subset or convert")
        if self.fusion is None:
            raise ValueError("this model was not fused: add the vectors as they are, with add_vectors")
        vectors, weights = self.fusion.apply(np.asarray(text_vectors), keys)
        if self.fusion_projection is not None:
            vectors = vectors @ self.fusion_projection
        attributes = dict(zip(self.fusion.weight_attributes.values(), weights.T, strict=True))
        self.add_vectors(keys, vectors, attributes, replace)

    def unit_normalize_all(self) -> None:
        """Scale every vector to unit norm, in place. An int8 model changes only its scales."""
        if self._matrix.view.dtype != np.int8:
            super().unit_normalize_all()
            return
        self.fill_norms()
        norms = self._matrix.norms()
        self.expandos[SCALE_ATTRIBUTE] = np.divide(1, norms, out=np.ones(len(norms), np.float32), where=norms > 0)

    def resize_vectors(self, seed: int = 0) -> None:
        """Add random rows for keys that were appended to `index_to_key`. As in gensim, the result is float32."""
        if self.row_scales is not None and len(self) != len(self._matrix.view):
            self.vectors = self._decode_stored_rows(slice(None))
        super().resize_vectors(seed)

    def remove_keys(self, keys: Key | Iterable[Key]) -> None:
        """Remove keys with their vectors and attributes.

        Raises
        ------
        KeyError
            If a key has no row. Nothing changes.
        """
        removed_rows = set(map(self.get_index, _to_key_list(keys)))
        remaining = self.select_rows([row for row in range(len(self)) if row not in removed_rows])
        for name in "_matrix", "index_to_key", "key_to_index", "expandos", "next_index":
            setattr(self, name, getattr(remaining, name))

    def subset(self, keys: Key | Iterable[Key], *, keep_mapping: bool = False) -> Self:
        """Return a new model with these keys, their attributes and their modalities.

        Parameters
        ----------
        keys : iterable of keys
            In the order of the new rows. A key without a row raises KeyError.
        keep_mapping : bool, default=False
            Also keep the fitted mappings, gates, image encoder and fastText n-grams, whose size does not depend on
            `keys`. `add_text_vectors`, `label_images` and `rank_images` need them.

        Returns
        -------
        MultimodalKeyedVectors
        """
        model = self.select_rows(list(map(self.get_index, _to_key_list(keys))))
        if not keep_mapping:
            model.drop_mapping()
        return model

    def vectors_for_all(
        self, keys: Iterable[Key], allow_inference: bool = True, copy_vecattrs: bool = False
    ) -> Self | KeyedVectors:
        """Return a new model with those of `keys` that have a vector, as in gensim. It keeps the modalities.

        Parameters
        ----------
        keys : iterable of keys
            In the order of the new rows.
        allow_inference : bool, default=True
            Include keys whose vectors come from n-grams, `case_fallback` or `oov_fallback`.
        copy_vecattrs : bool, default=False
            Copy every per-word attribute, and not only the modality weights.

        Returns
        -------
        MultimodalKeyedVectors
            gensim's own class if a subclass overrides `get_vector`, so that the override is applied once.
        """
        if self.has_custom_vectors:
            return super().vectors_for_all(keys, allow_inference, copy_vecattrs)
        key_list = [key for key in dict.fromkeys(keys) if key in (self if allow_inference else self.key_to_index)]
        rows = [self.get_index(key, -1) for key in key_list]
        model = self.select_rows(rows, key_list)
        model.drop_mapping()
        if inferred_keys := [key for key, row in zip(key_list, rows, strict=True) if row < 0]:
            for values in model.expandos.values():
                values[np.array(rows) < 0] = 0
            model.add_vectors(inferred_keys, self.lookup_vectors(inferred_keys), replace=True)
        if not copy_vecattrs:
            retained_names = {*self._get_fusion_attributes(), SCALE_ATTRIBUTE}
            model.expandos = {name: values for name, values in model.expandos.items() if name in retained_names}
        model.expandos.setdefault("count", np.arange(len(model), 0, -1))
        return model

    def select_rows(self, rows: Sequence[int], keys: list[Any] | None = None) -> Self:
        """Return a new model with a copy of `rows`, which shares this model's mapping and n-grams.

        Parameters
        ----------
        rows : sequence of int
            The rows, in their new order.
        keys : list, optional
            A new key for each row. By default the keys stay, and a repeated row is taken once.

        Returns
        -------
        MultimodalKeyedVectors
        """
        rows = list(dict.fromkeys(rows) if keys is None else rows)
        keys = [self.index_to_key[row] for row in rows] if keys is None else keys
        self.align_attributes()
        key_to_index = dict(zip(keys, range(len(keys)), strict=True))
        model = self.from_arrays(keys, self._matrix.view[rows], key_to_index)
        if key_to_index.pop(None, None) is not None:  # preallocated rows
            model.next_index = keys.index(None)
        model.expandos = {name: values[rows] for name, values in self.expandos.items()}
        model.__dict__.update({name: vars(self)[name] for name in _SHARED_ATTRIBUTES if name in vars(self)})
        return model

    def drop_mapping(self, *, keep_ngrams: bool = False) -> None:
        """Discard the fitted mappings, gates, image encoder and n-grams. The modalities' columns and weights stay."""
        if self.fusion is not None:
            self.modality_dims = self.get_modality_dims()
            self.fusion = self.fusion_projection = None
        if self.image_encoder is not None and self.image_encoder.steps:  # without steps it only names the backbone
            self.image_encoder = None
        for name in () if keep_ngrams else _NGRAM_ATTRIBUTES:
            self.__dict__.pop(name, None)

    def inherit_ngrams(self, text_model: KeyedVectorsBase) -> None:
        """Share the n-grams of the model that was fused, so that unknown words pass through `fusion`."""
        if text_model.has_ngrams and self.fusion is not None:
            self.__dict__.update({name: getattr(text_model, name, None) for name in _NGRAM_ATTRIBUTES})
            self.ngram_transforms = [*(text_model.ngram_transforms or ()), self.fusion]
