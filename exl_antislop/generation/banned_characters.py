"""Masks the tokens that hold a banned character, so that a ban on a whole script costs no rewinds."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..logits import Mask
from ..text.detokenizer import decode
from ..text.patterns import Pattern
from ..tokenizers.base import Tokenizer
from .request.settings import Settings

# A ban on fewer tokens is left to rewinds, which show what it caught and cost no pass of the model.
_WORTH_MASKING = 64
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class CharacterMask(NamedTuple):
    """The tokens that may be drawn, and one of the bans that rule out the others."""

    allowed: Mask
    rule: str


class _Vocabulary(NamedTuple):
    """The text tokens that hold each character, and those that end with each start of one."""

    holding: dict[str, list[int]]
    starting: dict[bytes, list[int]]


def character_mask(settings: Settings, tokenizer: Tokenizer, markup: str) -> CharacterMask | None:
    """The mask for the hard bans of single characters, if it is worth having.

    Bans do not see stops or `markup`, so a token that could be part of those is never masked.
    """
    characters = frozenset(string.casefold() for string in settings.banned_strings if len(string) == 1)
    patterns = tuple(pattern for pattern in settings.regex_bans if pattern.bans_characters)
    if not characters and not patterns:
        return None
    unseen = frozenset((markup + "".join(settings.stop_strings)).casefold())
    return _mask(tokenizer, characters, patterns, unseen, tuple(settings.stop_tokens))


@lru_cache(maxsize=16)
def _mask(
    tokenizer: Tokenizer,
    characters: frozenset[str],
    patterns: tuple[Pattern, ...],
    unseen: frozenset[str],
    stop_tokens: tuple[int, ...],
) -> CharacterMask | None:
    def unbanned(text: str) -> str:
        for pattern in patterns:
            text = pattern.full.sub("", text)
        return "".join(character for character in text if character.casefold() not in characters)

    vocabulary = _vocabulary_of(tokenizer)
    banned = set(vocabulary.holding).difference(unbanned("".join(vocabulary.holding)))
    allowed = np.ones(tokenizer.size, np.bool_)
    for character in banned:
        allowed[vocabulary.holding[character]] = False
    for start, tokens in vocabulary.starting.items():
        completions = _completions(start)
        is_banned = not unbanned(chr(completions[0])) and not unbanned("".join(map(chr, completions)))
        if is_banned and not any(ord(character[0]) in completions for character in unseen):
            allowed[tokens] = False
    for character, tokens in vocabulary.holding.items():
        if not unseen.isdisjoint(character.casefold()):
            allowed[tokens] = True
    allowed[list(stop_tokens)] = True
    if np.count_nonzero(~allowed) < _WORTH_MASKING:
        return None
    return CharacterMask(allowed, patterns[0].source if patterns else min(characters))


@lru_cache(maxsize=2)
def _vocabulary_of(tokenizer: Tokenizer) -> _Vocabulary:
    vocabulary = _Vocabulary(defaultdict(list), defaultdict(list))
    for token, piece in enumerate(tokenizer.pieces):
        if token in tokenizer.control_ids or token in tokenizer.eos_ids:
            continue
        text, unfinished = decode(b"", piece.lstrip(_CONTINUATION_BYTES))
        for character in set(text):
            vocabulary.holding[character].append(token)
        if unfinished:
            vocabulary.starting[unfinished].append(token)
    return vocabulary


def _completions(start: bytes) -> range:
    """The code points whose UTF-8 begins with `start`."""
    length = 8 - (start[0] ^ 0xFF).bit_length()  # the first byte has a leading 1 for each byte
    value = start[0] & (0x7F >> length)
    for byte in start[1:]:
        value = value << 6 | byte & 0x3F
    missing_bits = 6 * (length - len(start))
    lowest = {2: 0x80, 3: 0x800, 4: 0x10000}[length]
    return range(max(value << missing_bits, lowest), min((value + 1) << missing_bits, 0x110000))
