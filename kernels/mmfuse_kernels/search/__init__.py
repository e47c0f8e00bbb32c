"""Exact nearest-neighbor search on quantized codes."""
