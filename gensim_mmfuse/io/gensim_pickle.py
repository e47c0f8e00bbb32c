"""Files that gensim saved: a pickle, with its large arrays in side files."""

import zipfile
from typing import IO, Any

import numpy as np
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.io import unpickle
from gensim_mmfuse.io.fasttext import upgrade_fasttext_state
from gensim_mmfuse.io.streams import MmapMode
from gensim_mmfuse.io.unpickle import ModelState, Placeholder, UnreadableModelError, get_qualified_name
from gensim_mmfuse.utils.types import Array

_FASTTEXT_CLASSES = {
    f"gensim.models.{module}.FastTextKeyedVectors" for module in ("fasttext", "keyedvectors", "wrappers.fasttext")
}
# The classes whose attributes fully determine their vectors. A subclass may override any method.
_VECTOR_CLASSES = {
    "gensim_mmfuse.keyedvectors.MultimodalKeyedVectors",
    *(f"gensim.models.keyedvectors.{prefix}KeyedVectors" for prefix in ("", "Word2Vec", "Doc2Vec", "Euclidean")),
    *_FASTTEXT_CLASSES,
}
_DROPPED_ATTRIBUTES = {"__numpys", "__scipys", "__recursive_saveloads", "__ignoreds", "vectors_norm"}


def get_word_vectors(model: Any) -> Any:
    """Return the `wv` of a full gensim model, and any other object as it is.

    Raises
    ------
    ValueError
        For a `Doc2Vec` that has not trained its word vectors.
    """
    if isinstance(model, type) or not hasattr(model, "wv"):
        return model
    if hasattr(model, "dbow_words") and model.sg and not model.dbow_words:
        raise ValueError(
            "a Doc2Vec with dm=0 and dbow_words=0 leaves its word vectors random; "
            "for its document vectors, use load_vectors(Doc2Vec.load(path).dv)"
        )
    return model.wv


def read_gensim_pickle(stream: IO[bytes], name: str, mmap: MmapMode | None, *, trusted: bool) -> ModelState:
    """Return the attributes of a saved `KeyedVectors`, or of a full model's `wv`.

    Parameters
    ----------
    stream : binary file object
        The pickle.
    name : str
        Its path, which is the prefix of its side files.
    mmap : {"r", "r+", "c"} or None
        The mapping mode of the side files.
    trusted : bool
        Whether the pickle may run code. The rest of a full model, such as its `hashfxn`, never needs this.

    Returns
    -------
    dict
    """
    with unpickle.report_unpickling_errors(name):
        root = unpickle.load_pickle(stream, trusted=trusted)
        saved = get_word_vectors(root)
        state = _get_attributes(saved, trusted)
    prefix = name if saved is root else f"{name}.wv"
    suffix = "npz" if name.endswith((".gz", ".bz2")) else "npy"
    for attribute in state.pop("__numpys", []):
        state[attribute] = _read_side_array(f"{prefix}.{attribute}.{suffix}", mmap)
    with unpickle.report_unpickling_errors(name):
        if _overrides_get_vector(saved):
            state = _apply_get_vector(saved, state, prefix, mmap)
        elif any(get_qualified_name(cls) in _FASTTEXT_CLASSES for cls in type(saved).__mro__):
            state = upgrade_fasttext_state(state, name)
        else:
            state = _upgrade_state(KeyedVectors.__new__(KeyedVectors), state, prefix, mmap)
        if not trusted:
            unpickle.resolve_values(state)
        shape = np.shape(state["vectors"])
        if shape != (expected_shape := (len(state["index_to_key"]), state["vector_size"])):
            raise ValueError(f"its keys need a {expected_shape} matrix, but the stored one is {shape}")
    return state


def _get_attributes(saved: object, trusted: bool) -> ModelState:
    class_name = get_qualified_name(saved)
    if not isinstance(saved, KeyedVectors) and class_name not in _VECTOR_CLASSES:
        if isinstance(saved, Placeholder) and not class_name.startswith("gensim."):
            raise unpickle.make_untrusted_error(saved)
        if hasattr(saved, "syn0"):
            raise ValueError("it was saved before gensim 1.0; export it with save_word2vec_format in gensim 3")
        raise ValueError(f"it holds a {type(saved).__name__}, not word vectors")
    state = dict(saved.__getstate__())  # type: ignore[call-overload]
    if trusted:
        return state
    if attributes := state.get("__scipys") or state.get("__recursive_saveloads"):
        raise ValueError(f"{attributes} are further pickles; pass trusted=True if you trust them")
    return unpickle.resolve_values(state, allow_placeholders=True)  # gensim 3 has an object for each word


def _read_side_array(path: str, mmap: MmapMode | None) -> Array:
    try:
        if path.endswith(".npz"):
            with np.load(path) as archive:
                return archive["val"]
        mapped = np.load(path, mmap_mode=mmap or "r")  # checks the header against the file's size
        return mapped if mmap else np.load(path)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UnreadableModelError(f"cannot load {path}: it is truncated or corrupt ({error})") from error


def _upgrade_state(model: KeyedVectors, state: ModelState, prefix: str, mmap: MmapMode | None) -> ModelState:
    """Give `model` the attributes `state`, and return them as gensim converts them from its older versions."""
    vars(model).clear()
    vars(model).update(state)
    model._load_specials(prefix, mmap, *model._adapt_by_suffix(prefix))  # noqa: SLF001
    return {name: value for name, value in vars(model).items() if name not in _DROPPED_ATTRIBUTES}


def _overrides_get_vector(saved: object) -> bool:
    """Return whether `saved`, from a trusted file, has a `get_vector` from outside gensim and this package."""
    module = getattr(getattr(type(saved), "get_vector", None), "__module__", "gensim")
    return module.partition(".")[0] not in ("gensim", "gensim_mmfuse")


def _apply_get_vector(saved: KeyedVectors, state: ModelState, prefix: str, mmap: MmapMode | None) -> ModelState:
    """Return `state` with the matrix that the subclass's `get_vector` gives."""
    if hasattr(saved, "readonly_vectors"):  # a subclass of this package's model, which unpickling has restored
        vectors = saved.readonly_vectors
    else:
        state = _upgrade_state(saved, state, prefix, mmap)
        vectors = saved.vectors
    vectors = np.array(vectors, np.promote_types(vectors.dtype, np.float32))
    for key, row in saved.key_to_index.items():
        vectors[row] = saved.get_vector(key)
    return state | {"vectors": vectors}
