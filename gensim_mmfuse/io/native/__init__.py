"""The native format: one file that is both a pickle of a gensim `KeyedVectors` and a set of mappable arrays."""
