from exl_antislop.ocr.blocks import group_into_blocks, join_text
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
