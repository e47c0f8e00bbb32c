"""Facebook's fastText `.bin` models, which are read but not written."""

from gensim_mmfuse.io.fasttext import is_facebook_model, read_facebook_model
from gensim_mmfuse.io.formats.base import InputFile, ReadConfig
from gensim_mmfuse.io.native.reader import SavedModel
from gensim_mmfuse.io.streams import open_input


def matches(input_file: InputFile) -> bool:
    """Return whether the file begins as a fastText model does."""
    return is_facebook_model(input_file.prefix)


def read(input_file: InputFile, config: ReadConfig) -> SavedModel:
    """Read the words and the n-grams."""
    with open_input(input_file.source) as stream:
        return SavedModel(read_facebook_model(stream, input_file.name, config.vector_file.encoding), None)
