"""One request: its settings, its events and the loop. No I/O and no model."""
