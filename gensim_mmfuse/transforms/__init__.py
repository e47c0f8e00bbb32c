"""Fitted mappings and gates as plain arrays, applied without torch."""
