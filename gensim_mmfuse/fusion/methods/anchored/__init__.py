"""The default method. docs/methods.md explains each step and measures what it contributes."""
