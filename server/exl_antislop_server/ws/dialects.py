"""ExLlama's and ExLlamaV2's websocket actions."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from exl_antislop import Done, Released
from exl_antislop.errors import InvalidRequest, shown

from ..foreign import to_settings
from .actions import ACTIONS
from .exchange import Exchange, Frame

ENVELOPE = ("action", "request_id", "response_id", "tag")

_NUMBERS = (
    *("maxNew", "max_new_tokens", "desiredLen", "trimmed_length", "seed", "temp", "temperature", "top_p", "top_k"),
    *("top_a", "min_p", "typical", "rep_pen", "freq_pen", "pres_pen", "skew"),
)
_V2_DEFAULTS = {"top_k": 100, "top_p": 0.8, "temperature": 0.9, "repetition_penalty": 1.05}
_V2_REASONS = {"stop": "eos", "length": "num_tokens", "cancelled": "interrupted"}


async def _nothing(exchange: Exchange) -> Frame:
    return {}


async def _count(reply_field: str, exchange: Exchange) -> Frame:
    return {reply_field: len(await exchange.tokenize(exchange.request.get("text")))}


async def _trim(length_field: str, reply_field: str, exchange: Exchange) -> Frame:
    request = _with_numbers(exchange.request)
    length = request.get(length_field)
    if not isinstance(length, int) or length < 0:
        raise InvalidRequest(f"{length_field} must be a whole number from 0 up, got {shown(length)}")
    tokens = await exchange.tokenize(request.get("text"))
    return {reply_field: _text_of(exchange, request["text"], tokens, exchange.service.left_trimmed(tokens, length))}


async def _infer_v1(streaming: bool, exchange: Exchange) -> Frame:
    request = _with_numbers(exchange.request)
    stops = request.pop("stopToken", None)
    if stops:
        request["stop_conditions"] = stops.split(",") if streaming and isinstance(stops, str) else stops

    def frame(prompt: str, text: str, ending: str = "") -> Frame:
        return {"response": text + ending, "utilContext": prompt + text}

    progress = (lambda prompt, text, _: frame(prompt, text)) if streaming else None
    prompt, done, warnings = await _generate(exchange, request, {}, progress)
    return frame(prompt, done.text, "</s>" if streaming else "") | warnings


async def _infer_v2(exchange: Exchange) -> Frame:
    request = _with_numbers(exchange.request)
    streaming, in_full, bos = (request.pop(name, None) for name in ("stream", "stream_full", "customBos"))
    if bos and isinstance(request.get("text"), str):
        request["text"] = f"{bos}{request['text']}"

    def chunk(prompt: str, text: str, piece: str) -> Frame:
        return {"response_type": "chunk", "chunk": piece, "util_text": prompt} | ({"response": text} if in_full else {})

    prompt, done, warnings = await _generate(exchange, request, _V2_DEFAULTS, chunk if streaming else None)
    ending = {"response_type": "full", "chunk": "", "response": done.text, "util_text": prompt}
    return ending | {"stop_reason": _V2_REASONS[done.finish_reason]} | warnings


async def _generate(
    exchange: Exchange, request: Frame, defaults: Frame, progress: Callable[[str, str, str], Frame] | None
) -> tuple[str, Done, Frame]:
    """Trim the prompt from the left to leave room for the reply, and run it. Returns the prompt as used."""
    service, text = exchange.service, request.pop("text", None)
    with exchange.admit("legacy") as ticket:
        async with exchange.answering:
            settings, warnings = to_settings(request)
            unsent = [name for name in ("logprobs", "prompt_logprobs") if settings.pop(name, None)]
            warnings += [f"{name} is ignored, since these replies have no place for it" for name in unsent]
            if settings.get("top_p") == 0:
                settings["top_p"] = 1
            tokens = await exchange.tokenize(text, add_bos=settings.get("add_bos_token") is not False)
            kept = service.left_trimmed(tokens, service.room_for_prompt(settings.get("max_tokens")))
            prompt = _text_of(exchange, text, tokens, kept)
            generation = await ticket.prepare(defaults | settings | {"prompt": kept})
            so_far = ""
            async with aclosing(ticket.stream(generation)) as events:
                while not isinstance(event := await anext(events), Done):
                    if progress and isinstance(event, Released):
                        so_far += event.text
                        await exchange.reply(progress(prompt, so_far, event.text))
            return prompt, event, {"warnings": warnings} if warnings else {}


def _text_of(exchange: Exchange, text: str, tokens: list[int], kept: list[int]) -> str:
    if kept == tokens:
        return text
    tokenizer = exchange.service.engine.tokenizer
    added_bos = tokenizer.has_added_bos(kept, text)
    return tokenizer.decode(kept[added_bos:]).lstrip("\ufffd")  # the cut may fall inside a character


def _with_numbers(request: Frame) -> Frame:
    """These clients may send numbers as strings."""
    return {name: _number(name, value) if name in _NUMBERS else value for name, value in request.items()}


def _number(name: str, value: Any) -> Any:
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        raise InvalidRequest(f"{name} must be a number, got {shown(value)}") from None
    return int(number) if isinstance(number, float) and number.is_integer() else number


_HANDLERS: dict[str, Callable[[Exchange], Awaitable[Frame]]] = {
    "echo": _nothing,
    "estimateToken": partial(_count, "response"),
    "leftTrim": partial(_trim, "desiredLen", "response"),
    "oneShotInfer": partial(_infer_v1, False),
    "streamInfer": partial(_infer_v1, True),
    "estimate_token": partial(_count, "num_tokens"),
    "lefttrim_token": partial(_trim, "trimmed_length", "trimmed_text"),
    "infer": _infer_v2,
    "stop": _nothing,  # the connection cancels its own requests before this answers
}


def handler_for(request: Frame) -> Callable[[Exchange], Awaitable[Frame]] | None:
    """The handler for a request in an older dialect. ExLlama's server streams for any action that it does not know."""
    action = request.get("action")
    if not isinstance(action, str) or action in ACTIONS or action == "cancel":
        return None
    return _HANDLERS.get(action, _HANDLERS["streamInfer"] if {"text", "maxNew"} <= set(request) else None)
