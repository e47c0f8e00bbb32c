"""Saving, exporting and loading."""

import contextlib
import logging
from collections.abc import Collection, Iterable
from typing import Self

import numpy as np
import numpy.typing as npt

from gensim_mmfuse.io.formats import registry
from gensim_mmfuse.io.formats.base import ReadResult, get_keyed_rows
from gensim_mmfuse.io.native.reader import LoadConfig, SavedModel
from gensim_mmfuse.io.native.writer import write_native
from gensim_mmfuse.io.saved_model import read_saved_model
from gensim_mmfuse.io.streams import MmapMode, PathOrFile, get_display_name, open_atomic_output
from gensim_mmfuse.io.word2vec import reader, writer
from gensim_mmfuse.io.word2vec.row_parser import ReaderConfig
from gensim_mmfuse.keyedvectors.base import KeyedVectorsBase
from gensim_mmfuse.keyedvectors.storage import SCALE_ATTRIBUTE
from gensim_mmfuse.numerics.quantization import encode_vectors
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from gensim_mmfuse.utils.types import Array, FilePath, IntArray

logger = logging.getLogger(__name__)


class PersistenceMixin(KeyedVectorsBase):
    """gensim's methods that read and write files, and `export`."""

    def save(
        self,
        fname_or_handle: PathOrFile,
        separately: Collection[str] | None = None,
        sep_limit: int = 10 * 1024**2,
        ignore: Collection[str] = frozenset(),
        pickle_protocol: int = 4,
    ) -> None:
        """Save the whole model as one native file, whatever the suffix. gensim opens it too.

        Parameters
        ----------
        fname_or_handle : path or binary file object
            An existing file is replaced only once the new one is complete.
        separately, sep_limit, pickle_protocol
            Accepted for compatibility with gensim, and ignored.
        ignore : collection of str, optional
            The attributes to store as None.
        """
        self.add_lifecycle_event("saving", fname_or_handle=get_display_name(fname_or_handle))
        state = {name: None if name in ignore else value for name, value in self._get_state().items()}
        with open_atomic_output(fname_or_handle) as stream:
            write_native(stream, state, self._matrix)

    def export(self, path: FilePath, *, format: str | None = None) -> None:
        """Write the model in the format that the suffix denotes. `load_vectors` reads every one.

        Parameters
        ----------
        path : path
            `.txt` or `.vec`, `.bin`, `.npz`, `.safetensors`, `.tsv` (TensorBoard's projector), `.zip`, or a directory
            with a trailing slash (model2vec). The suffix of any other known format is refused; the rest are native.
        format : str, optional
            Overrides the suffix: "native", "text", "binary", "glove", "npz", "safetensors", "projector", "model2vec"
            or "zip". Only "native" holds more than the keys and their vectors.
        """
        file_format = registry.resolve_format(path, format)
        registry.write_vectors(self, path, file_format)
        if self.has_ngrams and registry.get_content_format(path, file_format) != registry.Format.native:
            logger.warning("%s has the words but not the fastText n-grams, which only a .kv file holds", path)

    @classmethod
    def load(
        cls, fname: PathOrFile, mmap: MmapMode | None = None, *, trusted: bool = False, verify: bool = True
    ) -> Self:
        """Load a file that `save` wrote, here or in gensim.

        Parameters
        ----------
        fname : path, URL or binary file object
            A saved `KeyedVectors`, or a saved `Word2Vec`, `FastText` or `Doc2Vec`, whose word vectors are loaded.
        mmap : {"r", "c", "r+"}, optional
            Map the matrix, so that processes share its memory. With "r+", edits change the file, and its matrix is
            not verified again until the next `save`.
        trusted : bool, default=False
            Allow the file to run code. Otherwise vectors with an attribute of an unknown class are refused.
        verify : bool, default=True
            Verify the checksums of a native file's arrays. With False and `mmap`, loading reads none of them.

        Returns
        -------
        MultimodalKeyedVectors
        """
        return cls.from_file_content(read_saved_model(fname, LoadConfig(mmap, trusted, verify)), fname)

    @classmethod
    def from_file_content(cls, content: ReadResult, source: PathOrFile) -> Self:
        """Create a model from the `content` that a format module has read from `source`."""
        name = get_display_name(source)
        if isinstance(content, SavedModel):
            model = cls.__new__(cls)
            matrix = TrackedMatrix(content.state.pop("vectors"), content.stored_index)
            model._set_state(content.state, matrix)  # noqa: SLF001
            model.add_lifecycle_event("loaded", fname=name)
            return model
        key_to_index, vectors, row_scales = content
        model = cls.from_arrays(key_to_index, vectors, key_to_index)
        model.expandos["count"] = np.arange(len(vectors), 0, -1)
        if row_scales is not None:
            model.expandos[SCALE_ATTRIBUTE] = row_scales
        model.add_lifecycle_event("load_word2vec_format", msg=f"loaded a {vectors.shape} matrix from {name}")
        return model

    @classmethod
    def load_word2vec_format(
        cls,
        fname: PathOrFile,
        fvocab: PathOrFile | None = None,
        binary: bool = False,
        encoding: str = "utf8",
        unicode_errors: str = "strict",
        limit: int | None = None,
        datatype: npt.DTypeLike = np.float32,
        no_header: bool = False,
        *,
        words: Iterable[str] | None = None,
        spaces_in_keys: bool = False,
    ) -> Self:
        """Load a word2vec, GloVe or fastText `.vec` file.

        Parameters
        ----------
        fname : path, URL or binary file object
            The vector file.
        fvocab, binary, encoding, unicode_errors, limit, datatype, no_header
            As in gensim.
        words : iterable of str, optional
            Load only these keys.
        spaces_in_keys : bool, default=False
            Accept keys such as "pier 39", whose last field could also be a surplus value.

        Returns
        -------
        MultimodalKeyedVectors
        """
        if no_header and binary:
            raise NotImplementedError("no_header only available for text-format files")
        config = ReaderConfig(encoding, unicode_errors, limit, datatype, words, spaces_in_keys)
        counts = None if fvocab is None else reader.read_counts(fvocab, unicode_errors)
        model = cls.from_file_content(reader.read_word2vec(fname, reader.Layout(binary, not no_header), config), fname)
        if counts is not None:
            if missing := model.key_to_index.keys() - counts:
                logger.warning("%s has no count for %d words, such as %r", fvocab, len(missing), missing.pop())
            model.expandos["count"] = np.array([counts.get(key, 0) for key in model.index_to_key], np.int64)
        return model

    def intersect_word2vec_format(
        self,
        fname: PathOrFile,
        lockf: float = 0.0,
        binary: bool = False,
        encoding: str = "utf8",
        unicode_errors: str = "strict",
    ) -> None:
        """Overwrite the vectors of known keys with those in a word2vec file.

        Parameters
        ----------
        fname : path, URL or binary file object
            The vector file.
        lockf : float, default=0.0
            The new `vectors_lockf` of the overwritten keys.
        binary, encoding, unicode_errors
            As in `load_word2vec_format`.
        """
        config = ReaderConfig(encoding, unicode_errors, keys=self.key_to_index)
        keys, vectors, _ = reader.read_word2vec(fname, reader.Layout(binary, has_header=True), config)
        if vectors.shape[1] != self.vector_size:
            raise ValueError(f"{fname}: incompatible vector size {vectors.shape[1]}; the model's is {self.vector_size}")
        rows = [self.key_to_index[key] for key in keys]
        if hasattr(self, "vectors_lockf"):
            if len(self.vectors_lockf) != len(self):  # Word2Vec starts with one value for all words
                self.vectors_lockf: Array = np.resize(self.vectors_lockf, len(self))
            self.vectors_lockf[rows] = lockf
        if self.row_scales is not None:
            self.expandos[SCALE_ATTRIBUTE] = self.row_scales.copy()
            vectors, scales = encode_vectors(vectors, np.int8)
            self.expandos[SCALE_ATTRIBUTE][rows] = 1 if scales is None else scales
        self._matrix.edit(rows, vectors, detach=False)
        self.add_lifecycle_event("intersect_word2vec_format", msg=f"merged {len(rows)} vectors from {fname}")

    def save_word2vec_format(
        self,
        fname: PathOrFile,
        fvocab: PathOrFile | None = None,
        binary: bool = False,
        total_vec: int | None = None,
        write_header: bool = True,
        prefix: str = "",
        append: bool = False,
        sort_attr: str = "count",
    ) -> None:
        """Write the word2vec format.

        Parameters
        ----------
        fname : path or binary file object
            An existing file is replaced only once the new one is complete.
        fvocab, binary, total_vec, write_header, prefix, append, sort_attr
            As in gensim.
        """
        if fvocab is not None and sort_attr not in self.expandos:
            raise ValueError(f"Cannot store vocabulary with '{sort_attr}' because that attribute does not exist")
        if fvocab is not None and get_display_name(fvocab) == get_display_name(fname) != "<stream>":
            raise ValueError(f"fname and fvocab must be different files, got {get_display_name(fname)} for both")
        rows = self._sort_export_rows(sort_attr)
        keys = writer.encode_keys([f"{prefix}{self.index_to_key[row]}" for row in rows.tolist()])
        with contextlib.ExitStack() as outputs:  # both files are complete before either is replaced
            if fvocab is not None:
                vocabulary = outputs.enter_context(open_atomic_output(fvocab, append=append))
                counts = self.expandos[sort_attr][rows]
                vocabulary.writelines(key + f" {count}\n".encode() for key, count in zip(keys, counts, strict=True))
                vocabulary.flush()
            stream = outputs.enter_context(open_atomic_output(fname, append=append))
            if write_header:
                row_count = len(rows) if total_vec is None else total_vec
                stream.write(f"{row_count} {self.readonly_vectors.shape[1]}\n".encode())
            writer.write_rows(stream, keys, rows, self.decode_rows, binary=binary)

    def _sort_export_rows(self, sort_attr: str) -> IntArray:
        """Return the rows that have a key by descending attribute, after any leading rows whose key is their index."""
        rows = get_keyed_rows(self)
        if sort_attr in self.expandos:
            self.allocate_vecattrs()
            keys = self.index_to_key
            sorted_rows = rows[next((row for row, key in enumerate(keys) if key != row), len(keys)) :]
            values = self.expandos[sort_attr][sorted_rows].astype(np.float64)
            sorted_rows[:] = sorted_rows[np.argsort(-values, kind="stable")]
        return rows
