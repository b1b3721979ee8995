"""Anthropic's Messages API."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel, StrictBool

from exl_antislop import AntislopError, Done, Engine, Reasoning
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import build
from exl_antislop.generation.events import Event, Logprob

from ..aliases import resolve_aliases
from ..json_messages import JsonObject, ListField, ObjectField
from .chat_parts import Conversation, function_tool, hosted_tools_warning, text_of
from .completions.request import refuse_unsupported
from .dependencies import client_of, read_body, service_of
from .errors import anthropic_error_body
from .formatter import Block, BlockFormatter, send_generation
from .reply import DeferredResponse, Reply

router = APIRouter()

# These describe the request, or ask for a cache that every request has anyway.
_LABELS = ("model", "cache_control", "inference_geo", "speed")
_HARMLESS_VALUES: dict[str, tuple[object, ...]] = {"container": (), "mcp_servers": ([],), "logprobs": (False,)}
# Claude Code starts its system prompt with this block, which changes each time and so would defeat the prefix cache.
_BILLING_BLOCK = "x-anthropic-billing-header:"
_SIGNATURE = "unsigned"  # clients send a thought back as a thought only if it has one


class _Fields(BaseModel):
    """The fields whose form is Anthropic's own."""

    messages: ListField
    system: object = None
    stream: StrictBool = False
    stop_sequences: ListField | None = None
    tools: ListField = []
    tool_choice: ObjectField = {}
    thinking: ObjectField = {}
    output_config: ObjectField = {}
    output_format: ObjectField | None = None
    metadata: ObjectField = {}


@dataclass(frozen=True)
class MessagesRequest:
    """A body, in the engine's terms."""

    settings: JsonObject
    warnings: list[str]
    stream: bool
    thinks: bool
    user: object

    def with_thinking(self, settings: JsonObject, engine: Engine) -> JsonObject:
        """In this API a model thinks only if it is asked to, so a template that has the switch is told."""
        variables = settings.get("chat_template_kwargs") or {}
        template = engine.tokenizer.template_for(bool(settings.get("tools")))
        if "enable_thinking" not in template or not isinstance(variables, dict):
            return settings
        return settings | {"chat_template_kwargs": {"enable_thinking": self.thinks} | variables}


@router.post("/v1/messages")
async def create_message(request: Request) -> Response:
    """Closing the connection cancels the request, streamed or not."""
    service, client, body = service_of(request), client_of(request), await read_body(request)
    asked = await service.threads.run(client, partial(parse_request, body))

    async def respond(reply: Reply) -> None:
        async with service.admit("anthropic", client, reply.cancelled, 1, body.get("model"), asked.user) as ticket:
            ticket.warn(asked.warnings)
            generation = await ticket.prepare(asked.with_thinking(ticket.with_defaults(asked.settings), ticket.engine))
            formatter = _MessageFormatter(ticket.model.card.name, len(generation.request.prompt), asked.thinks)
            await send_generation(service, ticket, generation, formatter, reply, asked.stream)

    return DeferredResponse(service, respond)


@router.post("/v1/messages/count_tokens")
async def count_tokens(request: Request) -> JsonObject:
    """The length of the prompt, even if the context cannot hold it."""
    service, client, body = service_of(request), client_of(request), await read_body(request)
    asked = await service.threads.run(client, partial(parse_request, body))
    return {"input_tokens": len(await service.prompt_tokens(client, asked.settings, asked.with_thinking))}


def parse_request(body: JsonObject) -> MessagesRequest:
    """Any field that is not Anthropic's own may be one of our settings."""
    fields = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
    refuse_unsupported(fields, _HARMLESS_VALUES)
    own = build(_Fields, {name: fields.pop(name, None) for name in _Fields.model_fields})
    tools, hosted = _tools(own.tools)
    thinks = own.thinking.get("type", "disabled") != "disabled"
    output_format = own.output_config.get("format") or own.output_format
    translated = {
        "messages": _messages(own.system, own.messages),
        "stop": own.stop_sequences,
        "tools": tools,
        "tool_choice": _tool_choice(own.tool_choice),
        "parallel_tool_calls": False if own.tool_choice.get("disable_parallel_tool_use") else None,
        "split_reasoning": True,
        "stream_tool_calls": own.stream,
        "reasoning_budget": own.thinking.get("budget_tokens"),
        "reasoning_effort": own.output_config.get("effort") if thinks else None,
        "response_format": output_format,
    }
    resolved = resolve_aliases(fields | {name: value for name, value in translated.items() if value is not None})
    warnings = resolved.warnings + hosted_tools_warning(hosted)
    return MessagesRequest(resolved.settings, warnings, own.stream, thinks, own.metadata.get("user_id"))


