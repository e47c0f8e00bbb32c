"""Where vectors, pairs and benchmarks come from."""
