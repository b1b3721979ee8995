"""Models built by transformers, on a CPU or a GPU."""
