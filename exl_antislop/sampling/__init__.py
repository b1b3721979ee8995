"""From one position's logits to a token: penalties, grammars, filters and the draw.

A new sampler is a field in settings.py, and a function in filters.py or a class in penalties.py.
"""
