"""The model's state: its matrix and attributes, and how they are created, copied and pickled."""

import collections
import copy
import logging
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from gensim.models.fasttext import FastTextKeyedVectors
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.search.tracked_matrix import TrackedMatrix, get_buffer_owner
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.transforms.image_encoder import ImageEncoder
from gensim_mmfuse.transforms.serialization import deserialize_transform, serialize_transform
from gensim_mmfuse.utils.types import Array, Float32Array, FloatArray

logger = logging.getLogger(__name__)

#: The per-word attribute that holds the scales of an int8 matrix.
SCALE_ATTRIBUTE = "int8_scale"

# The key in a stored state of each attribute that this class adds to gensim's. These strings are the file format.
_STATE_TAGS = {
    "fusion": "mmfuse_fusion",
    "fusion_projection": "mmfuse_fusion_projection",
    "image_encoder": "mmfuse_image_encoder",
    "modality_dims": "mmfuse_modality_dims",
    "ngram_transforms": "mmfuse_ngram_transforms",
    "ngram_scales": "mmfuse_ngram_scales",
}
_DERIVED_ATTRIBUTES = {"_matrix", "_vocabulary", "_spelling_index", "buckets_word"}
# gensim's lists of the attributes that it saved as separate files.
_SIDE_FILE_ATTRIBUTES = {"__numpys", "__scipys", "__ignoreds", "__recursive_saveloads"}


