"""The ways in which phrases and text are made comparable, a character at a time."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from .characters import continues_words, fold_loosely
from .look_alikes import EMPHASIS_MARKS, plain_form

_SPACES = re.compile(r"\s+")


class Character(NamedTuple):
    """A character as one folding sees it."""

    code_points: tuple[int, ...]  # none if a phrase goes on through it unchanged
    is_word: bool = False  # whether a word goes on through it
    is_space: bool = False  # whether it joins a run of white space
    is_invisible: bool = False  # whether it neither ends a word nor starts one


class Folding(NamedTuple):
    """`key` folds a listed phrase, and is empty for a blank one. `read` folds a character of the text."""

    key: Callable[[str], str]
    read: Callable[[str], Character]


def _code_points(text: str) -> tuple[int, ...]:
    return tuple(map(ord, text))


def _read_literally(character: str) -> Character:
    return Character(_code_points(character.casefold()))


def _loose_key(phrase: str) -> str:
    return "" if phrase.isspace() else fold_loosely(phrase)


def _read_loosely(character: str) -> Character:
    folded = fold_loosely(character)
    return Character(_code_points(folded), continues_words(character), is_space=folded == " ")


def _plain_key(phrase: str, keep_case: bool) -> str:
    if phrase.isascii():
        plain = phrase if keep_case else phrase.lower()
    else:
        forms = [_remembered_plain_form(character, keep_case) for character in phrase]
        plain = unicodedata.normalize("NFD", "".join(forms))  # puts stacked accents in order
    return "" if plain.isspace() else _SPACES.sub(" ", plain)


def _read_plainly(character: str, keep_case: bool) -> Character:
    plain = plain_form(character, keep_case)
    if plain in EMPHASIS_MARKS:
        return Character(())
    if not plain:
        return Character((), is_invisible=True)
    is_word = continues_words(character) and plain != "'"  # Unicode counts one apostrophe as a letter
    return Character(_code_points(plain), is_word, is_space=plain == " ")


_remembered = lru_cache(maxsize=16384)
_remembered_plain_form = _remembered(plain_form)

# Case, and nothing else.
LITERAL = Folding(str.casefold, _remembered(_read_literally))
# Case, the curly apostrophe, and runs of white space.
LOOSE = Folding(_loose_key, _remembered(_read_loosely))
# Those, and every look-alike.
LOOK_ALIKES = Folding(partial(_plain_key, keep_case=False), _remembered(partial(_read_plainly, keep_case=False)))
# The same but for case, which tells a name from a word.
NAMES = Folding(partial(_plain_key, keep_case=True), _remembered(partial(_read_plainly, keep_case=True)))
