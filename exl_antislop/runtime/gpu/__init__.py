"""Packed layers on a card.

The weights keep the layout of their file (`blocks.py`). Triton compiles two kernels for the card (`kernels.py`), which
are checked there before use (`choosing.py`). Where they cannot run, plain torch does the work (`plain.py`).
"""
