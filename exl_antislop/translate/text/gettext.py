"""gettext's .po and .pot files. Babel knows their escapes and plural rules; its writer would wrap every entry anew."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from babel import UnknownLocaleError
from babel.messages import plurals, pofile

from ...errors import InvalidFile, shown
from ..languages import Language
from ..segments import Origin
from ..status import Status
from .markup import GETTEXT, GETTEXT_PRINTF
from .texts import Contents, ReadOptions, Span, Text, line_numbers

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_PART = re.compile(
    rf"\s*+(?:(?P<comment>#.*)|(?P<keyword>msg(?:ctxt|id_plural|id|str(?:\[\d{{1,2}}\])?))"
    rf"\s*(?P<value>{_STRING}(?:\s*{_STRING})*+)|(?P<other>.+))"
)
_PRINTF_FLAG = re.compile(r"(?<![\w-])(?:c|python|php|perl|javascript|objc|ruby|lua|awk)-format\b")


class _Field(NamedTuple):
    value: str
    span: Span
    start: int  # of the space before its keyword


@dataclass
class _Message:
    flags: str = ""
    fields: dict[str, _Field] = field(default_factory=dict)

    def value(self, keyword: str) -> str:
        return self.fields[keyword].value if keyword in self.fields else ""

    @property
    def forms(self) -> list[_Field]:
        return [part for keyword, part in self.fields.items() if keyword.startswith("msgstr")]


def read_gettext(content: str, options: ReadOptions) -> Contents:
    """Entries that have a translation keep it. A template's header is filled in for the target language."""
    line_at = line_numbers(content)
    messages = list(_messages(content))
    texts: list[Text] = []
    fixes: list[tuple[Span, str]] = []
    plural_count = None
    for message in messages:
        if "msgid" not in message.fields or not message.forms:
            start = next(iter(message.fields.values())).span[0]
            raise InvalidFile(f"the entry on line {line_at(start)} needs a msgid and a msgstr")
        if message.value("msgid") or "msgctxt" in message.fields:
            texts += _texts(message, f"line {line_at(message.fields['msgid'].span[0])}", plural_count, fixes)
            continue
        header = message.forms[0]
        filled = _filled_header(header.value, options.target, any("msgid_plural" in other.fields for other in messages))
        if filled != header.value:
            fixes.append((header.span, _quoted(filled)[0]))
        if count := re.search(r"nplurals\s*=\s*([1-9])\b", filled):
            plural_count = int(count[1])
    return Contents(texts, fixes)


def _messages(content: str) -> Iterator[_Message]:
    message = _Message()
    for part in _PART.finditer(content.rstrip()):
        keyword = part["keyword"]
        if message.forms and not (keyword or "").startswith("msgstr"):
            yield message
            message = _Message()
        if part["other"] or keyword in message.fields:
            line = line_numbers(content)(part.end() - len(part[0].lstrip()))
            raise InvalidFile(f"line {line} is not part of a gettext entry: {shown(part[0].strip())}")
        if keyword:
            value = "".join(map(pofile.unescape, re.findall(_STRING, part["value"])))
            message.fields[keyword] = _Field(value, part.span("value"), part.start())
        elif part["comment"].startswith("#,"):
            message.flags += part["comment"]
        elif part["comment"].startswith("#~"):  # the flags above were an obsolete entry's
            message.flags = ""
    if message.fields:
        yield message


def _texts(message: _Message, place: str, plural_count: int | None, fixes: list[tuple[Span, str]]) -> Iterator[Text]:
    """A text for each plural form. An entry with no translation yet gets as many as the target language has."""
    forms = message.forms
    is_plural = "msgid_plural" in message.fields
    count = plural_count if is_plural and plural_count and not any(form.value for form in forms) else len(forms)
    fixes += [((form.start, form.span[1]), "") for form in forms[count:]]
    syntax = GETTEXT_PRINTF if _PRINTF_FLAG.search(message.flags) else GETTEXT
    end = forms[-1].span[1]
    for number in range(count):
        is_new = number >= len(forms)
        translation = "" if is_new else forms[number].value
        yield Text(
            message.value("msgid_plural" if is_plural and (number > 0 or count == 1) else "msgid"),
            Origin(place, syntax, place if is_plural else ""),
            [(end, end) if is_new else forms[number].span],
            partial(_new_form, number) if is_new else _quoted,
            translation=translation,
            placeholder="",
            key=f"{message.value('msgctxt')} {number}",
            starts_scene=number == 0,
            status=Status.OUTDATED if translation and "fuzzy" in message.flags else None,
            caution=Status.DOUBTFUL if count > 2 else None,  # the model is not told which number a form is for
        )


def _filled_header(header: str, target: Language, has_plurals: bool) -> str:
    locale = (target.code or "").replace("-", "_")
    header = re.sub(r"(?i)charset=(?!utf-8)[\w-]+", "charset=UTF-8", header)
    header = re.sub(r"(?m)^Language: *$", f"Language: {locale}", header) if locale else header
    if has_plurals and not re.search(r"nplurals\s*=\s*\d", header):
        try:
            rule = plurals.get_plural(locale).plural_forms
        except (UnknownLocaleError, ValueError, TypeError):
            raise InvalidFile(f"the plural forms of {target.name} are not known; give them in its header") from None
        header = re.sub(r"(?m)^Plural-Forms:.*\n?", "", header).rstrip("\n") + f"\nPlural-Forms: {rule}\n"
    return header


def _quoted(text: str) -> list[str]:
    lines = re.findall(r".*\n|.+", text)
    return ["\n".join(map(pofile.escape, ["", *lines] if len(lines) != 1 else lines))]


def _new_form(number: int, text: str) -> list[str]:
    return [f"\nmsgstr[{number}] {_quoted(text)[0]}"]
