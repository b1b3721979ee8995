"""Checks with real programs and models, which are too slow for the suite. Run each with `python -m`."""
