"""The page's box of bans. It is a list file, in which a line may also be `/a regex/flags` or `phrase = weight`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from exl_antislop import load_regex_list, load_slop_list
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.files import NamedBytes, starts_like_json, to_json, without_code_fence
from exl_antislop.generation.request.settings import parse_settings

from .messages import for_the_page

_REGEX = re.compile(r"/(?P<source>[^/*].*)/(?P<flags>[A-Za-z]*)")  # // and /* start comments
_INLINE_FLAGS = re.compile(r"\(\?(?P<flags>[imsa]+)\)(?P<source>.+)")
_ALWAYS_ON = re.compile("[gu]")  # JavaScript's flags for every match, and for Unicode
_LOOKS_LIKE_A_REGEX = re.compile(r"^/[^/*]|\\[bdswBDSW]|\.[*+]|\(\?")
_EQUALS_A_WEIGHT = re.compile(r"(?<=\S) ?= ?(?=\d*[.,]?\d+%?$)")
_PLAIN_PHRASE = re.compile(r"[^\W\d_]+([ '’-][^\W\d_]+)*")


@dataclass
class BanBox:
    """The box's text, and what it bans."""

    text: str
    phrases: dict[str, float] = field(default_factory=dict)
    regexes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def with_more(self, phrases: Mapping[str, float], regexes: Iterable[str] = ()) -> "BanBox":
        """The box with a line for each ban that it lacks."""
        text = self.text.rstrip()
        if starts_like_json(text) or without_code_fence(text) != text:  # no line can follow those
            text = "\n".join([*_phrase_lines(self.phrases), *map(_regex_line, self.regexes)])
        stricter = {phrase: weight for phrase, weight in phrases.items() if weight < self.phrases.get(phrase, 2)}
        added = [*_phrase_lines(stricter), *(_regex_line(regex) for regex in regexes if regex not in self.regexes)]
        return read_box("\n".join([text, *added]).lstrip("\n"))

    def with_file(self, file: NamedBytes, of_regexes: bool) -> "BanBox":
        """The box with the bans of a file that `--slop` reads, or else `--regex-file`."""
        with for_the_page() as warnings:
            phrases = {} if of_regexes else load_slop_list(file)
            regexes = load_regex_list(file) if of_regexes else []
        # To a list file `moonlit = 0.5` is a phrase, and to the box that it may have been saved from it is a weight.
        weighted = [phrase for phrase, weight in phrases.items() if not weight and _EQUALS_A_WEIGHT.search(phrase)]
        phrases = {phrase: weight for phrase, weight in phrases.items() if phrase not in weighted}
        box = self.with_more(phrases | read_box("\n".join(weighted)).phrases, regexes)
        box.warnings += warnings
        return box


def read_box(text: str) -> BanBox:
    """What a text bans. Each line keeps its number, for messages."""
    box = BanBox(text)
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if regex := _REGEX.fullmatch(line.strip()):
            box.regexes.append(_checked_regex(number, regex["source"], _ALWAYS_ON.sub("", regex["flags"])))
            lines.append("")
        else:
            lines.append(_EQUALS_A_WEIGHT.sub("\t", line.rstrip()))
    if any(lines):
        with for_the_page() as box.warnings:
            box.phrases = dict(load_slop_list(NamedBytes("The list", "\n".join(lines).encode(errors="replace"))))
    quoted = {line.strip() for line in lines if line.lstrip().startswith('"')}
    if suspects := [one for one in box.phrases if _LOOKS_LIKE_A_REGEX.search(one) and to_json(one) not in quoted]:
        box.warnings.append(f"These are read as plain phrases, since a regex is written /…/: {shown(suspects)}")
    return box


def _phrase_lines(phrases: Mapping[str, float]) -> list[str]:
    """A line for each phrase, which a list file reads back as it was."""
    lines = []
    for phrase, weight in phrases.items():
        cell = phrase if _PLAIN_PHRASE.fullmatch(phrase) else to_json(phrase)
        lines.append(f"{cell} = {weight:.12f}".rstrip("0").rstrip(".") if weight else cell)
    return lines


def _checked_regex(number: int, source: str, flags: str) -> str:
    try:
        parse_settings({"prompt": "", "regex_bans": [source], "regex_flags": flags})
    except InvalidRequest as error:
        raise InvalidRequest(f"The list: line {number}: {error}") from None
    return f"(?{flags}){source}" if flags else source


def _regex_line(regex: str) -> str:
    source, flags = regex.replace("\n", r"\n"), ""
    if inline := _INLINE_FLAGS.fullmatch(source):
        source, flags = inline["source"], inline["flags"]
    return f"/\\{source}/{flags}" if source.startswith("/") else f"/{source}/{flags}"
