"""Ways to compare texts across scripts."""

import unicodedata

import regex

_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")


def needs_translation(text: str) -> bool:
    """False for punctuation and numbers. A lengthening mark alone is punctuation too."""
    return any(character.isalpha() and character not in "ーｰ" for character in text)


def letters(text: str) -> int:
    """A length that is comparable between scripts: a CJK character says about as much as three letters."""
    return len(text) + 2 * len(_WIDE.findall(text))


def comparable(text: str) -> str:
    """Only the letters and digits, in one case and one width."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
