"""Text normalisation for matching: case folding, look-alike characters and word boundaries.

A `Folding` works a character at a time, and drops what a reader would not notice, so that a phrase is found however it
is typeset.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import regex

_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3006\u3031-\u3035\u3099\u309a\u30fc\uff70\uff9e\uff9f"  # kana marks that Unicode files under no script
)
WORD_CHARACTER = rf"(?![{_UNSPACED}\ufe00-\ufe0f\u20e3])[\p{{L}}\p{{Nd}}\p{{M}}]"
UNSPACED_CHARACTER = rf"[{_UNSPACED}]"

_WORD = regex.compile(WORD_CHARACTER)
_SPACES = re.compile(r"\s+")

EMPHASIS_MARKS = frozenset("*_")

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_DASH = regex.compile(r"(?![\u301c\u3030\u30a0])[\p{Pd}\u2212]")  # those three are Japanese marks of their own
_QUOTES = {**dict.fromkeys("‘’‚‛ʼ′´`＇", "'"), **dict.fromkeys("“”„‟«»″", '"')}
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{Nd}]")
_DELIBERATE_MARK = regex.compile(r"[*_`＊＿—―]")


@lru_cache(maxsize=16384)
def continues_words(character: str) -> bool:
    """Whether this is a letter, digit or mark of a script that is written with spaces."""
    return _WORD.match(character) is not None


def fold_loosely(text: str) -> str:
    """Text as slop phrases see it: no case, one kind of apostrophe, one space for a run of white space."""
    return _SPACES.sub(" ", text.casefold().replace("’", "'"))


def plain_form(character: str, keep_case: bool = False) -> str:
    """What a character looks like: none, one or several plain characters. Accents come apart from their letters."""
    if character in _QUOTES:
        return _QUOTES[character]
    if character.isspace():
        return " "
    if _INVISIBLE.match(character):
        return ""
    if _DASH.match(character):
        return "-"
    plain = unicodedata.normalize("NFKD", character)
    if plain.startswith(" "):  # an accent that stands alone is no white space
        return character
    if keep_case:
        return plain
    return unicodedata.normalize("NFKD", plain.casefold())


def means_its_marks(phrase: str) -> bool:
    """Whether folding would lose the phrase's point: `—` must not ban hyphens, nor `*smiles*` the bare word."""
    return _DELIBERATE_MARK.search(phrase) is not None or _LETTER_OR_DIGIT.search(phrase) is None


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
