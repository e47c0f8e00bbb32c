"""The word2vec text and binary formats."""
