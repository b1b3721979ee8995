"""The options of `serve`: what they are, and where they are read from."""
