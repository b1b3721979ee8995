"""The generation loop for one request, and its events. No I/O and no model."""
