"""`load_vectors`: the entry point for every source."""

import errno
import logging
import os
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TypeGuard

import numpy as np
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.io.formats import registry
from gensim_mmfuse.io.formats.base import ReadConfig, open_input_file
from gensim_mmfuse.io.gensim_pickle import get_word_vectors
from gensim_mmfuse.io.native.reader import LoadConfig
from gensim_mmfuse.io.streams import MmapMode, PathOrFile, is_url
from gensim_mmfuse.io.word2vec.row_parser import ReaderConfig
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.utils.types import FilePath

logger = logging.getLogger(__name__)

type Source = PathOrFile | KeyedVectors

# The module of this package whose `load(name, words, device)` reads the sources with each prefix.
_MODULES = {
    "hf": "huggingface",
    "clip": "clip",
    "spacy": "spacy_pipeline",
    "timm": "classifier",
    "images": "image_directory",
}
_ALIASES = {"imagenet21k": "timm:vit_base_patch16_224.augreg_in21k"}


def _is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def _split_prefix(source: FilePath) -> tuple[str | None, str]:
    """Return the prefix of `source`, which is None for a file, and the rest."""
    if isinstance(source, str):
        prefix, colon, name = _ALIASES.get(source, source).partition(":")
        if colon and prefix in (*_MODULES, "gensim"):
            return prefix, name
    if not is_url(source) and os.fspath(source).lower().endswith(registry.IMAGE_SUFFIXES):
        return "images", os.fspath(source)
    is_image_directory = Path(source).expanduser().is_dir() and not registry.is_model2vec_directory(source)
    return "images" if is_image_directory else None, os.fspath(source)


def requires_model_or_download(source: Source) -> bool:
    """Return whether loading `source` may download or run a model."""
    return _is_path(source) and _split_prefix(source)[0] is not None


def check_source(source: Source) -> None:
    """Raise if `source` has an empty name, or is a local path that does not exist."""
    if not _is_path(source):
        return
    prefix, name = _split_prefix(source)
    if not name.strip():
        raise ValueError(f"the source {os.fspath(source)!r} has an empty name")
    is_local = prefix in (None, "images") or name.startswith((".", "/", "~"))
    if is_local and not is_url(name) and not Path(name).expanduser().exists():
        sources = ", ".join([*(f"{prefix}:NAME" for prefix in ("gensim", *_MODULES)), *_ALIASES])
        raise FileNotFoundError(errno.ENOENT, f"no such file (other sources are {sources})", name)


def get_source_name(source: object, fallback: str) -> str:
    """Return the path or name of `source`, or `fallback` for an object."""
    return os.fspath(source) if _is_path(source) else fallback


def load_vectors(
    source: Source,
    *,
    words: Iterable[str] | None = None,
    limit: int | None = None,
    mmap: MmapMode | None = None,
    encoding: str = "utf8",
    unicode_errors: str = "strict",
    spaces_in_keys: bool = False,
    trusted: bool = False,
    verify: bool = True,
    device: str = "auto",
) -> MultimodalKeyedVectors:
    """Load word vectors from any source.

    Parameters
    ----------
    source : path, URL, binary file object, str or gensim model
        A file in any supported format, which is detected from its content; a model2vec or image directory; a named
        source such as "hf:REPO"; or a gensim `KeyedVectors` or a model that has one, which is copied.
    words : iterable of str, optional
        Keep only these keys. For an encoder, they are the words to encode.
    limit : int, optional
        Keep only keys among the first `limit` rows.
    mmap, trusted, verify
        For a saved model, as in `MultimodalKeyedVectors.load`.
    encoding, unicode_errors, spaces_in_keys
        For a vector file, as in `MultimodalKeyedVectors.load_word2vec_format`.
    device : str, default="auto"
        The torch device of an encoder.

    Returns
    -------
    MultimodalKeyedVectors
    """
    word_list = None if words is None else [words] if isinstance(words, str) else list(words)
    reader_config = ReaderConfig(encoding, unicode_errors, limit, np.float32, word_list, spaces_in_keys)
    model = load_source(source, ReadConfig(LoadConfig(mmap, trusted, verify), reader_config), device)
    rows: range | list[int] = range(len(model))[: limit or None]
    if word_list is not None:
        requested_keys = set(word_list)
        rows = [row for row in rows if model.index_to_key[row] in requested_keys]
    return model if len(rows) == len(model) else model.select_rows(list(rows))


def load_source(source: Source, config: ReadConfig, device: str = "auto") -> MultimodalKeyedVectors:
    """Load `source`. Only encoders and word2vec files, where it saves work, apply the row selection in `config`."""
    check_source(source)
    if not _is_path(source):
        return _load_file(source, config) if hasattr(source, "read") else _convert_object(source)
    prefix, name = _split_prefix(source)
    if prefix == "gensim":
        return _load_file(import_module("gensim.downloader").load(name, return_path=True), config)
    if prefix == "hf":
        from gensim_mmfuse.sources.static_vectors import find_static_vectors

        if (path := find_static_vectors(name)) is not None:
            if config.saved_model.mmap == "r+":
                raise ValueError(f"mmap='r+' would edit the downloaded copy of {source}; use mmap='c'")
            return _load_file(path, config)
    if prefix is None:
        return _load_file(name, config)
    return import_module(f"{__package__}.{_MODULES[prefix]}").load(name, config.vector_file.keys, device)


def _load_file(source: PathOrFile, config: ReadConfig) -> MultimodalKeyedVectors:
    with open_input_file(source) as input_file:
        return MultimodalKeyedVectors.from_file_content(registry.read_vectors(input_file, config), source)


def _convert_object(source: object) -> MultimodalKeyedVectors:
    model = get_word_vectors(source)
    if not isinstance(model, KeyedVectors):
        raise TypeError(f"source must be a path, a file object or a gensim model, got {type(source).__name__}")
    return model if isinstance(model, MultimodalKeyedVectors) else MultimodalKeyedVectors.from_gensim(model)


def load_finite_vectors(
    source: Source, device: str, modality: str, words: Iterable[str] | None = None
) -> MultimodalKeyedVectors:
    """Load vectors for training: without preallocated rows, and with a `ValueError` for NaN or infinity.

    Parameters
    ----------
    source, device, words
        As in `load_vectors`.
    modality : str
        Names a source that is an object, in messages.

    Returns
    -------
    MultimodalKeyedVectors
    """
    from mmfuse_kernels.linalg.cosine import compute_row_norms

    name = get_source_name(source, f"the {modality} vectors")
    logger.info("Loading %s", name)
    model = load_vectors(source, words=words, device=device)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(compute_row_norms(model.kernel_vectors)))):
        raise ValueError(f"{name}: the vector of {model.index_to_key[invalid_rows[0]]!r} holds NaN or infinity")
    has_key = [key is not None for key in model.index_to_key]
    return model if all(has_key) else model.select_rows(np.flatnonzero(has_key).tolist())
