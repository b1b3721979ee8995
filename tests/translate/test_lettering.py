"""Lettering on drawn pages, whose bubbles and text are known, so no OCR is needed."""

from dataclasses import replace

import numpy as np
import pymupdf_fonts
import pytest
from PIL import Image, ImageChops, ImageDraw

from exl_antislop import AntislopError
from exl_antislop.ocr.pages import Style, Translation, bounds, rectangle, translation_fields, translation_from
from exl_antislop.translate.comics.lettering import Letterer
from exl_antislop.translate.comics.lettering.fonts import Fonts
from exl_antislop.translate.comics.lettering.wrapping import Paragraph
from tests.ocr.drawn_pages import draw_page

COLUMN = rectangle(185, 120, 215, 280)
SOURCE = "口口口の口"


def results(page, english=None):
    return [
        Translation(rectangle(*bounds(*s.columns)), s.text, s.english if english is None else english, "ok", s.columns)
        for s in page.speeches
    ]


def changed(before, after):
    return np.asarray(ImageChops.difference(before, after).convert("L")) > 0


def column_on(ground, bubble=None):
    """A page with a column of five black squares for text."""
    image = ground if isinstance(ground, Image.Image) else Image.new("RGB", (800, 800), ground)
    draw = ImageDraw.Draw(image)
    if bubble:
        draw.ellipse(bubble, "white", outline="black", width=3)
    for top in range(128, 270, 30):
        draw.rectangle((191, top, 209, top + 18), outline="black", width=3)
    return image


def letter(image, text, status="ok", language="en", fonts=(), source=SOURCE, **style):
    return Letterer(language, fonts).letter(image, [Translation(COLUMN, source, text, status, style=Style(**style))])


@pytest.mark.parametrize("seed", [1, 4, 6])
def test_every_bubble_is_lettered_readably_and_nothing_outside_changes(seed):
    page = draw_page(seed)
    lettered = Letterer("en").letter(page.image, results(page))
    assert not changed(page.image, lettered.image)[~np.asarray(page.inside)].any()
    assert lettered.problems == [] and len(lettered.layouts) == len(page.speeches)
    for index, speech in enumerate(page.speeches):
        layout = lettered.layouts[index]
        assert layout.size >= 12 and " ".join(layout.lines).replace("- ", "") == speech.english
        assert abs(layout.centre[0] - speech.box.centre[0]) < 20


def test_erasing_takes_the_text_and_its_furigana_and_leaves_the_blank_page():
    page = draw_page(0)
    erased = Letterer("en").letter(page.image, results(page, english="")).image
    assert changed(page.image, page.blank).sum() > 10_000 and not changed(erased, page.blank).any()


def test_a_small_panel_is_not_taken_for_a_bubble_whose_marks_may_be_erased():
    image = column_on("white")
    ImageDraw.Draw(image).rectangle((60, 10, 340, 400), outline="black", width=3)
    ImageDraw.Draw(image).circle((250, 130), 3, "black")
    assert letter(image, "Hi").image.getpixel((250, 130)) == (0, 0, 0)


def test_a_bubble_with_a_column_that_ocr_missed_is_left_whole_until_a_person_edits_it():
    page = draw_page(0)
    whole = next(result for result in results(page) if len(result.polygons) == 3)
    partly_read = replace(whole, polygons=whole.polygons[1:], translation="")
    lettered = Letterer("en").letter(page.image, [partly_read])
    assert "more text than the OCR read" in lettered.problems[0].message
    assert not changed(page.image, lettered.image).any()
    erased = Letterer("en").letter(page.image, [replace(partly_read, status="edited")]).image
    assert not changed(erased.crop(bounds(whole.polygon)), page.blank.crop(bounds(whole.polygon))).any()


