"""leastwise beside its peers. Run `python -m benchmarks --help` from the project's root."""
