"""`mmfuse`: parsing and printing only. Commands import the library when they run, so that `--help` is quick."""
