"""The class that a `MeanVectorizer` pickled by release 0.1.0 names. Unpickling creates one, and discards it."""


class Vocabulary:
    """Receives the stored attributes. The working class is `gensim_mmfuse.utils.vocabulary.Vocabulary`."""
