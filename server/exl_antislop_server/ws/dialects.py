"""ExLlama's and ExLlamaV2's websocket actions."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from exl_antislop import Done, Engine, Released
from exl_antislop.errors import InvalidRequest, shown

from ..aliases import resolve_aliases, without_reply_parts
from ..json_messages import JsonObject, text_field
from ..ticket import NEVER_STARTED, Ticket, Withdrawn
from .actions import ACTIONS
from .exchange import Exchange, Handler
from .frames import warnings_field

ENVELOPE = ("action", "request_id", "response_id", "tag")

# The dialects' own fields, which their clients may send as strings.
_NUMBERS = (
    *("maxNew", "max_new_tokens", "desiredLen", "trimmed_length", "seed", "temp", "temperature", "top_p", "top_k"),
    *("top_a", "min_p", "typical", "rep_pen", "freq_pen", "pres_pen", "skew"),
)
_V2_DEFAULTS: JsonObject = {"top_k": 100, "top_p": 0.8, "temperature": 0.9, "repetition_penalty": 1.05}
_V2_STOP_REASONS = {"stop": "eos", "length": "num_tokens", "cancelled": "interrupted"}


@dataclass(frozen=True)
class _Progress:
    """A generation after one more released piece."""

    prompt: str  # as used, and so perhaps trimmed
    text: str
    piece: str


@dataclass(frozen=True)
class _Ending:
    prompt: str
    done: Done
    warnings: list[str]


async def _acknowledge(exchange: Exchange) -> JsonObject:
    return {}


async def _count_tokens(exchange: Exchange, reply_field: str) -> JsonObject:
    return {reply_field: len(await exchange.tokenize(exchange.request.get("text")))}


async def _trim_text(exchange: Exchange, length_field: str, reply_field: str) -> JsonObject:
    request = _with_numbers(exchange.request)
    length = request.get(length_field)
    if not isinstance(length, int) or length < 0:
        raise InvalidRequest(f"{length_field} must be a whole number from 0 up, got {shown(length)}")
    text = text_field(request.get("text"))
    async with exchange.service.models.in_use() as model:
        tokens = await exchange.off_loop(lambda: model.engine.tokenize(text))
        if len(tokens) <= length:
            return {reply_field: text}
        bos = tokens[:1] if length and tokens[0] == model.engine.tokenizer.bos_id else []
        kept = bos + tokens[len(tokens) - length + len(bos) :]
        return {reply_field: _text_kept(model.engine, text, kept)}


async def _infer_v1(exchange: Exchange, streaming: bool) -> JsonObject:
    request = _with_numbers(exchange.request)
    stops = request.pop("stopToken", None)
    if stops:
        request["stopToken"] = stops.split(",") if streaming and isinstance(stops, str) else stops

    def progress_frame(progress: _Progress) -> JsonObject:
        return {"response": progress.text, "utilContext": progress.prompt + progress.text}

    ending = await _generate(exchange, request, {}, progress_frame if streaming else None)
    text = ending.done.text
    response = text + "</s>" if streaming else text
    return {"response": response, "utilContext": ending.prompt + text} | warnings_field(ending.warnings)


async def _infer_v2(exchange: Exchange) -> JsonObject:
    request = _with_numbers(exchange.request)
    streaming = request.pop("stream", None)
    repeats_whole_text = request.pop("stream_full", None)
    custom_bos = request.pop("customBos", None)
    if custom_bos and isinstance(request.get("text"), str):
        request["text"] = f"{custom_bos}{request['text']}"

    def progress_frame(progress: _Progress) -> JsonObject:
        frame: JsonObject = {"response_type": "chunk", "chunk": progress.piece, "util_text": progress.prompt}
        if repeats_whole_text:
            frame["response"] = progress.text
        return frame

    ending = await _generate(exchange, request, _V2_DEFAULTS, progress_frame if streaming else None)
    return {
        "response_type": "full",
        "chunk": "",
        "response": ending.done.text,
        "util_text": ending.prompt,
        "stop_reason": _V2_STOP_REASONS[ending.done.finish_reason],
        **warnings_field(ending.warnings),
    }


async def _generate(
    exchange: Exchange,
    request: JsonObject,
    dialect_defaults: JsonObject,
    progress_frame: Callable[[_Progress], JsonObject] | None,
) -> _Ending:
    """Trim the prompt from the left to leave room for the reply, and run it."""
    text = text_field(request.pop("text", None))
    request.pop("user", None)  # `admit` reads it
    with suppress(Withdrawn):
        async with exchange.admit("legacy") as ticket, exchange.in_order:
            settings = dialect_defaults | ticket.with_defaults(_settings(request, ticket))
            settings["truncation_length"] = settings.get("truncation_length") or ticket.engine.max_seq_len
            generation = await ticket.prepare(settings | {"prompt": text})
            used = generation.request.settings.prompt
            prompt = _text_kept(ticket.engine, text, list(used)) if isinstance(used, tuple) else text
            so_far = ""
            async with aclosing(ticket.stream(generation)) as events:
                while not isinstance(event := await anext(events), Done):
                    if progress_frame and isinstance(event, Released):
                        so_far += event.text
                        await exchange.reply(progress_frame(_Progress(prompt, so_far, event.text)))
            return _Ending(prompt, event, ticket.warnings)
    async with exchange.in_order:
        return _Ending(text, NEVER_STARTED, [])


def _settings(request: JsonObject, ticket: Ticket) -> JsonObject:
    resolved = without_reply_parts(resolve_aliases(request))
    ticket.warn(resolved.warnings)
    settings = resolved.settings
    for name in ("logprobs", "prompt_logprobs"):
        if settings.pop(name, None):
            ticket.warn([f"{name} is ignored, since these replies have no place for it"])
    if settings.get("top_p") == 0:  # how these clients turn it off
        settings["top_p"] = 1
    return settings


def _text_kept(engine: Engine, text: str, kept: list[int]) -> str:
    """What is left of a text that has been trimmed to these tokens."""
    if engine.tokenizer.has_added_bos(kept, text):
        kept = kept[1:]
    return engine.tokenizer.decode(kept).lstrip("\ufffd")  # the cut may fall inside a character


def _with_numbers(request: JsonObject) -> JsonObject:
    return {name: _number(name, value) if name in _NUMBERS else value for name, value in request.items()}


def _number(name: str, value: object) -> object:
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            raise InvalidRequest(f"{name} must be a number, got {shown(value)}") from None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


_HANDLERS: dict[str, Handler] = {
    # ExLlama
    "echo": _acknowledge,
    "estimateToken": partial(_count_tokens, reply_field="response"),
    "leftTrim": partial(_trim_text, length_field="desiredLen", reply_field="response"),
    "oneShotInfer": partial(_infer_v1, streaming=False),
    "streamInfer": partial(_infer_v1, streaming=True),
    # ExLlamaV2
    "estimate_token": partial(_count_tokens, reply_field="num_tokens"),
    "lefttrim_token": partial(_trim_text, length_field="trimmed_length", reply_field="trimmed_text"),
    "infer": _infer_v2,
    "stop": _acknowledge,  # the connection cancels its own requests before this answers
}


def handler_for(request: JsonObject) -> Handler | None:
    """The handler for a request in an older dialect, or None if it is in our own protocol."""
    action = request.get("action")
    if not isinstance(action, str) or action in ACTIONS:
        return None
    if action in _HANDLERS:
        return _HANDLERS[action]
    if "text" in request and "maxNew" in request:  # ExLlama's server streams for any action that it does not know
        return _HANDLERS["streamInfer"]
    return None
