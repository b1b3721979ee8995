"""Each protocol's names: how its request is read, and how its answer and its errors are written."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from exl_antislop.errors import InvalidRequest, shown

Fields = Mapping[str, object]

_HTML_BLOCK = re.compile(
    r"(<(?:script|style|pre|code)\b.*?(?:</(?:script|style|pre|code)>|\Z)"
    r"|</?(?:p|div|h\d|li|[uod]l|d[td]|t[rdh]|table|title|blockquote|section|button|option|label)\b[^<>]*>)",
    re.IGNORECASE | re.DOTALL,
)


class Body(NamedTuple):
    """A response's content."""

    content: str
    content_type: str = "application/json"


class Answer(NamedTuple):
    """A translation for each text. `confidence` is from 0 to 1, if the source language was detected."""

    texts: Sequence[str]
    source_code: str
    confidence: float | None


class Order(NamedTuple):
    """What a request asks for. A language of None is the server's, and a source of `auto` is to be detected."""

    texts: Sequence[str]
    source: str | None
    target: str | None
    write: Callable[[Answer], Body]


class Protocol(NamedTuple):
    """`read` gives a body at once for a request that needs no model. `write_error` takes a status and a message."""

    name: str
    read: Callable[[Fields], Order | Body]
    write_error: Callable[[int, str], Body]


def as_json(value: object) -> Body:
    """Unescaped, since some clients cut the string out of the reply without parsing it."""
    return Body(json.dumps(value, ensure_ascii=False), "application/json; charset=utf-8")


def texts_in(fields: Fields, name: str) -> list[str]:
    """A field that holds one text, or a list of them."""
    value = fields.get(name)
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidRequest(f"{name} must be a string or a list of strings, got {shown(value)}")
    return list(map(str, texts))


def _text_in(fields: Fields, name: str, default: str | None = None) -> str:
    value = fields.get(name)
    if default is not None and value in (None, ""):
        return default
    if not isinstance(value, str):
        raise InvalidRequest(f"{name} must be a string, got {shown(value)}")
    return value


def _shaped_like(given: object, values: Sequence[object]) -> object:
    return list(values) if isinstance(given, list) else values[0]


def _read_sugoi(fields: Fields) -> Order | Body:
    message = fields.get("message")
    if message == "check if server is ready":
        return as_json(True)
    if message == "close server":  # a client sends it on leaving, and others may be using the server
        return as_json(None)
    if message not in ("translate sentences", "translate batch"):
        raise InvalidRequest(f'message must be "translate sentences" or "translate batch", got {shown(message)}')
    name = "batch" if "batch" in fields and message == "translate batch" else "content"
    return Order(texts_in(fields, name), None, None, lambda answer: as_json(_shaped_like(fields[name], answer.texts)))


def _as_plain_text(text: str) -> Body:
    return Body(text, "text/plain; charset=utf-8")


def _read_xunity(fields: Fields) -> Order:
    source, target = (_text_in(fields, name, "") or None for name in ("from", "to"))
    return Order([_text_in(fields, "text")], source, target, lambda answer: _as_plain_text(answer.texts[0]))


def _read_libretranslate(fields: Fields) -> Order:
    form = _text_in(fields, "format", "text")
    if form not in ("text", "html"):
        raise InvalidRequest(f'format must be "text" or "html", got {shown(form)}')
    # A document's even parts are words, and its odd parts the block tags between them.
    documents = [_HTML_BLOCK.split(text) if form == "html" else [text] for text in texts_in(fields, "q")]

    def write(answer: Answer) -> Body:
        remaining = iter(answer.texts)
        for parts in documents:
            parts[::2] = [next(remaining) for _ in parts[::2]]
        columns: dict[str, Sequence[object]] = {"translatedText": ["".join(parts) for parts in documents]}
        if answer.confidence is not None:
            columns["detectedLanguage"] = [detected(answer.source_code, answer.confidence)] * len(documents)
        if fields.get("alternatives") not in (None, 0, "0", ""):  # it is an upper bound
            columns["alternatives"] = [[]] * len(documents)
        return as_json({name: _shaped_like(fields["q"], values) for name, values in columns.items()})

    texts = [text for parts in documents for text in parts[::2]]
    source, target = (_standard_code(_text_in(fields, name)) for name in ("source", "target"))
    return Order(texts, source, target, write)


def _standard_code(code: str) -> str:
    """LibreTranslate's own codes."""
    return {"zt": "zh-Hant", "pb": "pt-BR"}.get(code, code)


def libretranslate_code(code: str) -> str:
    """It names the script of either Chinese."""
    return "zh-Hans" if code == "zh" else code


def detected(code: str, confidence: float) -> dict[str, object]:
    """A detected language, as LibreTranslate reports one."""
    return {"confidence": round(100 * confidence, 1), "language": libretranslate_code(code)}


def _read_deeplx(fields: Fields) -> Order:
    target = _text_in(fields, "target_lang")

    def write(answer: Answer) -> Body:
        languages = {"source_lang": answer.source_code.upper(), "target_lang": target}
        return as_json(
            {"code": 200, "id": 0, "data": answer.texts[0], "alternatives": [], **languages, "method": "Free"}
        )

    return Order([_text_in(fields, "text")], _text_in(fields, "source_lang", "auto"), target, write)


def _error_field(status: int, message: str) -> Body:
    return as_json({"error": message})


SUGOI = Protocol("sugoi", _read_sugoi, _error_field)
XUNITY = Protocol("xunity", _read_xunity, lambda status, message: _as_plain_text(message))
LIBRETRANSLATE = Protocol("libretranslate", _read_libretranslate, _error_field)
DEEPLX = Protocol("deeplx", _read_deeplx, lambda status, message: as_json({"code": status, "message": message}))
