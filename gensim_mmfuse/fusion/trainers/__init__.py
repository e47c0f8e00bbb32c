"""The torch trainers. They import neither gensim nor Numba."""
