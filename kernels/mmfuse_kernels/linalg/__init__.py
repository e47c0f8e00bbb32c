"""Floating-point kernels on matrix rows."""
