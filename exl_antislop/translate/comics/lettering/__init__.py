"""Erases a page's text and letters the translation in its place. Importing this needs the `ocr` extra."""

from ....errors import import_extra

for _module in ("cv2", "fontTools", "noto_cjk_sans_jp_regular", "patchmatch", "pymupdf_fonts", "pyphen", "uniseg"):
    import_extra(_module, "ocr")

from .chapter import ChapterLetterer  # noqa: E402
from .letterer import Lettered, Letterer, Problem  # noqa: E402

__all__ = ["ChapterLetterer", "Lettered", "Letterer", "Problem"]
