"""Folds away what a reader would not notice, so that a phrase is found however it is typeset."""

import unicodedata

import regex

EMPHASIS_MARKS = frozenset("*_")

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_DASH = regex.compile(r"(?![\u301c\u3030\u30a0])[\p{Pd}\u2212]")  # those three are Japanese marks of their own
_QUOTES = {**dict.fromkeys("‘’‚‛ʼ′´`＇", "'"), **dict.fromkeys("“”„‟«»″", '"')}
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{Nd}]")
_DELIBERATE_MARK = regex.compile(r"[*_`＊＿—―]")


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
