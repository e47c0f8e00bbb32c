"""word2vec text and binary, GloVe, and fastText's `.vec` files."""

from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig
from gensim_mmfuse.io.streams import PathOrFile
from gensim_mmfuse.io.vector_table import VectorTable
from gensim_mmfuse.io.word2vec.reader import read_word2vec


def matches(input_file: InputFile) -> bool:
    """Return True: these files have no signature, and the reader names the fault of any other content."""
    return True


def read(input_file: InputFile, config: ReadConfig) -> VectorTable:
    """Read every row, with the layout detected from the content."""
    return read_word2vec(input_file.source, None, config.vector_file)


def write_text(model: ExportableModel, path: PathOrFile) -> None:
    """Write text with a header."""
    model.save_word2vec_format(path, binary=False, write_header=True)


def write_glove(model: ExportableModel, path: PathOrFile) -> None:
    """Write text without a header."""
    model.save_word2vec_format(path, binary=False, write_header=False)


def write_binary(model: ExportableModel, path: PathOrFile) -> None:
    """Write float32 records with a header."""
    model.save_word2vec_format(path, binary=True, write_header=True)
