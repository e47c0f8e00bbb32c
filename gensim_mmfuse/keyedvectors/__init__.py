"""The drop-in `KeyedVectors`, composed of mixins that each override one group of gensim's methods."""

from gensim_mmfuse.keyedvectors.analogies import AnalogiesMixin
from gensim_mmfuse.keyedvectors.conversion import ConversionMixin
from gensim_mmfuse.keyedvectors.fasttext import FastTextMixin
from gensim_mmfuse.keyedvectors.persistence import PersistenceMixin
from gensim_mmfuse.keyedvectors.similarity import SimilarityMixin


class MultimodalKeyedVectors(AnalogiesMixin, SimilarityMixin, FastTextMixin, ConversionMixin, PersistenceMixin):
    """gensim's `KeyedVectors` with fast exact search, for fused vectors and plain text vectors alike.

    Parameters
    ----------
    vector_size : int
        The number of dimensions.
    count : int, default=0
        The number of rows to preallocate.
    dtype : dtype, default=numpy.float32
        The storage dtype of the vectors.
    mapfile_path : str, optional
        Unused, as in gensim.

    Attributes
    ----------
    case_fallback : bool
        Whether a missing key matches one that differs only in letter case or Unicode normalization.
    oov_fallback : bool
        Whether look-ups and queries give a missing key the vector from `infer_vectors`.
    fusion : Fusion or None
        The fitted mappings and gates of a fused model.
    """
