import io
import itertools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pymupdf_fonts
import pytest
import rapidocr
import regex
from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import Image, ImageDraw, ImageFont

from exl_antislop import AntislopError
from exl_antislop.ocr.artwork import are_parted, is_artwork
from exl_antislop.ocr.blocks import block_box, group_into_blocks
from exl_antislop.ocr.engines import Line, LineReader
from exl_antislop.ocr.pages import Box, Translation, rectangle
from exl_antislop.ocr.panels import order_by_panels
from exl_antislop.ocr.pictures import Picture
from exl_antislop.ocr.recognising import ChapterReader, Recogniser
from tests.ocr.drawn_pages import draw_page
from tests.ocr.test_pictures import saved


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


def panels(size, *boxes, width=3):
    image = Image.new("L", size, 255)
    for box in boxes:
        ImageDraw.Draw(image).rectangle(box, outline=0, width=width)
    return np.asarray(image)


def at(*corners):
    return [Box(x, y, x + 60, y + 100) for x, y in corners]


def test_panels_that_share_a_thin_border_are_told_apart():
    page = panels((800, 1100), (0, 0, 400, 1099), (400, 0, 799, 550), (400, 550, 799, 1099), width=1)
    boxes = at((300, 40), (700, 400), (450, 900))
    assert order_by_panels(page, boxes, leftward=True) == [1, 2, 0]
    assert order_by_panels(page, boxes, leftward=False) == [0, 1, 2]


def test_a_spread_is_read_page_by_page_although_its_tiers_line_up():
    tiers = [(left, top, left + 720, top + 500) for left in (40, 840) for top in (40, 560)]
    boxes = at((300, 100), (300, 700), (1200, 100), (1200, 700))
    assert order_by_panels(panels((1600, 1100), *tiers), boxes, leftward=True) == [2, 3, 0, 1]


@pytest.mark.parametrize("lefts", [(430, 40), (1230, 840, 430, 40)], ids=["a page", "a spread"])
def test_4_koma_strips_are_read_downwards_one_after_another(lefts):
    corners = [(left, top) for left in lefts for top in (110, 355, 600, 845)]
    titles = [(left, 40, left + 330, 95) for left in lefts]
    page = panels((400 * len(lefts), 1100), *titles, *((left, top, left + 330, top + 230) for left, top in corners))
    boxes = at(*((left + 200, top + 40) for left, top in corners))
    assert order_by_panels(page, boxes, leftward=True) == list(range(len(boxes)))


def test_other_grids_are_read_across():
    def order(tops, leftward, undivided=None):
        frames = [
            (left, top, right, bottom - 15)
            for top, bottom in itertools.pairwise(tops)
            for left, right in ([(40, 760)] if top == undivided else [(40, 395), (405, 760)])
        ]
        boxes = at(*((left, top + 40) for top in tops[:-1] for left in ((600, 200) if leftward else (200, 600))))
        return order_by_panels(panels((800, 1100), *frames), boxes, leftward)

    even = (40, 300, 560, 820, 1080)
    assert order(even, False) == order(even, True, 560) == order((40, 240, 560, 780, 1080), True) == list(range(8))


@pytest.mark.parametrize("line", [(200, 400, 760, 190), (40, 200, 380, 200)], ids=["a roof", "a shelf"])
def test_a_line_of_the_drawing_is_no_border(line):
    image = Image.fromarray(panels((800, 1100), (40, 40, 760, 400), (40, 420, 760, 1060))).copy()
    ImageDraw.Draw(image).rectangle((43, 43, 757, 397), 190)
    ImageDraw.Draw(image).line(line, 0, 3)
    assert order_by_panels(np.asarray(image), at((650, 220), (100, 90), (400, 600)), leftward=True) == [0, 1, 2]


def written(size, *lines, ground=255):
    image = Image.new("L", size, ground)
    for corner, text in lines:
        ImageDraw.Draw(image).text(corner, text, 0, ImageFont.truetype(str(FONT_PATH), 24))
    return image


def test_speech_with_no_bubbles_is_told_apart_by_its_spacing():
    rows = [(10, "My only hope is those"), (36, "heroic cells."), (62, "They are all I have!"), (104, "Perfect.")]
    image = written((320, 160), *(((20, y), text) for y, text in rows))
    assert list(map(len, group_into_blocks(Recogniser("en").read(image).regions))) == [3, 1]


def test_the_direction_can_be_set():
    image = written((400, 64), ((10, 10), "Left side"), ((270, 10), "Right side"))
    assert [region.text for region in Recogniser("en", "rtl").read(image).regions] == ["Right side", "Left side"]


