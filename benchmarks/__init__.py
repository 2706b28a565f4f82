"""Benchmarks and long-running checks. Run each from the repository root, as `python -m benchmarks.NAME --help`."""
