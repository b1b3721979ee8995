"""Structured output through llguidance, whose matcher rolls back with a rewind."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

import llguidance
import numpy as np

from .. import limits
from ..errors import AntislopError, InvalidRequest, first_line
from ..logits import Mask
from ..tokenizers.base import Tokenizer
from .gbnf import gbnf_to_lark

Source = Mapping[str, object]  # one grammar as llguidance takes it: in Lark's notation, or a JSON schema

_PARSER_ITEMS_PER_STEP = 1_000_000  # with llguidance's 50,000, an ambiguous recursive grammar fails within a few words


def gbnf_source(text: str) -> Source:
    """A grammar in llama.cpp's notation."""
    with _compiling("grammar"):
        limits.check("characters", len(text), limits.GRAMMAR_CHARACTERS)
        return {"lark_grammar": gbnf_to_lark(text)}


def json_source(schema: Mapping[str, object], setting: str = "tools") -> Source:
    """A JSON value that fits `schema`, which came in `setting`."""
    with _compiling(setting):
        text = json.dumps(schema)
        limits.check("characters", len(text), limits.GRAMMAR_CHARACTERS)
        compiled = llguidance.LLMatcher.grammar_from_json_schema(
            text,
            # Free white space lets a weak model pad for ever.
            defaults={"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"},
        )
    source: Source = json.loads(compiled)["grammars"][0]
    return source


class Grammar:
    """One request's position in its grammar."""

    def __init__(self, sources: Sequence[Source], tokenizer: Tokenizer, markup: str = "") -> None:
        """The first source may refer to the others. Control tokens that `markup` names count as their text."""
        self._tokenizer = tokenizer
        as_text = frozenset(token for name, token in tokenizer.control_tokens.items() if name in markup)
        vocabulary = _vocabulary(tokenizer, as_text - tokenizer.eos_ids)
        effort = llguidance.LLParserLimits(step_max_items=_PARSER_ITEMS_PER_STEP)
        self._matcher = llguidance.LLMatcher(vocabulary, json.dumps({"grammars": sources}), log_level=0, limits=effort)
        self._consumed = 0
        if self._matcher.is_error():
            raise InvalidRequest(f"the grammar or schema cannot be used: {self._problem()}")

    def copy(self) -> "Grammar":
        """One that goes its own way from here."""
        other = copy.copy(self)
        other._matcher = self._matcher.deep_copy()
        return other

    def allowed(self) -> Mask:
        """Which tokens may come next. EOS is among them only where the output is complete."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._tokenizer.size, bitorder="little").view(np.bool_)

    def accepts_instead_of(self, last_token: int, tokens: Sequence[int]) -> bool:
        """Whether `tokens` could stand in the place of the token that was pushed last."""
        self.truncate(self._consumed - 1)
        accepted = self._matcher.validate_tokens(list(tokens))
        self.push(last_token)
        return accepted == len(tokens)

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


@contextmanager
def _compiling(setting: str) -> Iterator[None]:
    """Blame `setting` for whatever goes wrong in the block."""
    try:
        yield
    except Exception as error:  # llguidance raises several kinds
        raise InvalidRequest(f"{setting} cannot be used: {first_line(error)}") from None


class _Vocabulary:
    """Our tokenizer in the shape that llguidance reads."""

    def __init__(self, tokenizer: Tokenizer, as_text: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._as_text = as_text
        self.eos_token_id = min(tokenizer.eos_ids)
        self.bos_token_id = tokenizer.bos_id
        self.tokens = list(tokenizer.pieces)
        self.special_token_ids = sorted((tokenizer.control_ids - as_text) | tokenizer.eos_ids)

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.spell_markup(text, self._as_text)


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: Tokenizer, as_text: frozenset[int]) -> llguidance.LLTokenizer:
    if not tokenizer.eos_ids:
        raise InvalidRequest("structured output needs a model that has an EOS token")
    wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokenizer, as_text))
    return llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.eos_ids))
