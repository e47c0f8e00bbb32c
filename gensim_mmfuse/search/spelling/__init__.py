"""Finding the keys that are spelled like a string, in NumPy and SciPy, so that nothing is compiled."""
