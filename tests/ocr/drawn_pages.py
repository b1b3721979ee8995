"""Draws comic pages whose text, bubbles and reading order are known. The lines are model-written."""

import itertools
import math
import random
import re
from functools import cache
from typing import NamedTuple

import noto_cjk_sans_jp_regular
from PIL import Image, ImageDraw, ImageFont

from exl_antislop.ocr.pages import Box, Polygon, rectangle

SIZE = (840, 1188)

# A slash ends a column, and brackets hold the furigana of the kanji before them.
LINES = {
    "おはよう！": "Good morning!",
    "今日[きょう]は/いい天気[てんき]だね": "Nice weather today, isn't it?",
    "猫[ねこ]はどこに/いるの？": "Where is the cat?",
    "お腹[なか]が/すいた": "I'm hungry.",
    "一緒[いっしょ]に海[うみ]へ/行[い]こう！": "Let's go to the sea together!",
    "ありがとう": "Thank you.",
    "雨[あめ]が降[ふ]って/きたよ": "It has started to rain.",
    "傘[かさ]を忘[わす]れた": "I forgot my umbrella.",
    "静[しず]かな夜[よる]/だった": "It was a quiet night.",
    "あれは何[なん]/ですか？": "What is that?",
    "ちょっと/待[ま]って！": "Wait a moment!",
    "私[わたし]の名前[なまえ]は/ミケです": "My name is Mike.",
    "駅[えき]までは/歩[ある]いて十分[じゅっぷん]/かかります": "It takes ten minutes to walk to the station.",
    "信[しん]じられない！": "Unbelievable!",
    "また明日[あした]/会[あ]おうね": "See you again tomorrow.",
    "この魚[さかな]は/とても/おいしい": "This fish is absolutely delicious.",
    "誰[だれ]かいるの？": "Is somebody there?",
    "星[ほし]がきれいだ": "The stars are beautiful.",
    "もう家[いえ]に/帰[かえ]りたい": "I want to go home now.",
    "コーヒーを/ください": "Coffee, please.",
}
_RUBY = re.compile(r"([一-龯]+)\[(.+?)\]")
_MARGIN, _GUTTER = 36, 14


class Speech(NamedTuple):
    """A bubble's text, the outlines of its columns, and the box around the bubble."""

    text: str
    english: str
    columns: list[Polygon]
    box: Box


class DrawnPage(NamedTuple):
    """`speeches` are in reading order. `blank` is the same page with no text, and `inside` a mask of its bubbles."""

    image: Image.Image
    speeches: list[Speech]
    blank: Image.Image
    inside: Image.Image


class _Placed(NamedTuple):
    line: str
    centre: tuple[float, float]
    size: int
    shape: str  # "oval", "box", or "none" for text on the artwork
    is_dark: bool = False

    @property
    def columns(self) -> list[str]:
        return self.line.split("/")

    @property
    def text_size(self) -> tuple[float, float]:
        return self.size * (1.6 * len(self.columns) - 0.6), self.size * max(len(_plain(part)) for part in self.columns)

    @property
    def box(self) -> Box:
        width, height = self.text_size
        growth = 1.28 if self.shape == "oval" else 1
        half_x, half_y = growth * width / 2 + 0.95 * self.size, growth * height / 2 + 0.6 * self.size
        x, y = self.centre
        return Box(x - half_x, y - half_y, x + half_x, y + half_y)


def draw_page(seed: int) -> DrawnPage:
    """Three tiers of panels, one of them dark, with vertical Japanese, furigana, and tall and touching bubbles."""
    rng = random.Random(seed)
    panels = _panels(rng)
    dark = rng.randrange(len(panels))
    lines = iter(rng.sample(list(LINES), len(LINES)))
    blank = Image.new("L", SIZE, 255)
    placed = []
    for number, panel in enumerate(panels):
        _draw_panel(blank, panel, rng, is_dark=number == dark)
        placed += _place([next(lines), next(lines)], panel, rng, is_dark=number == dark)
    inside = Image.new("1", SIZE)
    for speech in placed:
        _draw_bubble(blank, inside, speech)
    image = blank.copy()
    return DrawnPage(image, [_draw_text(image, speech) for speech in placed], blank, inside)


