"""Linear algebra and statistics."""
