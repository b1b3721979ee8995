import itertools

import pytest

from exl_antislop.ocr.blocks import group_into_blocks, join_lines, join_text
from exl_antislop.ocr.pages import Region, rectangle


def blocks_of(*lines):
    regions = [Region(text, rectangle(*box), *block) for text, box, *block in lines]
    return [join_text(region.text for region in block) for block in group_into_blocks(regions)]


def test_vertical_columns_and_their_bubbles_read_from_right_to_left():
    left = [
        ("行きましょう", (80, 62, 117, 300)),
        ("良いので山へ", (139, 60, 176, 294)),
        ("今日は天気が", (200, 60, 238, 296)),
    ]
    others = [("下です", (500, 500, 530, 600)), ("ね", (465, 70, 495, 100)), ("そうだ", (500, 70, 530, 170))]
    assert blocks_of(*left, *others) == ["そうだね", "今日は天気が良いので山へ行きましょう", "下です"]


def test_horizontal_lines_read_from_top_to_bottom():
    lines = [
        ("world", (0, 24, 90, 44)),
        ("Far away", (400, 0, 500, 20)),
        ("there", (70, 1, 120, 21)),
        ("Hello", (0, 0, 60, 20)),
    ]
    assert blocks_of(*lines, ("TITLE", (0, 50, 300, 130))) == ["Hello there world", "Far away", "TITLE"]


def test_blocks_that_the_ocr_tool_gave_are_kept():
    assert blocks_of(("a", (0, 0, 90, 20), 0), ("b", (0, 21, 90, 41), 1), ("c", (0, 300, 90, 320), 1)) == ["a", "b c"]


GRID = [
    ("一", (500, 0, 530, 150)),
    ("二", (300, 10, 330, 160)),
    ("三", (510, 400, 540, 550)),
    ("四", (290, 390, 320, 540)),
]


def test_blocks_that_the_ocr_tool_gave_keep_its_order():
    lines = [(text, box, number) for number, (text, box) in enumerate(reversed(GRID))]
    assert blocks_of(*lines) == ["四", "三", "二", "一"]


@pytest.mark.parametrize(("left", "expected"), [(20, "一二三四長い説明"), (700, "長い説明一二三四")])
def test_a_tall_caption_does_not_turn_the_rows_beside_it_into_columns(left, expected):
    for lines in itertools.permutations([*GRID, ("長い説明", (left, 0, left + 30, 600))]):
        assert "".join(blocks_of(*lines)) == expected


@pytest.mark.parametrize(
    "lines",
    [
        [("今日は天気が", (100, 0, 130, 180)), ("きょう", (131, 5, 146, 55)), ("いいね", (50, 0, 80, 90))],
        [("今日は天気が", (0, 20, 180, 50)), ("てんき", (90, 4, 150, 19)), ("いいね", (0, 70, 90, 100))],
    ],
)
def test_furigana_belongs_to_its_bubble_but_not_to_its_text(lines):
    (block,) = group_into_blocks([Region(text, rectangle(*box)) for text, box in lines])
    assert [region.text for region in block] == ["今日は天気が", "いいね", ""]
    assert block[-1].polygon == rectangle(*lines[1][1])


def test_small_kana_that_annotates_no_kanji_is_text():
    assert blocks_of(("そうだね", (100, 0, 130, 120)), ("うん", (131, 0, 150, 40))) == ["うんそうだね"]


def test_a_thousand_bubbles_across_a_row_are_all_grouped():
    lines = [
        (f"{word}{n}", (200 * n, y, 200 * n + 90, y + 20)) for word, y in (("a", 0), ("b", 24)) for n in range(1000)
    ]
    assert blocks_of(*lines) == [f"a{n} b{n}" for n in range(1000)]


@pytest.mark.parametrize(
    ("lines", "code", "joined"),
    [
        (["C'EST EXTRA-", "ORDINAIRE !"], "fr", "C'EST EXTRAORDINAIRE !"),
        (["incom\u00ad", "prehen-", "sible"], None, "incomprehensible"),
        (["Jean-", "Paul"], None, "Jean-Paul"),
        (["a well-", "known man"], "en", "a well-known man"),
        (["Wait -", "no"], "en", "Wait - no"),
        (["pages 3-", "4"], "en", "pages 3- 4"),
    ],
)
def test_a_word_hyphenated_over_two_lines_is_joined(lines, code, joined):
    assert join_lines(lines, code) == joined
