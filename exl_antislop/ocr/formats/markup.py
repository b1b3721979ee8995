"""hOCR and ALTO, the two markup formats of OCR programs and libraries' archives."""

import logging
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from xml.etree import ElementTree

from ...errors import InvalidFile, shown
from ..blocks import join_text
from ..pages import Page, Polygon, Region, rectangle, region_of
from .parts import NUMBER, is_noise, number_in, page_of

logger = logging.getLogger("exl_antislop")

_HOCR_PAGE = re.compile(r"""class\s*=\s*["']?[\w ]*\bocr_page\b""")
_HOCR_LINES = {"ocr_line", "ocrx_line", "ocr_header", "ocr_footer", "ocr_caption", "ocr_textfloat"}
_HOCR_BOX = re.compile(rf"\bbbox\s+({NUMBER})\s+({NUMBER})\s+({NUMBER})\s+({NUMBER})")
_HOCR_CONFIDENCE = re.compile(rf"\bx_wconf\s+({NUMBER})")
_HOCR_IMAGE = re.compile(r'\bimage\s+(?:"([^"]*)"|([^;]+))')
_TESSERACT_CHOICES = re.compile(r"lstm_choices_|timestep|symbol_")  # the ids that lstm_choice_mode adds
_ALTO_ROOT = re.compile(r"<(\w+:)?alto[\s>]")


def read_hocr(text: str) -> list[Page] | None:
    """A region for each line, with its words joined."""
    if not text.lstrip().startswith("<") or not _HOCR_PAGE.search(text):
        return None
    parser = _HocrParser()
    parser.feed(text)
    parser.close()
    if parser.line:
        raise InvalidFile("this hOCR is cut short within a line")
    return parser.pages


@dataclass
class _OpenLine:
    tag: str
    outline: Polygon
    depth: int = 1  # how many elements with its tag are open
    open_alternatives: list[str] = field(default_factory=list)  # the open tags of readings that were not chosen
    words: list[str] = field(default_factory=lambda: [""])
    confidences: list[float] = field(default_factory=list)


class _HocrParser(HTMLParser):
    """hOCR is HTML, which need not be well-formed XML."""

    def __init__(self) -> None:
        super().__init__()
        self.pages: list[Page] = []
        self.line: _OpenLine | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        classes = set((attributes.get("class") or "").split())
        title = attributes.get("title") or ""
        if self.line:
            self.line.depth += tag == self.line.tag
            is_alternative = tag == "del" or _TESSERACT_CHOICES.match(attributes.get("id") or "")
            if is_alternative or tag in self.line.open_alternatives:
                self.line.open_alternatives.append(tag)
            elif "ocrx_word" in classes:
                self.line.words.append("")
                self.line.confidences += map(float, _HOCR_CONFIDENCE.findall(title))
        elif "ocr_page" in classes:
            image = _HOCR_IMAGE.search(title)
            self.pages.append(page_of([], image and (image[1] or image[2])))
        elif self.pages and classes & _HOCR_LINES:
            box = _HOCR_BOX.search(title)
            if not box:
                raise InvalidFile(f"line {self.getpos()[0]}: expected a bbox in the title, got {shown(title)}")
            self.line = _OpenLine(tag, rectangle(*map(number_in, box.groups())))

    def handle_data(self, data: str) -> None:
        is_indentation = data.isspace() and "\n" in data  # Tesseract puts each character's element on its own line
        if self.line and not is_indentation and not self.line.open_alternatives:
            self.line.words[-1] += data

    def handle_endtag(self, tag: str) -> None:
        if self.line and tag in self.line.open_alternatives:
            self.line.open_alternatives.remove(tag)
        if self.line is None or tag != self.line.tag:
            return
        self.line.depth -= 1
        if self.line.depth == 0:
            text = join_text(" ".join(self.line.words).split())
            if text and not is_noise(text, self.line.confidences):
                self.pages[-1].regions.append(region_of(text, self.line.outline))
            self.line = None


def read_alto(text: str) -> list[Page] | None:
    """A region for each TextLine, in any version of ALTO. Coordinates stay in the file's own unit."""
    if not text.lstrip().startswith("<") or not _ALTO_ROOT.search(text):
        return None
    if "<!ENTITY" in text:
        raise InvalidFile("this ALTO declares entities, which are not expanded")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InvalidFile(f"this ALTO is not well-formed XML: {error}") from None
    unit = root.findtext(".//{*}MeasurementUnit", "pixel").strip()
    if unit != "pixel":
        logger.warning("This ALTO measures in %s, not in pixels, so its polygons will not fit an image", shown(unit))
    pages = root.findall(".//{*}Page")
    image = root.findtext(".//{*}sourceImageInformation/{*}fileName", "").strip() if len(pages) == 1 else None
    return [page_of(_alto_regions(page), image) for page in pages] or [Page([])]


def _alto_regions(page: ElementTree.Element) -> list[Region]:
    regions = []
    for line in page.iterfind(".//{*}TextLine"):
        text = join_text(word.get("CONTENT", "") for word in line.iterfind("{*}String"))
        scores = [word.get("WC", "") for word in line.iterfind("{*}String")]
        if not text or is_noise(text, [100 * float(score) for score in scores if re.fullmatch(NUMBER, score)]):
            continue
        if line.find("{*}HYP") is not None:
            text = text.removesuffix("-") + "-"
        cells = [line.get(name, "") for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT")]
        if not all(re.fullmatch(NUMBER, cell) for cell in cells):
            raise InvalidFile(f"the TextLine {shown(text)} needs numbers in HPOS, VPOS, WIDTH and HEIGHT")
        left, top, width, height = map(number_in, cells)
        regions.append(region_of(text, rectangle(left, top, left + width, top + height)))
    return regions
