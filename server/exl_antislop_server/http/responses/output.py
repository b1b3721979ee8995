"""A generation, as a response and the events that build it up."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator

from exl_antislop import AntislopError, Done
from exl_antislop.generation.events import Logprob
from exl_antislop.tokenizers.base import Tokenizer

from ...json_messages import JsonObject
from ..completions.logprobs import chat_logprobs
from ..errors import error_body
from ..formatter import Block, BlockFormatter
from .request import ResponsesRequest, packed_thought

_ITEM_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
# A response repeats these fields of its request, or else these defaults.
_REPEATED: JsonObject = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "temperature", "top_p", "reasoning")),
    **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "text": {"format": {"type": "text"}}},
    **{"truncation": "disabled", "store": True, "metadata": {}},
}


def response_id_of(item_id: str) -> str:
    """An output item's id holds its response's."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class ResponseFormatter(BlockFormatter):
    """`on_end` gets the finished response before the client does, so that the client can build on it at once."""

    def __init__(
        self, request: ResponsesRequest, model: str, tokenizer: Tokenizer, on_end: Callable[[JsonObject], None]
    ) -> None:
        super().__init__()
        self._request = request
        self._tokenizer = tokenizer
        self._on_end = on_end
        self._key = uuid.uuid4().hex
        self._sequence = itertools.count()
        self._output: list[JsonObject] = []
        self._summarises = bool(request.fields.reasoning.get("summary"))  # such a client shows no other thought
        given = {name: request.body[name] for name in _REPEATED if request.body.get(name) is not None}
        self.body = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **(_REPEATED | given),
        }

    def opening(self) -> Iterator[JsonObject]:
        yield self._event("created", response=self.body)
        yield self._event("in_progress", response=self.body)

    def failure(self, error: AntislopError) -> JsonObject:
        failed = self.body | {"status": "failed", "output": self._output} | error_body(error)
        return self._event("failed", response=failed)

    def _block_started(self, block: Block) -> Iterator[JsonObject]:
        yield self._event("output_item.added", output_index=block.index, item=self._item(block, finished=False))
        if block.kind != "call":
            yield self._event(f"{self._part_event(block)}.added", **self._place(block), part=self._part(block))

    def _block_grew(self, block: Block, piece: str, logprobs: tuple[Logprob, ...]) -> Iterator[JsonObject]:
        if self._takes_free_text(block):  # its text is still inside JSON
            return
        scores = {"logprobs": self._logprobs(logprobs)} if block.kind == "text" else {}
        yield self._event(f"{self._text_event(block)}.delta", **self._place(block), delta=piece, **scores)

    def _block_ended(self, block: Block) -> Iterator[JsonObject]:
        item, place, text_event = self._item(block, finished=True), self._place(block), self._text_event(block)
        if self._takes_free_text(block):
            yield self._event(f"{text_event}.delta", **place, delta=item["input"])
            yield self._event(f"{text_event}.done", **place, input=item["input"])
        elif block.kind == "call":
            yield self._event(f"{text_event}.done", **place, name=item["name"], arguments=block.text)
        else:
            scores = {"logprobs": self._logprobs(tuple(block.logprobs))} if block.kind == "text" else {}
            yield self._event(f"{text_event}.done", **place, text=block.text, **scores)
            yield self._event(f"{self._part_event(block)}.done", **place, part=self._part(block))
        self._output.append(item)
        yield self._event("output_item.done", output_index=block.index, item=item)

    def _ended(self, done: Done) -> Iterator[JsonObject]:
        if done.finish_reason == "cancelled":  # its client has left
            return
        is_cut = done.finish_reason == "length"
        usage = done.usage
        thought_tokens = min(len(self._tokenizer.encode(done.reasoning)), usage.completion_tokens)
        self.body = self.body | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": self._output,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": thought_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
        }
        self._on_end(self.body)
        yield self._event(str(self.body["status"]), response=self.body)

    def _event(self, kind: str, /, **fields: object) -> JsonObject:
        return {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}

    def _item(self, block: Block, finished: bool) -> JsonObject:
        item: JsonObject = {"id": self._item_id(block), "status": "completed" if finished else "in_progress"}
        if block.kind == "call":
            return item | self._call_fields(block, finished)
        parts = [self._part(block)] if finished else []
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": parts}
        if finished and "reasoning.encrypted_content" in self._request.fields.include:
            item["encrypted_content"] = packed_thought(block.text)
        return item | {"type": "reasoning", "summary": [], "summary" if self._summarises else "content": parts}

    def _call_fields(self, block: Block, finished: bool) -> JsonObject:
        tool = self._request.tools[block.name]
        fields: JsonObject = {"call_id": block.call_id, "name": tool.name}
        if tool.namespace:
            fields["namespace"] = tool.namespace
        if finished and block.arguments is None:
            fields["status"] = "incomplete"
        if tool.takes_free_text:
            return fields | {"type": "custom_tool_call", "input": str((block.arguments or {}).get("input", ""))}
        return fields | {"type": "function_call", "arguments": block.text}

    def _part(self, block: Block) -> JsonObject:
        if block.kind == "reasoning":
            return {"type": "summary_text" if self._summarises else "reasoning_text", "text": block.text}
        scores = self._logprobs(tuple(block.logprobs))
        return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": scores}

    def _place(self, block: Block) -> JsonObject:
        place: JsonObject = {"item_id": self._item_id(block), "output_index": block.index}
        if block.kind == "call":
            return place
        return place | {"summary_index" if self._is_summary(block) else "content_index": 0}

    def _text_event(self, block: Block) -> str:
        if block.kind == "call":
            return "custom_tool_call_input" if self._takes_free_text(block) else "function_call_arguments"
        if block.kind == "reasoning":
            return "reasoning_summary_text" if self._summarises else "reasoning_text"
        return "output_text"

    def _part_event(self, block: Block) -> str:
        return "reasoning_summary_part" if self._is_summary(block) else "content_part"

    def _is_summary(self, block: Block) -> bool:
        return block.kind == "reasoning" and self._summarises

    def _takes_free_text(self, block: Block) -> bool:
        return block.kind == "call" and self._request.tools[block.name].takes_free_text

    def _item_id(self, block: Block) -> str:
        return f"{_ITEM_PREFIXES[block.kind]}_{self._key}_{block.index}"

    def _logprobs(self, scores: tuple[Logprob, ...]) -> object:
        return chat_logprobs(scores, self._tokenizer)["content"]
