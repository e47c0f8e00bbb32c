"""Saved models: the native format, and gensim's pickles."""

from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig
from gensim_mmfuse.io.native.reader import SavedModel
from gensim_mmfuse.io.saved_model import read_saved_model
from gensim_mmfuse.io.streams import PICKLE_START, PathOrFile


def matches(input_file: InputFile) -> bool:
    """Return whether the file is a pickle. The first byte of a safetensors file may be that of a pickle too."""
    return input_file.prefix.startswith(PICKLE_START) and input_file.prefix[4:9] != b"\0\0\0\0{"


def read(input_file: InputFile, config: ReadConfig) -> SavedModel:
    """Read the model's attributes and its stored index."""
    return read_saved_model(input_file.source, config.saved_model)


def write(model: ExportableModel, path: PathOrFile) -> None:
    """Write the native format."""
    model.save(path)
