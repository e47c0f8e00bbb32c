"""`mmfuse compare`: methods, controls and analyses in one run."""
