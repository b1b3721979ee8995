"""Response bodies in OpenAI's shapes."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from exl_antislop import AntislopError, Usage
from exl_antislop.generation.events import Logprob
from exl_antislop.text.decoder import decode
from exl_antislop.tokenizers.base import Tokenizer

from .calls import Call

Body = dict[str, Any]

_STATUS = {
    **dict.fromkeys(("invalid_request", "context_length_exceeded", "regex_timeout"), 400),
    **dict.fromkeys(("ban_exhausted", "grammar_failed"), 422),
    **{"unauthorized": 401, "forbidden": 403, "not_found": 404, "method_not_allowed": 405, "too_large": 413},
    **{"timeout": 408, "overloaded": 429, "shutting_down": 503, "closed": 503},
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: AntislopError) -> tuple[int, Body]:
    """The status and the body for an error."""
    status = _STATUS.get(error.code, 500)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return status, {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}


def usage_body(call: Call, usages: Sequence[Usage]) -> Body:
    """A prompt counts once, however many choices it has."""
    prompts = usages[:: call.n]
    prompt, completion = sum(u.prompt_tokens for u in prompts), sum(u.completion_tokens for u in usages)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(usage.cached_tokens for usage in prompts)},
        "discarded_tokens": sum(usage.discarded_tokens for usage in usages),
        "rewinds": sum(usage.rewinds for usage in usages),
    }


def heading(call: Call, model: str) -> Body:
    """What every chunk of a response repeats."""
    kind = "text_completion" if not call.chat else "chat.completion.chunk" if call.stream else "chat.completion"
    identifier = f"{'chatcmpl' if call.chat else 'cmpl'}-{uuid.uuid4().hex}"
    return {"id": identifier, "object": kind, "created": int(time.time()), "model": model}


class Choice:
    """Formats one choice, whole or in pieces. It keeps the text offset that completions' logprobs need."""

    def __init__(self, call: Call, index: int, tokenizer: Tokenizer) -> None:
        self._call, self._index, self._tokenizer = call, index, tokenizer
        self._offset, self._unfinished = 0, b""

    def body(self, text: str, logprobs: Sequence[Logprob | int] = (), finish_reason: str | None = None) -> Body:
        """A bare token id among `logprobs` is a prompt's first token, which has no probability."""
        call = self._call
        scored = call.choices[self._index]["logprobs"] is not None and (logprobs or not call.stream)
        body: Body = {"index": self._index, "finish_reason": finish_reason}
        if not call.chat:
            return body | {"text": text, "logprobs": self._columns(logprobs) if scored else None}
        entries = [self._entry(item) for item in logprobs if isinstance(item, Logprob)]
        body["logprobs"] = {"content": entries, "refusal": None} if scored else None
        if not call.stream:
            return body | {"message": {"role": "assistant", "content": text, "refusal": None}}
        return body | {
            "delta": {} if finish_reason else {"content": text} if text else {"role": "assistant", "content": ""}
        }

    def skip(self, text: str) -> None:
        """Start the offsets after a prompt."""
        self._offset = len(text)

    def _entry(self, item: Logprob) -> Body:
        def described(token: int, logprob: float) -> Body:
            piece = self._tokenizer.piece(token)
            return {"token": self._name(token), "logprob": max(logprob, -9999.0), "bytes": list(piece)}

        return described(item.token, item.logprob) | {"top_logprobs": [described(*pair) for pair in item.top]}

    def _columns(self, logprobs: Sequence[Logprob | int]) -> Body:
        columns: Body = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for item in logprobs:
            token = item if isinstance(item, int) else item.token
            pairs = () if isinstance(item, int) else (*item.top, (token, item.logprob))
            columns["tokens"].append(self._name(token))
            columns["token_logprobs"].append(max(pairs[-1][1], -9999.0) if pairs else None)
            columns["top_logprobs"].append({self._name(t): max(logprob, -9999.0) for t, logprob in pairs} or None)
            columns["text_offset"].append(self._offset)
            text, self._unfinished = decode(self._unfinished, self._tokenizer.piece(token))
            self._offset += len(text)
        return columns

    def _name(self, token: int) -> str:
        piece = self._tokenizer.piece(token)
        try:
            return piece.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
