"""Us beside the peers, in one process, with the answers checked. Run `python -m benchmarks --help`."""
