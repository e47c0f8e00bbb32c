"""The file formats of a model: one module a format, listed in `registry`."""
