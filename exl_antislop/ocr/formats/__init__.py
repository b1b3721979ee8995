"""A reader for each OCR format. It returns None for input that is not in its format; readers.py lists them."""
