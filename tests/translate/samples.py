"""Small files of each text format, as their programs write them, and a model that needs no engine."""

import json

from exl_antislop.translate import Translation

VTT = """WEBVTT
Language: ja

STYLE
::cue { color: red }

NOTE 犬だ

intro
00:01.000 --> 00:02.000 align:start
<v 凛>猫だ</v>

00:00:03.000 --> 00:00:04.000
犬だ
"""
ASS = r"""[Script Info]
[Events]
Format: Layer, Start, End, Style, Text
Dialogue: 0,0:00:01.00,0:00:02.00,Sign,{\bord4}猫だ
Dialogue: 1,0:00:01.00,0:00:02.00,Sign,{\blur1}猫だ
Dialogue: 2,0:00:02.00,0:00:03.00,Sign,{\pos(1,2)}猫だ
Dialogue: 0,0:00:05.00,0:00:06.00,JP,犬だ
Dialogue: 0,0:00:05.00,0:00:06.00,CN,这是狗
Dialogue: 0,0:00:07.00,0:00:08.00,JP,鳥だ\N{\fs9}Already English
"""
RENPY = r"""# TODO: Translation updated at 2024-01-01 "10:00"

# game/script.rpy:3
translate english start_0123abcd:

    # voice "a.ogg"
    # e happy "猫だ{w}" with dissolve
    voice "a.ogg"
    e happy "猫だ{w}" with dissolve

# game/script.rpy:4
translate english start_1123abcd:

    # "凛" "犬だ" (what_color="#fff")
    "凛" "" (what_color="#fff")

translate english start_2123abcd:

    # "鳥だ"
    "My own bird"

translate english python:
    gui.text_font = "猫だ.ttf"

translate english strings:

    # game/screens.rpy:9
    old "魚だ{#menu}"
    new ""
"""
PO = r"""# A title.
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.c:1
msgctxt "pet"
msgid ""
"猫"
"だ\n"
msgstr ""

msgid "鳥だ"
msgstr "My own bird"

#, c-format
msgid "%d匹の犬"
msgid_plural "%d匹の犬たち"
msgstr[0] ""
msgstr[1] ""

#~ msgid "魚だ"
#~ msgstr ""
"""


def _commands(*commands):
    return [{"code": code, "indent": 0, "parameters": parameters} for code, *parameters in commands]


_EVENT = _commands(
    (101, "Actor1", 0, 0, 2, "凛"),
    (401, "長い"),
    (401, "話だ"),
    (102, ["猫だ", "犬だ"], 1),
    (402, 0, "猫だ"),
    (108, "猫だ"),
    (356, "Plugin 猫だ"),
    (111, 4, 1, 1, "凛"),
    (0,),
)
MAP = json.dumps(
    {
        "displayName": "",
        "tilesetId": 1,
        "note": "猫だ",
        "data": [0, 1],
        "events": [None, {"id": 1, "name": "猫だ", "pages": [{"list": _EVENT}]}],
    },
    ensure_ascii=False,
    separators=(",", ":"),
)
SKILLS = '[\nnull,\n{"id":1,"iconIndex":7,"mpCost":0,"name":"猫だ",'
SKILLS += '"message1":"は%1を唱えた！","message2":"","note":"猫だ"}\n]'
SYSTEM = '{"gameTitle":"猫だ","switches":["","猫だ"],"terms":{"commands":["犬だ",null],"messages":{"a":"%1の%2"}}}'
TEXT_FILES = {
    "a.vtt": VTT,
    "a.ass": ASS,
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\n猫だ\n\n2\n00:00:03,000 --> 00:00:04,000\n犬だ\n",
    "a.rpy": RENPY,
    "a.po": PO,
    "Map001.json": MAP,
    "Skills.json": SKILLS,
    "System.json": SYSTEM,
    "script.json": "[{name: '凛', /* a girl */ message: '猫だ'}]",
}


class Table:
    """A model that answers from a mapping or a function, and keeps what it was `asked`."""

    def __init__(self, answer):
        self.answer = answer if callable(answer) else answer.__getitem__
        self.asked = []

    def translate(self, regions, source_language, target_language, keep, **options):
        for region, kept in zip(regions, keep, strict=True):
            if kept is None:
                self.asked.append(region.text)
            yield Translation(region.polygon, region.text, self.answer(region.text) if kept is None else kept, "ok")
