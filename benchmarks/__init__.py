"""Benchmarks and the GPU check. Run them from the repository root, as `python -m benchmarks`."""
