"""Structured output through llguidance, whose matcher rolls back with a rewind."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import llguidance
import numpy as np
from llguidance.gbnf_to_lark import gbnf_to_lark
from numpy.typing import NDArray

from .. import limits
from ..errors import AntislopError, InvalidRequest, first_line
from ..generation.settings import Settings
from ..tokenizers.base import Tokenizer

# Free white space lets a weak model pad for ever.
_JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


class Grammar:
    """One request's position in its grammar."""

    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._matcher = llguidance.LLMatcher(_vocabulary(tokenizer), source, log_level=0)
        self._consumed = 0
        if self._matcher.is_error():
            raise InvalidRequest(f"the grammar or schema cannot be used: {self._problem()}")

    def allowed(self) -> NDArray[np.bool_]:
        """Which tokens may come next. EOS is among them only where the output is complete."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._tokenizer.size, bitorder="little").view(np.bool_)

    def accepts(self, tokens: Sequence[int]) -> bool:
        """Whether these tokens may come next."""
        return self._matcher.validate_tokens(list(tokens)) == len(tokens)

    def push(self, token: int) -> None:
        """Move past an allowed token."""
        if token not in self._tokenizer.eos_ids:
            self._matcher.consume_token(token)
            self._consumed += 1
            self._check()

    def truncate(self, tokens: int) -> None:
        """Go back to where only the first `tokens` tokens had been pushed."""
        if tokens < self._consumed:
            self._matcher.rollback(self._consumed - tokens)
            self._consumed = tokens
            self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise AntislopError(f"the grammar cannot go on: {self._problem()}", "grammar_failed")

    def _problem(self) -> str:
        return self._matcher.get_error().strip().partition("\n")[0][:300]


def grammar_for(settings: Settings, tokenizer: Tokenizer) -> Grammar | None:
    """The grammar that these settings ask for, if any."""
    if settings.json_schema is None and not settings.grammar:
        return None
    try:
        text = settings.grammar or json.dumps(settings.json_schema)
        limits.check("characters", len(text), limits.GRAMMAR_CHARACTERS)
        if settings.grammar:
            source = llguidance.LLMatcher.grammar_from_lark(gbnf_to_lark(text))
        else:
            source = llguidance.LLMatcher.grammar_from_json_schema(text, defaults=_JSON_STYLE)
    except Exception as error:  # the GBNF parser raises bare Exception
        name = "grammar" if settings.grammar else "response_format"
        raise InvalidRequest(f"{name} cannot be used: {first_line(error)}") from None
    return Grammar(source, tokenizer)


class _Vocabulary:
    """Our tokenizer in the shape that llguidance reads."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = min(tokenizer.eos_ids)
        self.bos_token_id = tokenizer.bos_id
        self.tokens = list(tokenizer.pieces)
        self.special_token_ids = sorted(tokenizer.control_ids | tokenizer.eos_ids)

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.spell(text)


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Tokenizer) -> llguidance.LLTokenizer:
    if not tokenizer.eos_ids:
        raise InvalidRequest("structured output needs a model that has an EOS token")
    wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokenizer))
    return llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.eos_ids))
