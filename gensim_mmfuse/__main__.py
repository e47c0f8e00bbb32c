"""The entry point of `python -m gensim_mmfuse`."""

from gensim_mmfuse.cli.app import main

main()
