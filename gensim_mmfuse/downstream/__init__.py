"""Word vectors inside other libraries: scikit-learn, torch and gensim's soft cosine."""

from gensim_mmfuse.downstream.embedding import to_embedding
from gensim_mmfuse.downstream.soft_cosine import term_similarity_matrix
from gensim_mmfuse.downstream.vectorizer import MeanVectorizer

__all__ = ["MeanVectorizer", "term_similarity_matrix", "to_embedding"]
