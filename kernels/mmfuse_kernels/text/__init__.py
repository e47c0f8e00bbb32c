"""Conversion between decimal text and floats."""
