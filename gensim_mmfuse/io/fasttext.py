"""fastText models: Facebook's binary format, and the attributes that gensim pickles."""

import logging
import re
import struct
from typing import IO, Any, NamedTuple

import numpy as np
from gensim.models.keyedvectors import KeyedVectors

from gensim_mmfuse.io.native.layout import Section
from gensim_mmfuse.io.native.sections import read_section
from gensim_mmfuse.io.streams import is_uncompressed_file, read_exactly
from gensim_mmfuse.numerics.subwords import NgramTable
from gensim_mmfuse.utils.types import Float32Array

logger = logging.getLogger(__name__)

_MAGIC = struct.pack("<i", 793712314)
_MAX_VERSION = 12
_SUPERVISED_MODEL = 3
_HYPERPARAMETERS = struct.Struct("<12id")
# A dictionary entry: the word, a zero byte, its int64 count and one byte for its type.
_ENTRY_PATTERN = re.compile(rb"([^\0]*+)\0(.{8}).", re.DOTALL)
_MIN_ENTRY_SIZE = 10
_MAX_READ_SIZE = 1 << 20
# What only further training needs, under the names of every gensim version.
_TRAINING_ATTRIBUTES = {
    *("vectors_vocab", "vectors_vocab_lockf", "vectors_ngrams_lockf", "buckets_word", "compatible_hash"),
    *("hash2index", "num_ngram_vectors", "ngrams", "ngrams_word", "syn0_all", "syn0_ngrams", "syn0_vocab"),
}


class _Hyperparameters(NamedTuple):
    dim: int
    window: int
    epochs: int
    min_count: int
    negative: int
    word_ngrams: int
    loss: int
    model: int
    bucket: int
    min_n: int
    max_n: int
    update_rate: int
    sample: float

    @property
    def is_valid(self) -> bool:
        return self.dim > 0 and min(self[:12]) >= 0 and 1 <= self.loss <= 4 and 1 <= self.model <= _SUPERVISED_MODEL


def is_facebook_model(start: bytes) -> bool:
    """Return whether a file's first 64 bytes are those of a fastText `.bin`, which had no magic number until 2017."""
    if start.startswith(_MAGIC):
        return True
    return len(start) >= _HYPERPARAMETERS.size and _Hyperparameters(*_HYPERPARAMETERS.unpack_from(start)).is_valid


def read_facebook_model(stream: IO[bytes], path: str, encoding: str = "utf8") -> dict[str, Any]:
    """Read the word vectors and n-grams of a fastText `.bin` file.

    Parameters
    ----------
    stream : binary file object
        Positioned at the start of the file.
    path : str
        The file's name.
    encoding : str, default="utf8"
        Of the words. As in gensim, invalid bytes become backslash escapes.

    Returns
    -------
    dict
        The attributes of a `KeyedVectors`, with `vectors_ngrams`, `min_n`, `max_n` and `bucket`.
    """
    try:
        return _read_model(stream, path, encoding)
    except (EOFError, MemoryError, ValueError) as error:
        reason = f"it is truncated ({error})" if isinstance(error, EOFError) else error
        raise ValueError(f"cannot load the fastText model {path}: {reason}") from error


def _read_fields(stream: IO[bytes], layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, read_exactly(stream, struct.calcsize(layout)))


