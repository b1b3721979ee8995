"""Translates OCR text polygon by polygon. The polygons never pass through the model."""

from ..ocr.pages import Page, Region, Translation
from ..ocr.readers import read_ocr
from .api import translate_page
from .glossary_files import load_glossary

__all__ = ["Page", "Region", "Translation", "load_glossary", "read_ocr", "translate_page"]
