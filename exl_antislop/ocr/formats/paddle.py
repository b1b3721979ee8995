"""PaddleOCR 3's results, and PPOCRLabel's Label.txt."""

import logging
import re

from ...files import parse_edited_json
from ..pages import Page
from .parts import lines_shaped_like, page_of, paired_regions
from .records import regions_in

logger = logging.getLogger("exl_antislop")

_LABEL = re.compile(r"(?P<image>[^\t]+)\t\s*(?P<records>\[\s*(?:\{.*)?\])\s*")


def read_paddle_3(value: object) -> list[Page] | None:
    """One page. The texts pair with `rec_polys`, never with `dt_polys`."""
    if not isinstance(value, dict) or not {"rec_texts", "rec_polys"} <= set(value):
        return None
    preprocessing = value.get("doc_preprocessor_res") or {}
    if preprocessing.get("model_settings", {}).get("use_doc_unwarping"):
        logger.warning("This result was made with use_doc_unwarping, so its polygons do not fit the original image")
    return [page_of(paired_regions(value["rec_texts"], value["rec_polys"]), value.get("input_path"))]


def read_labels(text: str) -> list[Page] | None:
    """A page a line: an image's path, a tab, and its records."""
    rows = lines_shaped_like(_LABEL, text, "a path, a tab and a JSON list")
    if rows is None:
        return None
    return [Page(regions_in(parse_edited_json(row["records"])), row["image"].strip()) for row in rows]
