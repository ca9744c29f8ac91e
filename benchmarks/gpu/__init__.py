"""The tests and the timings on a GPU: `python -m benchmarks.gpu --help`."""
