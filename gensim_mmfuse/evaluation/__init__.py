"""Scores for any `KeyedVectors`."""
