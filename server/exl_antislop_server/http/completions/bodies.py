"""Response bodies in OpenAI's shapes."""

import json
import time
import uuid
from collections.abc import Sequence

from exl_antislop import Done, Reasoning, Released, ToolCall, ToolCallDelta, Usage
from exl_antislop.generation.events import Event, Logprob
from exl_antislop.generation.request.prepare import Request
from exl_antislop.tokenizers.base import Tokenizer

from ...json_messages import JsonObject
from .logprobs import ScoredToken, TextSplitter, chat_logprobs, text_logprobs
from .request import CompletionRequest


def heading(request: CompletionRequest, model: str) -> JsonObject:
    """What every chunk of a response repeats."""
    if not request.chat:
        prefix, kind = "cmpl", "text_completion"
    elif request.stream:
        prefix, kind = "chatcmpl", "chat.completion.chunk"
    else:
        prefix, kind = "chatcmpl", "chat.completion"
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def usage_body(request: CompletionRequest, usages: Sequence[Usage]) -> JsonObject:
    """A prompt counts once, however many choices it has."""
    first_choices = usages[:: request.n]
    prompt_tokens = sum(usage.prompt_tokens for usage in first_choices)
    completion_tokens = sum(usage.completion_tokens for usage in usages)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(usage.cached_tokens for usage in first_choices)},
        "discarded_tokens": sum(usage.discarded_tokens for usage in usages),
        "rewinds": sum(usage.rewinds for usage in usages),
    }


class ChatChoice:
    """Formats one choice of a chat: as the chunks of a stream, or `whole`."""

    def __init__(self, request: CompletionRequest, index: int, tokenizer: Tokenizer) -> None:
        self._request = request
        self._index = index
        self._tokenizer = tokenizer
        self._call_indices: dict[str, int] = {}  # by id

    def opening_chunks(self) -> list[JsonObject]:
        """What a stream sends before any text."""
        return [self._chunk({"role": "assistant", "content": ""})]

    def chunks(self, event: Event) -> list[JsonObject]:
        """What a stream sends for an event. Only a call's first chunk has its id and name."""
        match event:
            case Released():
                return [self._chunk({"content": event.text}, event.logprobs)]
            case Reasoning() if self._request.include_reasoning:
                return [self._chunk({"reasoning_content": event.text})]
            case ToolCall() | ToolCallDelta() if event.id not in self._call_indices:
                index = self._call_indices[event.id] = len(self._call_indices)
                return [self._chunk({"tool_calls": [{"index": index} | _call_body(event)]})]
            case ToolCallDelta():
                more = {"index": self._call_indices[event.id], "function": {"arguments": event.arguments}}
                return [self._chunk({"tool_calls": [more]})]
        return []

    def closing_chunks(self, done: Done) -> list[JsonObject]:
        """What a stream sends at the end."""
        return [self._chunk({}, finish_reason=done.finish_reason)]

    def whole(self, done: Done, scores: Sequence[Logprob]) -> JsonObject:
        """The choice in a response that is not streamed."""
        message: JsonObject = {"role": "assistant", "content": done.text, "refusal": None}
        if done.reasoning and self._request.include_reasoning:
            message["reasoning_content"] = done.reasoning
        if done.tool_calls:
            message["content"] = done.text or None
            message["tool_calls"] = [_call_body(call) for call in done.tool_calls]
        return {
            "index": self._index,
            "finish_reason": done.finish_reason,
            "logprobs": chat_logprobs(scores, self._tokenizer) if self._request.wants_logprobs else None,
            "message": message,
        }

    def _chunk(self, delta: JsonObject, scores: Sequence[Logprob] = (), finish_reason: str | None = None) -> JsonObject:
        logprobs = chat_logprobs(scores, self._tokenizer) if scores else None
        return {"index": self._index, "finish_reason": finish_reason, "logprobs": logprobs, "delta": delta}


def _call_body(call: ToolCall | ToolCallDelta) -> JsonObject:
    arguments = call.arguments if isinstance(call, ToolCallDelta) else json.dumps(call.arguments, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


class TextChoice:
    """The same for a text completion."""

    def __init__(self, request: CompletionRequest, index: int, tokenizer: Tokenizer, prepared: Request) -> None:
        self._request = request
        self._index = index
        self._tokenizer = tokenizer
        self._prompt_tokens = prepared.prompt
        given = prepared.settings.prompt
        self._prompt = given if isinstance(given, str) else tokenizer.decode(given or ())
        self._splitter = TextSplitter(tokenizer)
        # OpenAI counts `text_offset` from the start of the prompt. SillyTavern cuts the choice's text at it.
        starts_at_zero = prepared.settings.prompt_logprobs or request.from_sillytavern
        self._offset = 0 if starts_at_zero else len(self._prompt)

    def opening_chunks(self) -> list[JsonObject]:
        """What a stream sends before any text."""
        return [self._body(self._prompt)] if self._request.echo and self._prompt else []

    def chunks(self, event: Event) -> list[JsonObject]:
        """What a stream sends for an event. Front ends take a chunk with logprobs to be one token."""
        if not isinstance(event, Released):
            return []
        if not self._request.wants_logprobs:
            return [self._body(event.text)]
        return [self._body(token.text, [token]) for token in self._splitter.split(event.text, event.logprobs)]

    def closing_chunks(self, done: Done) -> list[JsonObject]:
        """What a stream sends at the end. Text is left over if a stop has cut its token short."""
        left_over = [self._body(self._splitter.unclaimed)] if self._splitter.unclaimed else []
        return [*left_over, self._body("", finish_reason=done.finish_reason)]

    def whole(self, done: Done, scores: Sequence[Logprob]) -> JsonObject:
        """The choice in a response that is not streamed."""
        text = self._prompt + done.text if self._request.echo else done.text
        if not self._request.wants_logprobs:
            return self._body(text, finish_reason=done.finish_reason)
        tokens = self._scored_prompt(done) if self._request.echo else []
        tokens += self._splitter.split(done.text, scores)
        return self._body(text, tokens, done.finish_reason)

    def _scored_prompt(self, done: Done) -> list[ScoredToken]:
        splitter = TextSplitter(self._tokenizer)
        tokens = splitter.split(self._prompt, ())
        if not self._tokenizer.has_added_bos(self._prompt_tokens, self._prompt):
            first = self._prompt_tokens[0]
            tokens.append(ScoredToken(first, splitter.claim(first), score=None))
        return tokens + splitter.split("", done.prompt_logprobs)

    def _body(
        self, text: str, tokens: Sequence[ScoredToken] | None = None, finish_reason: str | None = None
    ) -> JsonObject:
        logprobs = None
        if tokens is not None:
            logprobs = text_logprobs(tokens, self._offsets(tokens), self._tokenizer)
        return {"index": self._index, "finish_reason": finish_reason, "text": text, "logprobs": logprobs}

    def _offsets(self, tokens: Sequence[ScoredToken]) -> list[int]:
        offsets = []
        for token in tokens:
            offsets.append(self._offset)
            if self._request.from_sillytavern:  # JavaScript counts UTF-16 units
                self._offset += len(token.text.encode("utf-16-le")) // 2
            else:
                self._offset += len(token.text)
        return offsets
