"""Translates OCR text polygon by polygon. The polygons never pass through the model."""

from .api import translate_page
from .glossary import load_glossary
from .ocr import read_ocr
from .pages import Page, Region, Translation

__all__ = ["Page", "Region", "Translation", "load_glossary", "read_ocr", "translate_page"]
