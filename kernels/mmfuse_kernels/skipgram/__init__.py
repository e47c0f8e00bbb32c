"""Gradient steps for skip-gram."""
