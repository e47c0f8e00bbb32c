"""Compilation and the thread pool."""