def _plain(text: str) -> str:
    return _RUBY.sub(r"\1", text)


def _panels(rng: random.Random) -> list[Box]:
    """In reading order. Half the pages have a panel two tiers tall."""
    left, right = _MARGIN, SIZE[0] - _MARGIN
    tiers = [_MARGIN, rng.randint(385, 425), rng.randint(765, 805), SIZE[1] - _MARGIN + _GUTTER]
    panels = []
    tall = rng.choice(["left", "right", None, None])
    if tall:
        cut = rng.randint(290, 340) if tall == "left" else rng.randint(500, 550)
        narrow, wide = (left, cut), (cut + _GUTTER, right)
        if tall == "right":
            narrow, wide = wide, narrow
        panels = [Box(wide[0], top, wide[1], bottom - _GUTTER) for top, bottom in itertools.pairwise(tiers[:3])]
        panels.insert(0 if tall == "right" else 2, Box(narrow[0], tiers[0], narrow[1], tiers[2] - _GUTTER))
        tiers = tiers[2:]
    for top, bottom in itertools.pairwise(tiers):
        cut = rng.randint(340, 500)
        panels += [Box(cut + _GUTTER, top, right, bottom - _GUTTER), Box(left, top, cut, bottom - _GUTTER)]
    return panels


def _place(lines: list[str], panel: Box, rng: random.Random, is_dark: bool) -> list[_Placed]:
    """One speech at the right, and a second if it fits: touching the first, or at the left."""
    size = rng.randint(20, 25)
    placed: list[_Placed] = []
    right = panel.right - 8
    top = panel.top + 8
    for line in lines:
        shape = rng.choice(["none", "box", "oval"] if is_dark else ["oval", "oval", "oval", "box"])
        speech = _Placed(line, (0, 0), size, shape, is_dark and shape != "oval")
        width, height = speech.box.width, speech.box.height
        if right - width < panel.left + 8 or top + height > panel.bottom - 8:
            break
        if placed and rng.random() < 0.5:
            right = panel.left + 8 + width
        top += rng.uniform(0, min(panel.bottom - 8 - top - height, 40 if placed else 110))
        placed.append(speech._replace(centre=(right - width / 2, top + height / 2)))
        right -= width - 5
    return placed


def _draw_panel(page: Image.Image, panel: Box, rng: random.Random, is_dark: bool) -> None:
    width, height = round(panel.width), round(panel.height)
    art = Image.new("L", (2 * width, 2 * height), 25 if is_dark else 255)  # at twice the size, for smooth lines
    draw = ImageDraw.Draw(art)
    x, y = rng.uniform(0.5, 0.9) * width, 2 * height - 130
    scene = "stars" if is_dark else rng.choice(["rays", "tone", "hills"])
    if scene == "stars":
        for _ in range(45):
            draw.circle((rng.uniform(0, 2 * width), rng.uniform(0, 2 * height)), rng.uniform(1, 3.5), fill=235)
    elif scene == "rays":
        for _ in range(130):
            angle, start = rng.uniform(0, math.tau), rng.uniform(210, 330)
            ends = [(x + reach * math.cos(angle), y + reach * math.sin(angle)) for reach in (start, 2000)]
            draw.line(ends, fill=60, width=rng.randint(1, 3))
    elif scene == "tone":
        for row, column in itertools.product(range(0, 2 * height, 12), range(0, 2 * width, 12)):
            draw.circle((column + row % 24 / 2, row), 3.4 - 2.6 * row / (2 * height), fill=70)
    else:
        for shade, rise in ((225, 400), (190, 250)):
            centre = rng.uniform(0, 2 * width)
            draw.ellipse((centre - 600, 2 * height - rise, centre + 600, 2 * height + 500), shade, outline=0, width=3)
    _draw_cat(draw, x, y, fur=rng.choice([255, 205, 160]), is_asleep=rng.random() < 0.3)
    page.paste(art.reduce(2), (round(panel.left), round(panel.top)))
    ImageDraw.Draw(page).rectangle(panel, outline=0, width=3)


