"""The scripts' `per_polygon_translate`, over any function that completes a prompt."""

import warnings
from collections.abc import Callable, Iterable

from ..ocr.formats.polygon_lines import polygon_on, text_and_polygon_lines
from ..text.stops import StopBuffer
from ..translate.model_profile import ModelProfile
from ..translate.task import parse_task
from ..translate.translator import Attempt, Translator


def _estimate_tokens(text: str) -> int:
    """The caller's function hides its tokenizer. None needs more than a token a byte, and ASCII needs far fewer."""
    ascii_bytes = len(text.encode("ascii", "ignore"))
    return len(text.encode()) - ascii_bytes * 3 // 5


_MODEL = ModelProfile(2048, _estimate_tokens)


def per_polygon_translate(
    generate_fn: Callable[..., str | Iterable[str]],
    input: str,
    *,
    source_language: str = "ja",
    target_language: str = "en",
) -> str:
    """Translate alternating lines of text and polygon. The polygon lines come back exactly as they were.

    `generate_fn(prompt=, stop_sequences=)` is called for each text. A text that it fails to
    translate stays as it is, with a warning.
    """
    pairs = text_and_polygon_lines(input.lstrip("\ufeff").replace("\r\n", "\n"))
    regions = [{"text": text, "polygon": polygon_on(line)} for text, line in pairs]
    task, _ = parse_task({"regions": regions, "source_language": source_language, "target_language": target_language})
    lines: list[str] = []
    for step in Translator(task, {}, _MODEL).steps():
        if isinstance(step, Attempt):
            _answer(step, generate_fn)
            continue
        if step.flagged:
            warnings.warn(f"the translation of {step.source!r} is flagged: {step.status}", stacklevel=2)
        lines += [step.translation, pairs[len(lines) // 2][1]]
    return "\n".join(lines)


def _answer(attempt: Attempt, generate_fn: Callable[..., str | Iterable[str]]) -> None:
    stops = ["::END TEXT", *attempt.settings["stop"]]
    reply = "".join(generate_fn(prompt=attempt.settings["prompt"], stop_sequences=stops) or "")
    buffer = StopBuffer(stops)  # the function may not honour them
    answer = buffer.feed(reply.lstrip()) + buffer.flush()
    attempt.was_cut = _MODEL.count_tokens(answer) > attempt.settings["max_tokens"]
    attempt.answer = answer[: attempt.settings["max_tokens"]] if attempt.was_cut else answer
    if polygon_on(attempt.answer):
        attempt.answer = ""
