"""Logprobs in OpenAI's two shapes: entries for a chat, and columns for a text completion."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from exl_antislop.generation.events import Logprob
from exl_antislop.tokenizers.base import Tokenizer

from ...json_messages import JsonObject, finite_logprob


@dataclass(frozen=True)
class ScoredToken:
    """A token, and its share of the text. A prompt's first token has no `score`."""

    token: int
    text: str
    score: Logprob | None


class TextSplitter:
    """Shares a text out among its tokens. Text may arrive before its token does, and waits in `unclaimed`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.unclaimed = ""
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def split(self, text: str, scores: Sequence[Logprob]) -> list[ScoredToken]:
        """Add text, and give these tokens their shares."""
        self.unclaimed += text
        return [ScoredToken(score.token, self.claim(score.token), score) for score in scores]

    def claim(self, token: int) -> str:
        """The next token's share."""
        share = self._decoder.decode(self._tokenizer.piece(token))
        if token in self._tokenizer.control_ids and not self.unclaimed.startswith(share):
            return ""
        while not self.unclaimed.startswith(share):  # a healed token starts in the prompt
            share = share[1:]
        self.unclaimed = self.unclaimed[len(share) :]
        return share


def chat_logprobs(scores: Sequence[Logprob], tokenizer: Tokenizer) -> JsonObject:
    """A chat choice's `logprobs`."""

    def entry(token: int, logprob: float) -> JsonObject:
        piece = tokenizer.piece(token)
        return {"token": _token_name(piece), "logprob": finite_logprob(logprob), "bytes": list(piece)}

    content = []
    for score in scores:
        alternatives = [entry(token, logprob) for token, logprob in score.top]
        content.append(entry(score.token, score.logprob) | {"top_logprobs": alternatives})
    return {"content": content, "refusal": None}


def text_logprobs(tokens: Sequence[ScoredToken], offsets: Sequence[int], tokenizer: Tokenizer) -> JsonObject:
    """A text choice's `logprobs`."""
    chosen: list[float | None] = []
    likeliest: list[dict[str, float] | None] = []
    for score in (token.score for token in tokens):
        if score is None:
            chosen.append(None)
            likeliest.append(None)
            continue
        candidates = [*score.top, (score.token, score.logprob)]
        chosen.append(finite_logprob(score.logprob))
        likeliest.append(
            {_token_name(tokenizer.piece(token)): finite_logprob(logprob) for token, logprob in candidates}
        )
    names = [_token_name(tokenizer.piece(token.token)) for token in tokens]
    return {"tokens": names, "token_logprobs": chosen, "top_logprobs": likeliest, "text_offset": offsets}


def _token_name(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
