"""Fusion methods, one module for each family."""
