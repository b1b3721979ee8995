import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.chapter_pages import draw_page
from exl_antislop import AntislopError
from exl_antislop.ocr.artwork import are_parted
from exl_antislop.ocr.blocks import block_box, group_into_blocks
from exl_antislop.ocr.pages import Box
from exl_antislop.ocr.panels import order_by_panels
from exl_antislop.ocr.recognising import Recogniser


@pytest.fixture(scope="module")
def recogniser():
    return Recogniser("ja")


def texts_of(blocks):
    return ["".join(region.text for region in block) for block in blocks]


def test_a_page_with_furigana_touching_bubbles_and_a_dark_panel_is_read_in_order(recogniser):
    page = draw_page(3)
    assert texts_of(group_into_blocks(recogniser.read(page.image).regions)) == [speech.text for speech in page.speeches]


def test_a_strip_20000_pixels_tall_gives_each_bubble_once(recogniser):
    page = draw_page(3)
    speech = min((speech for speech in page.speeches if len(speech.columns) == 2), key=lambda speech: speech.box.width)
    bubble = page.image.crop(speech.box)
    strip = Image.new("L", (bubble.width + 20, 20_000), 255)
    middles = [200, 800, 1200, 1600, 10_000, 19_850]  # some on the edges of tiles, and on those of their middles
    for middle in middles:
        strip.paste(bubble, (10, middle - bubble.height // 2))
    blocks = group_into_blocks(recogniser.read(strip).regions)
    assert texts_of(blocks) == [speech.text] * len(middles)
    assert [block_box(block).centre[1] for block in blocks] == pytest.approx(middles, abs=15)


@pytest.mark.parametrize("size", [(1, 1), (300, 300), (3, 9000)])
def test_a_blank_image_has_no_text(recogniser, size):
    assert recogniser.read(Image.new("RGB", size, "white")).regions == []


def test_a_language_that_needs_tesseract_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AntislopError, match="tesseract-ocr-kor on Debian"):
        Recogniser("ko")


def test_an_outline_parts_two_lines_that_are_close_enough_to_join():
    image = Image.new("L", (200, 200), 255)
    right, left = Box(110, 20, 140, 180), Box(65, 20, 95, 180)
    assert not are_parted(np.asarray(image), right, left)
    ImageDraw.Draw(image).ellipse((100, -30, 190, 230), outline=0, width=2)
    assert are_parted(np.asarray(image), right, left)


@pytest.mark.parametrize("slant", [0, 60])
def test_a_panel_is_finished_before_the_next_even_if_its_text_lies_lower(slant):
    image = Image.new("L", (800, 1100), 255)
    for corners in (
        [(410 + slant, 30), (770, 30), (770, 500), (410 - slant, 500)],
        [(30, 30), (395 + slant, 30), (395 - slant, 500), (30, 500)],
        [(30, 520), (770, 520), (770, 1070), (30, 1070)],
    ):
        ImageDraw.Draw(image).polygon(corners, outline=0, width=3)
    boxes = [Box(100, 50, 160, 150), Box(600, 600, 660, 700), Box(600, 350, 660, 450)]
    assert order_by_panels(np.asarray(image), boxes, leftward=True) == [2, 0, 1]
