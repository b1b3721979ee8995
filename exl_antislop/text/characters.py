"""What counts as the same character, and where a word ends."""

import re
from functools import lru_cache

import regex

_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3006\u3031-\u3035\u3099\u309a\u30fc\uff70\uff9e\uff9f"  # kana marks that Unicode files under no script
)
WORD_CHARACTER = rf"(?![{_UNSPACED}\ufe00-\ufe0f\u20e3])[\p{{L}}\p{{Nd}}\p{{M}}]"
UNSPACED_CHARACTER = rf"[{_UNSPACED}]"

_WORD = regex.compile(WORD_CHARACTER)
_SPACES = re.compile(r"\s+")


@lru_cache(maxsize=16384)
def continues_words(character: str) -> bool:
    """Whether this is a letter, digit or mark of a script that is written with spaces."""
    return _WORD.match(character) is not None


def fold_loosely(text: str) -> str:
    """Text as slop phrases see it: no case, one kind of apostrophe, one space for a run of white space."""
    return _SPACES.sub(" ", text.casefold().replace("’", "'"))
