"""Reading the result of `save`, from this package or from gensim."""

from gensim_mmfuse.io.gensim_pickle import read_gensim_pickle
from gensim_mmfuse.io.native.reader import LoadConfig, SavedModel, has_native_signature, read_native
from gensim_mmfuse.io.streams import (
    PICKLE_START,
    PathOrFile,
    get_display_name,
    is_uncompressed_file,
    make_format_error,
    open_input,
    peek_prefix,
)

_PREFIX_SIZE = 64


def read_saved_model(source: PathOrFile, config: LoadConfig) -> SavedModel:
    """Read a native file or a gensim pickle.

    Parameters
    ----------
    source : path, URL or binary file object
        Opened once, so it may be a pipe.
    config : LoadConfig
        The options of `MultimodalKeyedVectors.load`.

    Returns
    -------
    SavedModel
    """
    if config.mmap not in (None, "r", "r+", "c"):
        raise ValueError(f"mmap must be None, 'r', 'r+' or 'c', not {config.mmap!r}")
    name = get_display_name(source)
    is_regular_file = is_uncompressed_file(source)
    with open_input(source) as stream:
        if is_regular_file:
            prefix = stream.read(_PREFIX_SIZE)
            stream.seek(0)
        else:
            prefix, stream = peek_prefix(stream, _PREFIX_SIZE, name)
        if not prefix.startswith(PICKLE_START):
            advice = "For a word2vec or GloVe file, use load_vectors or load_word2vec_format"
            raise make_format_error(name, "a saved model", prefix, advice)
        if config.mmap and not is_regular_file:
            raise OSError(f"cannot map {name}, which is compressed, remote or a stream; load it with mmap=None")
        if has_native_signature(prefix):
            model = read_native(stream, name, config, is_regular_file=is_regular_file)
        else:
            model = SavedModel(read_gensim_pickle(stream, name, config.mmap, trusted=config.trusted), None)
        stream.read(1)  # a decompressor verifies its checksum at the end of the stream
    return model