@pytest.mark.parametrize(
    ("code", "data", "text"), [("ko", "kor", "오늘은 날씨가 좋네요"), ("ru", "rus", "Где моя кошка?")]
)
def test_korean_and_cyrillic_are_read(code, data, text):
    if not shutil.which("tesseract") or data not in subprocess.getoutput("tesseract --list-langs"):
        pytest.skip(f"Tesseract's {data} is not installed")
    image = Image.new("L", (320, 96), 255)
    font = str(FONT_PATH) if code == "ko" else io.BytesIO(pymupdf_fonts.myfont("figo"))
    ImageDraw.Draw(image).text((20, 30), text, 0, ImageFont.truetype(font, 26))
    assert [region.text for region in Recogniser(code).read(image).regions] == [text]


def test_another_recognition_model_can_be_given():
    models = Path(rapidocr.__file__).with_name("models")
    reading = Recogniser("vi", model=next(models.glob("*_rec_*"))).read(written((200, 64), ((10, 10), "Xin chao")))
    assert [region.text for region in reading.regions] == ["Xin chao"]
    with pytest.raises(AntislopError, match="not one of RapidOCR's recognition models"):
        Recogniser("vi", model=next(models.glob("*_det_*")))


def test_a_watermark_is_marked_as_artwork_and_speech_is_not():
    image = written((400, 200), ((10, 10), "Where is my cat?"), ((10, 150), "Read at scans.com"))
    reading = Recogniser("en").read(image)
    results = [Translation(region.polygon, region.text, "x", "ok") for region in reading.regions]
    assert [reading.marked(result).status for result in results] == ["ok", "artwork"]


@pytest.mark.parametrize(("by_tesseract", "is_drawn"), [(True, False), (False, True)])
def test_a_short_shout_that_tesseract_can_read_is_print(by_tesseract, is_drawn):
    image = np.atleast_3d(written((600, 600), ((200, 200), "Boss!")))
    line = Line("Boss!", rectangle(198, 204, 270, 234), 0.82, by_tesseract)
    assert is_artwork(image, [line], [], regex.compile(r"\p{L}")) == is_drawn


def test_the_slogan_of_a_watermark_is_artwork_too():
    image = np.atleast_3d(written((600, 600), ((10, 10), "Where is my cat?"), ((10, 200), "Read it here first!")))
    speech = Line("Where is my cat?", rectangle(8, 14, 210, 44), 1)
    slogan = Line("Read it here first!", rectangle(8, 204, 220, 234), 1)
    address = Line("SCANS.COM", rectangle(0, 236, 400, 310), 1)
    found = [is_artwork(image, [line], [address], regex.compile(r"\p{L}")) for line in (speech, slogan)]
    assert found == [False, True]


def speech_bubble():
    page = draw_page(3)
    speech = next(speech for speech in page.speeches if speech.english == "Where is the cat?")
    return speech.text, page.image.crop(speech.box)


def test_a_column_that_the_detector_misses_is_found_by_its_ink(recogniser, monkeypatch):
    text, bubble = speech_bubble()
    page = Image.new("L", (800, 800), 255)
    page.paste(bubble, (100, 100))
    find = LineReader.find
    monkeypatch.setattr(LineReader, "find", lambda *given: [min(find(*given))])
    assert texts_of(group_into_blocks(recogniser.read(page).regions)) == [text]


def test_a_bubble_that_is_cut_between_two_slices_is_read_whole_and_once():
    text, bubble = speech_bubble()
    strip = Image.new("L", (400, 600), 255)
    strip.paste(bubble, (100, 280 - bubble.height // 2))
    slices = [saved(strip.crop((0, top, 400, top + 300))) for top in (0, 300)]
    pictures = [Picture(f"{number}.png", lambda data=data: data) for number, data in enumerate([*slices, b"damaged"])]
    with ChapterReader(pictures, "ja") as reader:
        reader.read_ahead(pictures)
        assert [texts_of(group_into_blocks(reader.read(picture).regions)) for picture in pictures[:2]] == [[text], []]
        with pytest.raises(AntislopError, match="not a PNG"):
            reader.read(pictures[2])


def test_a_bubble_with_an_illegible_line_is_unclear(recogniser, monkeypatch):
    read = LineReader.read

    def with_a_smudge(*given):
        return [line if "猫" in line.text else line._replace(text="", confidence=0) for line in read(*given)]

    monkeypatch.setattr(LineReader, "read", with_a_smudge)
    assert recogniser.read(speech_bubble()[1]).unclear == {0}
