"""Numba kernels for gensim_mmfuse: arrays and scalars in, arrays out."""
