"""Fitting a fusion: inputs, methods and trainers."""
