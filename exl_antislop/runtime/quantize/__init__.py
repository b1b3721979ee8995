"""Writes a plain model again as EXL2."""