def _messages(system: object, messages: list[object]) -> list[JsonObject]:
    conversation = Conversation()
    if isinstance(system, list):
        system = [block for block in system if not text_of([block], "system").startswith(_BILLING_BLOCK)]
    if system:
        conversation.say("system", text_of(system, "system"))
    for message in messages:
        match message:
            case {"role": str(role), "content": str(text)}:
                conversation.say(role, text)
            case {"role": str(role), "content": list(blocks)}:
                _add_blocks(conversation, role, blocks)
            case _:
                raise InvalidRequest(f'messages must hold objects with a "role" and "content", got {shown(message)}')
    return conversation.messages


def _add_blocks(conversation: Conversation, role: str, blocks: list[object]) -> None:
    """A user's message holds the results of calls too. They come first, as templates need them to."""
    parts = []
    for block in blocks:
        match block:
            case {"type": "thinking", "thinking": str(thought)}:
                conversation.think(thought)
            case {"type": "redacted_thinking"}:  # another model's, and unreadable here
                pass
            case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": arguments}:
                conversation.call(call_id, name, arguments)
            case {"type": "tool_result", "tool_use_id": str(call_id), **others}:
                result = text_of(others.get("content"), "tool_result")
                conversation.answer(call_id, f"Error: {result}" if others.get("is_error") else result)
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                parts.append({"type": "text", "text": text})
            case {"type": "thinking" | "tool_use" | "tool_result" as kind}:
                raise InvalidRequest(f"messages: a {kind} block lacks one of its fields, in {shown(block)}")
            case _:
                parts.append({"type": "text", "text": text_of([block], "messages")})
    if parts:
        conversation.say(role, text_of(parts, "messages"))


def _tools(given: list[object]) -> tuple[list[JsonObject], list[str]]:
    """The functions, and the types of the tools that only Anthropic's servers and models have."""
    functions, hosted = [], []
    for tool in given:
        match tool:
            case {"name": name, "input_schema": schema, **others}:
                functions.append(function_tool(name, others.get("description"), schema, others.get("strict")))
            case {"type": str(kind)} if kind != "custom":
                hosted.append(kind)
            case _:
                raise InvalidRequest(f'tools must hold objects with a "name" and an "input_schema", got {shown(tool)}')
    return functions, hosted


def _tool_choice(given: JsonObject) -> object:
    match given:
        case {"type": "auto" | "none" as kind}:
            return kind
        case {"type": "any"}:
            return "required"
        case {"type": "tool", "name": name}:
            return {"type": "function", "function": {"name": name}}
    if given:
        raise InvalidRequest(f"tool_choice must have the type auto, any, none, or tool with a name, got {shown(given)}")
    return None


class _MessageFormatter(BlockFormatter):
    def __init__(self, model: str, prompt_tokens: int, shows_thinking: bool) -> None:
        super().__init__()
        self._shows_thinking = shows_thinking
        self._content: list[JsonObject] = []
        self.body = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": prompt_tokens, "output_tokens": 0},  # the cached share is not known yet
        }

    def opening(self) -> Iterator[JsonObject]:
        yield {"type": "message_start", "message": self.body}

    def format(self, event: Event) -> Iterator[JsonObject]:
        if self._shows_thinking or not isinstance(event, Reasoning):  # a client that asked for none reads content[0]
            yield from super().format(event)

    def failure(self, error: AntislopError) -> JsonObject:
        return anthropic_error_body(error)

    def _block_started(self, block: Block) -> Iterator[JsonObject]:
        yield {"type": "content_block_start", "index": block.index, "content_block": _content_block(block)}

    def _block_grew(self, block: Block, piece: str, logprobs: tuple[Logprob, ...]) -> Iterator[JsonObject]:
        kind, field = _DELTAS[block.kind]
        yield {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, field: piece}}

    def _block_ended(self, block: Block) -> Iterator[JsonObject]:
        self._content.append(_content_block(block))
        yield {"type": "content_block_stop", "index": block.index}

    def _ended(self, done: Done) -> Iterator[JsonObject]:
        stop = done.stop if done.finish_reason == "stop" else None
        reason = _STOP_REASONS[done.finish_reason] if stop is None else "stop_sequence"
        ending: JsonObject = {"stop_reason": reason, "stop_sequence": stop}
        usage = {
            "input_tokens": done.usage.prompt_tokens - done.usage.cached_tokens,  # here the two add up to the prompt
            "cache_read_input_tokens": done.usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": done.usage.completion_tokens,
        }
        self.body = self.body | ending | {"content": self._content, "usage": usage}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}


_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "cancelled": "end_turn"}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def _content_block(block: Block) -> JsonObject:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": block.arguments or {}}
