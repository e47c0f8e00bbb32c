"""Named data sets, word pairs and the WordNet tables."""
