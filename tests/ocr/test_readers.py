import json
import re

import pytest

from exl_antislop import AntislopError
from exl_antislop.ocr.readers import parse_ocr
from exl_antislop.translate import read_ocr
from tests.ocr.samples import PAIRS, QUADS, SAMPLES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_page(tmp_path, name, encoding):
    (tmp_path / "result").write_text(SAMPLES[name] + "\n\n", encoding=encoding, newline="\r\n")
    (page,) = read_ocr(tmp_path / "result")
    assert [(region.text, region.polygon) for region in page.regions] == PAIRS


@pytest.mark.parametrize("text", ["[None]", "None", "[null]", "[]", "[[]]", "", '{"responses": [{}]}'])
def test_an_empty_page(text):
    assert [page.regions for page in parse_ocr(text)] == [[]]


def test_several_pages_keep_their_images_and_their_order():
    assert [page.image for page in parse_ocr(SAMPLES["ppocrlabel"] + "\nc.png\t[]")] == ["a/b.png", "c.png"]
    assert [len(page.regions) for page in parse_ocr(f"[None, {SAMPLES['easyocr paragraphs']}]")] == [0, 2]


@pytest.mark.parametrize("name", ["hocr", "alto"])
def test_markup_names_its_image(name):
    assert [page.image for page in parse_ocr(SAMPLES[name])] == ["scans/p 1.png"]


def test_alto_keeps_a_lines_hyphen_and_warns_of_another_unit(caplog):
    text = SAMPLES["alto"].replace('"&quot;hi"/>', '"hi"/><HYP CONTENT="¬"/>').replace(">pixel<", ">mm10<")
    assert parse_ocr(text)[0].regions[0].text == "He said, hi-" and "mm10" in caplog.text


@pytest.mark.parametrize("first", ["[1]", "{", "[", "1,2,3,4,5,6,7,8,x", "None"])
def test_any_text_may_start_the_line_format(first):
    assert parse_ocr(f"{first}\n{QUADS[0]}\nb\n{QUADS[1]}")[0].regions[0].text == first


def test_unwarped_polygons_are_warned_about(caplog):
    settings = {"model_settings": {"use_doc_unwarping": True}}
    parse_ocr(json.dumps({"rec_texts": [""], "rec_polys": QUADS[:1], "doc_preprocessor_res": settings}))
    assert "use_doc_unwarping" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear diary", "found text that starts 'Dear diary'"),
        ('{"name": "x"}', "found an object with the keys ['name']"),
        ("[1, 2]", "found [1, 2]"),
        (f"a\n{QUADS[0]}\nb\nc\n{QUADS[0]}", "line 4: expected the polygon of 'b'"),
        (f"a\n{QUADS[0]}\nb", "line 3: 'b' has no polygon"),
        (f'[[{QUADS[0]}, "a"], 5]', "record 2 is not a text with a polygon"),
        ('{"rec_texts": ["a", "b"], "rec_polys": []}', "do not pair up with 0 polygons"),
        ('[{"text": "a", "polygon": [[0, NaN], [1, 1]]}]', "a polygon must be"),
        (f"[({QUADS[0]}, str(1 / 0), 1)]", "line 1: this is not a plain value"),
        ("[array([[1, 2], ..., [3, 4]])]", "numpy left out part of an array"),
        (SAMPLES["icdar"] + "oops", "line 4: expected eight coordinates"),
        (SAMPLES["alto"][:-9], "not well-formed XML"),
        (SAMPLES["alto"].replace('HPOS="0"', ""), "needs numbers in HPOS"),
        ('<!DOCTYPE alto [<!ENTITY a "b">]><alto></alto>', "declares entities"),
        (SAMPLES["hocr"].partition("said")[0], "cut short within a line"),
        (SAMPLES["hocr"].replace("bbox 60", "box 60"), "expected a bbox"),
        (SAMPLES["mokuro"][:-9], "not valid JSON"),
    ],
)
def test_a_file_in_no_format_says_what_was_found(text, message):
    with pytest.raises(AntislopError, match=re.escape(message)):
        parse_ocr(text)


@pytest.mark.parametrize(
    "word",
    [
        '<span class="alternatives"><ins class="alt">cat</ins><del class="alt">cot</del></span>',
        "cat<span id='lstm_choices_1'><span id='choice_1'>c</span><span id='choice_2'>e</span></span>",
    ],
)
def test_hocr_gives_only_the_reading_that_was_chosen(word):
    words = f"<span class='ocrx_word'>{word}</span><span class='ocrx_word'>food</span>"
    (page,) = parse_ocr(f"<div class='ocr_page'><span class='ocr_line' title='bbox 0 0 9 9'>{words}</span></div>")
    assert [region.text for region in page.regions] == ["cat food"]


@pytest.mark.parametrize(
    "template",
    [
        "1\t1\t0\t0\t0\t0\t0\t0\t99\t99\t-1\t\n5\t1\t1\t1\t1\t1\t0\t0\t9\t9\t{percent}\teee",
        "<div class=ocr_page><span class=ocr_line title='bbox 0 0 9 9'>"
        "<span class=ocrx_word title='x_wconf {percent}'>eee</span></span></div>",
        "<alto><Page><TextLine HPOS='0' VPOS='0' WIDTH='9' HEIGHT='9'>"
        "<String CONTENT='eee' WC='0.{percent:02}'/></TextLine></Page></alto>",
    ],
    ids=["tsv", "hocr", "alto"],
)
def test_a_line_that_tesseract_read_in_the_artwork_is_reported_and_left_out(template, caplog):
    assert [region.text for region in parse_ocr(template.format(percent=60))[0].regions] == ["eee"]
    assert parse_ocr(template.format(percent=2))[0].regions == [] and "confidence of 2%" in caplog.text