def _draw_cat(draw: ImageDraw.ImageDraw, x: float, y: float, fur: int, is_asleep: bool) -> None:
    draw.ellipse((x - 105, y + 30, x + 105, y + 330), fur, outline=0, width=5)
    for side in (-1, 1):
        draw.polygon([(x + side * 98, y - 20), (x + side * 92, y - 135), (x + side * 15, y - 70)], fur, 0, width=5)
    draw.ellipse((x - 112, y - 88, x + 112, y + 82), fur, outline=0, width=5)
    for side in (-1, 1):
        eye = x + side * 45
        if is_asleep:
            draw.arc((eye - 20, y - 28, eye + 20, y + 4), 10, 170, fill=0, width=5)
        else:
            draw.ellipse((eye - 14, y - 32, eye + 14, y + 8), 0)
            draw.circle((eye + 4, y - 21), 5, fill=255)
        draw.arc((x + side * 15 - 15, y + 18, x + side * 15 + 15, y + 46), 0, 180, fill=0, width=4)
        for tilt in (-16, 6, 28):
            draw.line((x + side * 72, y + 24 + tilt / 3, x + side * 150, y + 20 + tilt), fill=0, width=3)
    draw.polygon([(x - 10, y + 14), (x + 10, y + 14), (x, y + 28)], 0)


def _draw_bubble(page: Image.Image, inside: Image.Image, speech: _Placed) -> None:
    paper, ink = (0, 255) if speech.is_dark else (255, 0)
    if speech.shape == "oval":
        ImageDraw.Draw(page).ellipse(speech.box, paper, outline=ink, width=2)
        ImageDraw.Draw(inside).ellipse(speech.box, 1, outline=0, width=2)
    elif speech.shape == "box":
        ImageDraw.Draw(page).rectangle(speech.box, paper, outline=ink, width=2)
        ImageDraw.Draw(inside).rectangle(speech.box, 1, outline=0, width=2)
    else:  # text on artwork has no edge to stay within, so only its neighbourhood is marked
        left, top, right, bottom = speech.box
        ImageDraw.Draw(inside).rectangle((left - 2 * speech.size, top - 9, right + 2 * speech.size, bottom + 9), 1)


def _draw_text(page: Image.Image, speech: _Placed) -> Speech:
    size, ink = speech.size, 255 if speech.is_dark else 0
    width, height = speech.text_size
    top = speech.centre[1] - height / 2
    outlines = []
    for number, column in enumerate(speech.columns):
        x = speech.centre[0] + width / 2 - size * (0.5 + 1.6 * number)
        _draw_column(page, _plain(column), x, top, size, ink)
        for ruby in _RUBY.finditer(column):
            middle = top + size * (len(_plain(column[: ruby.start()])) + len(ruby[1]) / 2)
            _draw_column(page, ruby[2], x + 0.75 * size, middle - len(ruby[2]) * size / 4, size // 2, ink)
        outlines.append(rectangle(x - 0.65 * size, top - 4, x + 0.65 * size, top + size * len(_plain(column)) + 4))
    return Speech(_plain(speech.line).replace("/", ""), LINES[speech.line], outlines, speech.box)


def _draw_column(page: Image.Image, text: str, x: float, top: float, size: int, ink: int) -> None:
    for number, letter in enumerate(text.replace("ー", "丨")):  # the long vowel mark turns with the column
        ImageDraw.Draw(page).text((x, top + size * (number + 0.45)), letter, ink, _font(size), anchor="mm")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(noto_cjk_sans_jp_regular.FONT_PATH), size)
