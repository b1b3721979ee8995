"""Translates comics polygon by polygon, and subtitles and games text by text. Polygons never pass through the model."""

from ..ocr.pages import Page, Region, Translation
from ..ocr.readers import read_ocr
from .api import translate_file
from .glossary.files import load_glossary
from .models import translate_page
from .openai_client import OpenAIClient
from .runner import Report

__all__ = [
    "OpenAIClient",
    "Page",
    "Region",
    "Report",
    "Translation",
    "load_glossary",
    "read_ocr",
    "translate_file",
    "translate_page",
]