def screentone():
    rows, columns = np.indices((800, 800))
    return Image.fromarray(np.where((rows % 6 < 3) & (columns % 6 < 3), 110, 200).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize(
    ("source", "status"), [("H", "ok"), ("ゴゴゴゴ", "ok"), (SOURCE, "unclear"), (SOURCE, "artwork")]
)
def test_artwork_is_left_alone_unless_its_text_is_sure_or_edited(source, status):
    image = column_on(screentone())
    lettered = letter(image, "Boom", status, source=source)
    assert not changed(image, lettered.image).any() and "not lettered" in lettered.problems[0].message
    assert letter(image, "Boom", "edited", source=source).layouts[0].lines == ["Boom"]


def test_screentone_goes_on_where_a_caption_was():
    erased = letter(column_on(screentone()), "").image
    difference = np.abs(np.asarray(erased, int) - np.asarray(screentone()))[128:268, 191:210]
    assert (difference > 30).mean() < 0.1  # a blur is further than this from every dot


def test_a_neighbour_that_is_not_lettered_keeps_every_pixel():
    image = column_on(screentone())
    image.paste(image.crop((189, 120, 212, 280)), (212, 120))
    neighbour = Translation(rectangle(209, 120, 239, 280), SOURCE, "Half a", "truncated")
    lettered = Letterer("en").letter(image, [Translation(COLUMN, SOURCE, "", "ok"), neighbour])
    touched = changed(image, lettered.image)
    assert touched[:, 191:209].any() and not touched[:, 214:].any()


def ink(lettered):
    return np.asarray(lettered.layers[0].image.getchannel("A")) > 128


def test_a_bubbles_style_and_line_breaks_are_followed():
    image = column_on("grey", bubble=(100, 70, 300, 330))
    assert letter(image, "Oh\r\n…\nno no").layouts[0].lines == ["Oh", "…", "no no"]
    assert letter(image, "iyi", language="tr", capitals=True).layouts[0].lines == ["İYİ"]
    boxed = letter(image, "Here", size=30, box=(400, 400, 600, 500))
    assert (boxed.layouts[0].size, boxed.layouts[0].centre, boxed.problems) == (30, (500, 450), [])
    assert "runs out of its bubble" in letter(image, "Much too large", size=150).problems[0].message
    assert "no font 'Comic'" in letter(image, "Hi", font="Comic").problems[0].message


@pytest.mark.parametrize("font", [None, "Noto Sans CJK JP"])  # the second has no italics of its own
def test_italics_lean_to_the_right(font):
    for italic in (False, True):
        rows, columns = np.nonzero(ink(letter(column_on("white"), "I", size=40, italic=italic, font=font)))
        lean = columns[rows < rows.mean()].mean() - columns[rows > rows.mean()].mean()
        assert (lean > 1.5) == italic


def test_only_the_glyph_that_a_font_lacks_falls_back(tmp_path):
    (tmp_path / "mono.ttf").write_bytes(pymupdf_fonts.myfont("spacemo"))
    fonts = Fonts([tmp_path / "mono.ttf"]).stack_for("Hi ♥ you", None, italic=False)
    runs = [(run.font.family == "Space Mono", run.text) for run in fonts.runs("Hi ♥ you")]
    assert runs == [(True, "Hi "), (False, "♥"), (True, " you")]


def test_chinese_and_japanese_take_the_place_of_columns_in_columns_from_the_right():
    image = column_on("grey", bubble=(100, 70, 300, 330))
    lettered = letter(image, "一\nーーー", language="ja", size=30)
    rows, columns = np.nonzero(ink(lettered))
    is_right = columns > (columns.min() + columns.max()) / 2 - 10
    assert np.ptp(rows[is_right]) < 8 and np.ptp(columns[is_right]) > 20  # 一 lies flat
    assert np.ptp(rows[~is_right]) > 75 and np.ptp(columns[~is_right]) < 8  # and the long vowel turns
    assert not letter(image, "你好", language="zh", vertical=False).layouts[0].is_vertical


@pytest.mark.parametrize("style", [{"size": 0}, {"italics": True}, {"box": [1, 2]}])
def test_a_bad_style_names_its_field(style):
    fields = {"polygon": COLUMN, "source": "a", "translation": "b", "status": "ok"}
    with pytest.raises(AntislopError, match=f"style has {next(iter(style))}"):
        translation_from(fields | {"style": style})
    styled = fields | {"style": {"size": 9, "box": [1, 2, 3, 4]}}
    assert translation_fields(translation_from(styled)) == styled


def test_a_long_word_in_a_tall_bubble_is_hyphenated_by_its_language():
    image = column_on("grey", bubble=(160, 70, 240, 330))
    lines = letter(image, "Geschwindigkeitsbegrenzung", language="de").layouts[0].lines
    syllables = ["Ge", "schwin", "dig", "keits", "be", "gren", "zung"]
    ends = {"".join(syllables[:count]) for count in range(1, 8)}
    assert len(lines) > 2 and all(line.endswith("-") for line in lines[:-1])
    assert {"".join(lines[:count]).replace("-", "") for count in range(1, len(lines) + 1)} <= ends


def test_text_that_is_too_long_is_flagged_and_stays_in_its_bubble():
    image = column_on("grey", bubble=(160, 70, 240, 330))
    small = letter(image, "far too many words " * 11)
    assert "would be readable" in small.problems[0].message
    rows, columns = np.nonzero(changed(image, small.image))
    assert (((columns - 200) / 40) ** 2 + ((rows - 200) / 130) ** 2).max() < 1
    endless = letter(image, "far too many words " * 40)
    assert "too long" in endless.problems[0].message and not changed(image, endless.image).any()


def test_over_artwork_the_lettering_is_outlined_and_the_colours_go_on_behind_it():
    stripes = Image.new("RGB", (800, 800), (230, 140, 90))
    for x in range(0, 800, 10):
        ImageDraw.Draw(stripes).rectangle((x, 0, x + 4, 800), (90, 170, 230))
    lettered = letter(column_on(stripes), "Go!")
    pixels = np.asarray(lettered.image)
    white, black = (pixels[180:220] > 235).all(axis=2), (pixels[180:220] < 20).all(axis=2)
    assert white.any() and black.any()  # the stripes have neither, so one is the letters and the other their outline
    assert pixels[120:170].max(axis=2).min() > 100  # no black is left where the first squares were


@pytest.mark.parametrize(("text", "status"), [(SOURCE, "refused"), ("Half a", "truncated"), ("No no", "length")])
def test_a_broken_line_is_not_lettered(text, status):
    image = column_on("white")
    assert not changed(image, letter(image, text, status).image).any()


@pytest.mark.parametrize(
    ("language", "text"), [("ru", "Привет"), ("zh-Hant", "謝謝你！"), ("ko", "고마워"), ("pl", "Żółć")]
)
def test_the_built_in_fonts_cover_common_scripts(language, text):
    lettered = letter(column_on("white"), text, language=language)
    assert lettered.problems == [] and "".join(lettered.layouts[0].lines) == text


def test_a_missing_glyph_is_an_error_that_names_a_way_out(tmp_path):
    image = column_on("white")
    (tmp_path / "mono.ttf").write_bytes(pymupdf_fonts.myfont("spacemo"))
    lettered = letter(image, "ᚠ", fonts=[tmp_path / "mono.ttf"])
    (problem,) = lettered.problems
    assert problem.is_error and "U+16A0" in problem.message and "--font" in problem.message
    assert not changed(image, lettered.image).any()
    in_mono = letter(image, "Oh！", fonts=[tmp_path / "mono.ttf"])
    assert in_mono.layouts[0].lines == ["Oh!"] and changed(in_mono.image, letter(image, "Oh!").image).any()


def test_a_file_that_is_no_font_is_refused(tmp_path):
    (tmp_path / "a.ttf").write_text("not a font at all")
    with pytest.raises(AntislopError, match=r"a\.ttf: this is not a TrueType"):
        Letterer("en", [tmp_path / "a.ttf"])


@pytest.mark.parametrize(
    "polygon", [[[5, 5], [5, 5]], [[-90, -90], [100, 100]], [[0, 0], [799, 799]], [[0, 9e8], [9, -9e8]]]
)
def test_any_polygon_is_lettered_or_reported(polygon):
    lettered = Letterer("en").letter(Image.new("L", (800, 800), 255), [Translation(polygon, "猫", "Cat", "ok")])
    assert lettered.layouts or lettered.problems


def test_a_region_off_the_page_is_an_error():
    assert "outside this image" in letter(Image.new("L", (99, 99)), "Cat").problems[0].message


@pytest.mark.parametrize(
    ("text", "widths", "lines"),
    [
        ("Oh no !", [5, 5], ["Oh", "no !"]),
        ("今日は、晴れ。", [3, 3, 3], ["今日", "は、晴", "れ。"]),
        ("A" * 14, [6, 6, 6], ["AAAAA-", "AAAAA-", "AAAA"]),
        ("one two", [3], None),
    ],
)
def test_where_lines_break(text, widths, lines):
    assert Paragraph(text, len, None).wrap(widths, hyphenate=True) == lines
