"""Measures this exporter beside its peers. Run `python -m benchmarks --help`."""