def _read_model(stream: IO[bytes], path: str, encoding: str) -> dict[str, Any]:
    start = read_exactly(stream, 8)
    version = int.from_bytes(start[4:], "little") if start.startswith(_MAGIC) else 0
    if version > _MAX_VERSION:
        raise ValueError(f"its format version is {version}, and the latest known is {_MAX_VERSION}")
    prefix = b"" if version else start
    config = _Hyperparameters(
        *_HYPERPARAMETERS.unpack(prefix + read_exactly(stream, _HYPERPARAMETERS.size - len(prefix)))
    )
    entry_count, word_count, _, _ = _read_fields(stream, "<3iq")
    pruned_count = _read_fields(stream, "<q")[0] if version else -1
    if config.dim < 1 or config.bucket < 0 or not 0 <= word_count <= entry_count:
        raise ValueError("its header is corrupt")
    entries = _read_dictionary(stream, entry_count)[:word_count]  # a classifier's labels follow the words
    if pruned_count >= 0 or (version and _read_fields(stream, "<?")[0]):
        raise ValueError("it is quantized (.ftz); use the .bin or .vec file of the same model")
    expected_shape = (word_count + config.bucket, config.dim)
    if (shape := _read_fields(stream, "<2q")) != expected_shape:
        raise ValueError(f"its header implies a matrix of shape {expected_shape}, but the matrix has shape {shape}")

    keys = [word.decode(encoding, "backslashreplace") for word, _ in entries]
    state: dict[str, Any] = vars(KeyedVectors(config.dim)) | {
        "index_to_key": keys,
        "key_to_index": dict(zip(keys, range(word_count), strict=True)),
        "next_index": word_count,
        "expandos": {"count": np.frombuffer(b"".join(count for _, count in entries), "<i8").astype(np.int64)},
        "vectors": _read_matrix(stream, path, word_count, config.dim),
    }
    # fastText ignores the `max_n` of a classifier from before version 12. The buckets then hold word n-grams only.
    if config.bucket and config.max_n and not (config.model == _SUPERVISED_MODEL and version < _MAX_VERSION):
        table = NgramTable(_read_matrix(stream, path, config.bucket, config.dim), config.min_n, config.max_n)
        table.average_into(state["vectors"], keys)
        state |= {"vectors_ngrams": table.vectors, "min_n": table.min_n, "max_n": table.max_n, "bucket": config.bucket}
    return state


def _read_dictionary(stream: IO[bytes], entry_count: int) -> list[tuple[bytes, ...]]:
    """Return the word and count of each entry, as bytes, without reading past the last entry."""
    entries: list[tuple[bytes, ...]] = []
    buffer = b""
    while len(entries) < entry_count:
        if len(buffer) > _MAX_READ_SIZE:
            raise ValueError(f"entry {len(entries)} of its dictionary is corrupt")
        buffer += read_exactly(stream, min(_MIN_ENTRY_SIZE * (entry_count - len(entries) - 1) + 1, _MAX_READ_SIZE))
        offset = 0
        while match := _ENTRY_PATTERN.match(buffer, offset):
            entries.append(match.groups())
            offset = match.end()
        buffer = buffer[offset:]
    return entries


def _read_matrix(stream: IO[bytes], path: str, row_count: int, dim: int) -> Float32Array:
    is_regular_file = is_uncompressed_file(path) and stream.seekable()
    section = Section("vectors", (row_count, dim), "<f4", stream.tell() if is_regular_file else 0)
    return read_section(stream, section, None, is_regular_file=is_regular_file, verify=False, aligned=False)[0]


def upgrade_fasttext_state(state: dict[str, Any], path: str) -> dict[str, Any]:
    """Convert the pickled attributes of a `FastTextKeyedVectors`, from any gensim version, to those of a model.

    Parameters
    ----------
    state : dict
        The attributes, including the arrays that gensim saved as separate files.
    path : str
        The file's name.

    Returns
    -------
    dict
        The attributes of a current `KeyedVectors`, with the n-grams and without what only training needs.
    """
    model = KeyedVectors.__new__(KeyedVectors)
    vars(model).update({name: value for name, value in state.items() if not name.startswith("__")})
    needs_vectors = state.get("vectors") is None and "syn0" not in state  # gensim 4 does not save them
    if needs_vectors:
        model.vectors = np.array(state["vectors_vocab"])
    model._load_specials(path, None, False, None)  # noqa: SLF001
    ngram_vectors = state.get("vectors_ngrams")
    if not state.get("compatible_hash"):
        logger.warning("%s predates gensim 3.7, whose n-gram hash differs: only its word vectors are loaded", path)
        ngram_vectors = None
    elif ngram_vectors is not None and (bucket_to_row := state.get("hash2index")):  # 3.7.0 omits unused buckets
        ngram_vectors = np.zeros((state["bucket"], model.vector_size), np.float32)
        ngram_vectors[list(bucket_to_row)] = state["vectors_ngrams"][list(bucket_to_row.values())]
    if needs_vectors and ngram_vectors is not None and len(ngram_vectors):
        NgramTable(ngram_vectors, state["min_n"], state["max_n"]).average_into(model.vectors, model.index_to_key)
    model.vectors_ngrams = ngram_vectors
    return {name: value for name, value in vars(model).items() if name not in _TRAINING_ATTRIBUTES}
