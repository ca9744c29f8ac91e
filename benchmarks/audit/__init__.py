"""What a fit would cost on a GPU, found without one: `python -m benchmarks.audit --help`."""
