"""Whether the numbers that a source writes in digits are in its translation, in any spelling."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from ..languages import Language
from ..text.markup import MARKER
from .measures import comparable

_HAN_DIGITS = {letter: value for digits in ("〇一二三四五六七八九", "零壹两") for value, letter in enumerate(digits)}
_HAN_DIGITS["兩"] = 2
_UNITS = {"十": 10, "百": 100, "千": 1000, "십": 10, "백": 100, "천": 1000}
_MYRIADS = {"万": 10**4, "萬": 10**4, "億": 10**8, "亿": 10**8, "만": 10**4, "억": 10**8}
_DIGITS = r"\d{1,3}(?:[ ,.'’]\d{3}(?!\d)){1,6}|\d{1,18}(?:[.,]\d{1,9})?"
_EASTERN = "".join([*_HAN_DIGITS, *_UNITS, *_MYRIADS])
_NUMBER = regex.compile(rf"(?:{_DIGITS}|[{_EASTERN}]){{1,20}}")
_PART = regex.compile(rf"{_DIGITS}|.")
_SCALE_WORD = regex.compile(r"(?i) ?(k\b|m\b|thousand|mill?i[oó]n|milh|billion|milliard|mio\b|mil\b|тыс|млн|миллион)")
_SMALL = 12  # up to here a number may become a month, "a dozen", "both" or "twice"


def has_lost_a_number(line: str, answer: str, target: Language) -> bool:
    """A small number may be put into other words, but not turned into another one."""
    line, answer = (unicodedata.normalize("NFKC", MARKER.sub(" ", text)) for text in (line, answer))
    if not any(map(str.isdecimal, line)):
        return False
    given = list(_numbers(line))
    written = list(_numbers(answer))
    in_answer = {value for _, values in written for value in values}
    in_line = {value for _, values in given for value in values}
    has_another = any(text[0].isdecimal() and in_line.isdisjoint(values) for text, values in written)
    for text, values in given:
        if not text[0].isdecimal() or not in_answer.isdisjoint(values):
            continue
        spellings = {spelling for value in values for spelling in _spellings(value, target)}
        if any(spelling in _without_ands(answer) for spelling in spellings):
            continue
        if has_another or (spellings and min(values) > _SMALL and not _is_a_time(text, line)):
            return True
    return False


def _numbers(text: str) -> Iterator[tuple[str, set[Decimal]]]:
    """Each number, with all that it may mean: 1.500 is a decimal in one country, and 15:00 is three o'clock."""
    for found in _NUMBER.finditer(text):
        parts = _PART.findall(found[0])
        values = {_value(parts, is_grouped) for is_grouped in (True, False)}
        if word := _SCALE_WORD.match(text, found.end()):
            values |= {value * _scale(word[1].lower()) for value in values}
        if _is_a_time(found[0], text):
            values |= {value - 12 for value in values if 12 < value <= 24}
        yield found[0], values


def _value(parts: list[str], is_grouped: bool) -> Decimal:
    """3万5千 is 35,000."""
    total = section = number = Decimal(0)
    for part in parts:
        if part in _MYRIADS:
            total, section, number = total + (section + number or 1) * _MYRIADS[part], Decimal(0), Decimal(0)
        elif part in _UNITS:
            section, number = section + (number or 1) * _UNITS[part], Decimal(0)
        elif part in _HAN_DIGITS:
            number = 10 * number + _HAN_DIGITS[part]
        else:
            groups = regex.split(r"\D", part)
            has_groups = len(groups) > 2 or (len(groups[-1]) == 3 and is_grouped)
            number = Decimal(("" if has_groups else ".").join(groups))
    return total + section + number


def _scale(word: str) -> int:
    if word in ("billion", "milliard"):
        return 10**9
    return 10**3 if word in ("k", "thousand", "mil", "тыс") else 10**6


def _is_a_time(number: str, text: str) -> bool:
    """ "Half past three" has neither the 15 nor the 30."""
    return (
        regex.search(
            rf"(?<!\d){regex.escape(number)} ?(?:[時时点시:分]|h\b|h\d|Uhr)|\d[:h]{regex.escape(number)}", text
        )
        is not None
    )


def _spellings(value: Decimal, target: Language) -> set[str]:
    """Its words in each form that the CLDR knows. There are none in a language that it lacks."""
    speller = _speller(target.primary)
    spellings = set()
    for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL, FormatPurpose.YEAR) if speller else ():
        assert speller
        with suppress(RbnfError, ValueError, ArithmeticError, RecursionError):
            for words in speller.format_number(
                int(value) if value == int(value) else value, purpose
            ).text_by_ruleset.values():
                spellings |= {_without_ands(words), _without_ands(words.removeprefix("one "))}
    return spellings - {""}


def _without_ands(text: str) -> str:
    """English may say "a hundred and five"."""
    return comparable(text.replace(" and ", " "))


@cache
def _speller(code: str) -> RbnfEngine | None:
    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None