class ModelStorage(KeyedVectors):
    """The attributes of a model, with a matrix that tracks writes."""

    index_to_key: list[Any]
    key_to_index: dict[Any, int]
    expandos: dict[str, Array]
    next_index: int

    #: The fitted mapping and gates of a fused model.
    fusion: Fusion | None = None
    #: The matrix from the output of `fusion` to this model's columns, if `convert` has reduced them.
    fusion_projection: Float32Array | None = None
    #: The backbone of the visual space, and the mapping from its features to this model's vectors.
    image_encoder: ImageEncoder | None = None
    #: Each modality's column count, unless `fusion` gives it. The counts are None if the columns are mixed.
    modality_dims: dict[str, int | None] | None = None

    #: fastText's n-gram table and n-gram lengths, under gensim's names.
    vectors_ngrams: Array | None = None
    min_n: int
    max_n: int
    #: The scales of an int8 `vectors_ngrams`.
    ngram_scales: Float32Array | None = None
    #: The fusions and projection matrices that lead from the space of `vectors_ngrams` to this model's, in order.
    ngram_transforms: list[Fusion | Float32Array] | None = None

    _matrix: TrackedMatrix

    @classmethod
    def from_arrays(
        cls, keys: Iterable[Any], vectors: npt.ArrayLike, key_to_index: dict[Any, int] | None = None
    ) -> Self:
        """Create a model from keys and their vectors, without copying the matrix.

        Parameters
        ----------
        keys : iterable of str or int
            One distinct key for each row.
        vectors : array-like of shape (key_count, vector_size)
            An array becomes the model's matrix, in its own dtype; nested lists become float32. A reference that the
            caller keeps to the array counts as one to `vectors`.
        key_to_index : dict, optional
            The row of each key, if the caller already has it. It is neither copied nor checked.

        Returns
        -------
        MultimodalKeyedVectors

        Raises
        ------
        ValueError
            If `vectors` is not a real matrix with one row for each key, or a key is repeated.
        """
        if isinstance(keys, str | bytes):
            raise TypeError(f"keys must be a list of keys, got the single string {keys!r}")
        key_list = keys.tolist() if isinstance(keys, np.ndarray) else list(keys)
        matrix = np.asanyarray(vectors, np.float32 if isinstance(vectors, list | tuple) else None)
        if matrix.ndim != 2 or len(matrix) != len(key_list):
            raise ValueError(f"vectors must have shape ({len(key_list)}, vector_size), got {matrix.shape}")
        if matrix.dtype.kind not in "fiu":
            raise ValueError(f"vectors must have a float or integer dtype, got {matrix.dtype}")
        if key_to_index is None:
            key_to_index = dict(zip(key_list, range(len(key_list)), strict=True))
            if len(key_to_index) < len(key_list):
                key, count = collections.Counter(key_list).most_common(1)[0]
                raise ValueError(f"keys must be distinct, but {key!r} occurs {count} times")
        model = cls(matrix.shape[1], dtype=matrix.dtype)
        model.index_to_key = key_list
        model.key_to_index = key_to_index
        model.next_index = len(key_list)
        model.vectors = matrix
        return model

    @classmethod
    def from_gensim(cls, source: KeyedVectors) -> Self:
        """Copy a gensim model with all its attributes, such as `vectors_lockf` and fastText's n-grams.

        Parameters
        ----------
        source : KeyedVectors
            If its class overrides `get_vector`, the copy holds the vectors that the override returns.

        Returns
        -------
        MultimodalKeyedVectors
        """
        skipped = {"vectors", "norms", *_DERIVED_ATTRIBUTES, *_SIDE_FILE_ATTRIBUTES}
        state = {name: copy.copy(value) for name, value in vars(source).items() if name not in skipped}
        state["expandos"] = {name: values.copy() for name, values in source.expandos.items()}
        vectors = np.array(source.vectors)
        if type(source).get_vector not in (KeyedVectors.get_vector, FastTextKeyedVectors.get_vector):
            for key, row in source.key_to_index.items():
                vectors[row] = source.get_vector(key)
        model = cls.__new__(cls)
        model._set_state(state, TrackedMatrix(vectors))  # noqa: SLF001
        return model

    @property
    def readonly_vectors(self) -> Array:
        """The matrix as a read-only view of shape (key_count, vector_size). Holding it never slows a query.

        It is not a copy, and has the stored dtype. Get it again after `add_vectors` or `kv[key] = vector`, which
        leave earlier views as they were.
        """
        return self._matrix.view

    @property
    def kernel_vectors(self) -> Array:
        """`readonly_vectors` in a dtype that the kernels read."""
        return self._matrix.data

    @property
    def vectors(self) -> Array:
        """The writable matrix, as in gensim."""
        return self._matrix.export_array()

    @vectors.setter
    def vectors(self, array: Array | None) -> None:
        if array is None:  # gensim's idiom for freeing the memory
            array = np.empty((0, self.vector_size), np.float32)
        if "_matrix" not in self.__dict__ or not self._matrix.holds(array):
            self._matrix = TrackedMatrix(np.asanyarray(array))
            if self._matrix.view.dtype != np.int8 and SCALE_ATTRIBUTE in getattr(self, "expandos", ()):
                self.expandos = self.expandos.copy()  # a shallow copy of the model shares the dict
                del self.expandos[SCALE_ATTRIBUTE]

    @vectors.deleter
    def vectors(self) -> None:
        self.vectors = None

    @property
    def row_scales(self) -> Float32Array | None:
        """For a quantized int8 matrix, the factor that restores each row; otherwise None."""
        scales = self.expandos.get(SCALE_ATTRIBUTE)
        view = self._matrix.view
        if scales is None or view.dtype != np.int8:
            return None
        if len(scales) < len(view):  # a longer matrix was assigned to `vectors`
            return np.pad(scales, (0, len(view) - len(scales)), constant_values=1)
        return scales[: len(view)]

    @property
    def norms(self) -> FloatArray:
        """The L2 norm of each vector. Assigning any value causes them to be recomputed."""
        scales = self.row_scales
        return self._matrix.norms() if scales is None else self._matrix.norms() * scales

    @norms.setter
    def norms(self, _: FloatArray | None) -> None:
        # Word2Vec writes through a raw pointer, and resets `norms` when training ends.
        self.fill_norms(force=True)

    def fill_norms(self, force: bool = False) -> None:
        """Update `norms`, which no query needs.

        Parameters
        ----------
        force : bool, default=False
            Announce an edit that the model cannot detect, such as a write through a raw pointer.
        """
        if force:
            self._matrix.export_array()
            self.__dict__.pop("_vocabulary", None)
        self._matrix.refresh_norms(force=force)

    def get_normed_vectors(self) -> FloatArray:
        """Return a copy of the matrix with every row scaled to unit norm."""
        self.fill_norms()
        view = self._matrix.view
        dtype = np.float32 if view.dtype == np.int8 else np.promote_types(view.dtype, np.float16)
        return np.divide(view, self._matrix.norms()[:, None], out=np.empty(view.shape, dtype))

    def _get_state(self) -> dict[str, Any]:
        """Return the attributes of an equivalent gensim `KeyedVectors`, without the matrix."""
        skipped = _DERIVED_ATTRIBUTES | _STATE_TAGS.keys()
        state = {name: value for name, value in vars(self).items() if name not in skipped}
        tagged = {tag: serialize_transform(getattr(self, name)) for name, tag in _STATE_TAGS.items()}
        return state | tagged | {"norms": None}

    def _set_state(self, state: dict[str, Any], matrix: TrackedMatrix) -> None:
        """Invert `_get_state`."""
        skipped = {"vectors", "norms", *_STATE_TAGS.values()}
        self.__dict__.update({name: value for name, value in state.items() if name not in skipped})
        for name, tag in _STATE_TAGS.items():
            value = state.get(tag)
            self.__dict__[name] = value if name == "modality_dims" else deserialize_transform(value)
        self._matrix = matrix
        projection = self.fusion_projection
        if self.fusion and len(matrix.columns) != (
            self.fusion.output_dim if projection is None else projection.shape[1]
        ):
            logger.warning("vector_size has changed since the model was fused, so its mapping and gates are dropped")
            self.__dict__.update(dict.fromkeys([*_STATE_TAGS, "vectors_ngrams"]))

    def __getstate__(self) -> dict[str, Any]:
        return self._get_state() | {"vectors": self.vectors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vectors = state["vectors"]
        if vectors.flags.writeable and isinstance(get_buffer_owner(vectors), memoryview | bytearray):
            vectors = vectors.copy()  # pickle protocol 5 wraps a buffer, which would count as externally owned
        self._set_state(state, TrackedMatrix(vectors))

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__.update(vars(self), _matrix=TrackedMatrix(self.vectors))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__setstate__(copy.deepcopy(self._get_state(), memo) | {"vectors": self._matrix.view.copy()})
        return clone

    def _save_specials(self, *args: object, **kwargs: object) -> list[object]:
        """Keep every attribute in the pickle when gensim saves a `Word2Vec` that holds this model."""
        return []

    def _load_specials(self, *args: object, **kwargs: object) -> None:
        """Do nothing when gensim loads a `Word2Vec` that holds this model: unpickling has restored it."""
