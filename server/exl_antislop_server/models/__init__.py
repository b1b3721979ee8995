"""The models that a server may load, and the one that it holds."""
