"""The search index, and the matrix that keeps it current."""
