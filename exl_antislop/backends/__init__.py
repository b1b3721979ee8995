"""One folder a runtime, imported only when chosen.

A backend knows nothing of text, bans, sampling, or which prefixes are worth keeping.
"""
