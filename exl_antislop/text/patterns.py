"""Compiles a regex ban into the two patterns that streaming needs.

`partial=True` reports a partial match only where the engine wants a character past the end of the
text, and only if there is no full match. So it misses assertions that merely look at the end, and a
full match hides an open one. The probe mends both: each assertion first asks for a character if it
stands at the end, and the pattern as a whole always fails. What is left is exactly the question
"from which start could more text change the outcome?"
"""

from dataclasses import dataclass
from functools import lru_cache

import regex

from .. import limits
from ..errors import InvalidRequest, shown

_TOKEN = regex.compile(
    r"""
      \\[pPN]\{[^}]*\} | \\.
    | \[ \^? \]? (?: \[:\^?\w+:\] | \\. | [^\]] )*+ \]
    | \(\?\# [^)]* \) | \(\?[A-Za-z01-]+[:)] | \(\?[=!>(] | \(\?[&+-]?\d+\) | \(\?(?:&|P>) | \(\*
    | \{ (?=[\d,]) \d* ,? \d* \} [+?]? | \{ [\d<=+]* [eids] [\d<=+,eids]* [:}] | [*+?][+?]
    | .
    """,
    regex.VERBOSE | regex.DOTALL,
)
_UNSUPPORTED = {
    r"\\[KGX]": "{}",
    r"\(\*": "a backtracking verb such as (*SKIP)",
    r"\(\?(R\)|[&+-]?\d+\)|&|P>)": "recursion",
    r"\(\?[^-]*([xrwpfbeL]|V1).*[:)]": "the flag group {}",
    r"\{[\d<=+]*[eids].*": "fuzzy matching",
}
_ASK_AT_END = r"(?!\Z[\s\S])"
_ASKS = {
    **dict.fromkeys((r"\b", r"\B", r"\m", r"\M", r"\Z", r"\z"), _ASK_AT_END),
    "$": r"(?!\n?\Z[\s\S])",
    r"\R": r"(?!\r\Z[\s\S])",
}
_LAZY = regex.compile(r"([*+?]|\{.*\})\?")
# The searched text starts with one character of the prompt, so the output starts at index 1.
_ANCHORS = {r"\A": r"(?<=\A[\s\S])", "^": r"(?:^|(?<=\A[\s\S]))"}
_LOOKS_PAST_MATCH = regex.compile(r"\$|\\R|\(\?[=!>(]|[*+?]\+|\{.*\}\+")
_ORDINARY_TEXT = "\0A word, 12.\n"


@dataclass(frozen=True)
class Pattern:
    """A regex ban. If `looks_ahead`, text after a match can still undo it."""

    source: str
    full: regex.Pattern[str]
    probe: regex.Pattern[str]
    looks_ahead: bool


@lru_cache(maxsize=512)
def compile_pattern(source: str) -> Pattern:
    """Compile a regex ban, or refuse it by name."""
    limits.check("characters in a regex", len(source), limits.REGEX_LENGTH)
    if "\b" in source:
        advice = r"JSON and Python read \b as one, so write \\b for a word boundary"
        raise InvalidRequest(f"the regex {shown(source)} holds a backspace; {advice}")
    tokens = _TOKEN.findall(source)
    _check_supported(source, tokens)
    anchored = [_ANCHORS.get(token, token) for token in tokens]
    try:
        regex.compile(source, cache_pattern=False)  # so that an error's position is the user's own
        full = regex.compile("".join(anchored), cache_pattern=False)
        probing = "".join(map(_asking, anchored))
        probe = regex.compile(f"(?:{probing})(*FAIL)", cache_pattern=False)
        found = [m for text in ("\0", _ORDINARY_TEXT) for m in full.finditer(text, 1, timeout=limits.REGEX_SECONDS)]
    except Exception as error:  # the parser lets ValueError, KeyError and others out on odd input
        raise InvalidRequest(f"the regex {shown(source)} is not valid: {error}") from None
    if any(not match[0] for match in found):
        raise InvalidRequest(f"the regex {shown(source)} matches empty text, so it would ban everything")
    return Pattern(source, full, probe, any(_LOOKS_PAST_MATCH.fullmatch(token) for token in tokens))


def _asking(token: str) -> str:
    if ask := _ASKS.get(token):
        return f"(?:{ask}{token}{ask})"  # on both sides, since a look-behind runs backwards
    # A lazy repeat that runs out of text just fails, without asking for more.
    return token + _ASK_AT_END if _LAZY.fullmatch(token) else token


def _check_supported(source: str, tokens: list[str]) -> None:
    # The compiler writes a counted repeat out in full, so nested counts multiply.
    sizes, last = [0], 0
    for token in tokens:
        for shape, name in _UNSUPPORTED.items() if len(token) > 1 else ():
            if regex.fullmatch(shape, token):
                raise InvalidRequest(f"the regex {shown(source)} uses {name.format(token)}, which cannot be streamed")
        if count := regex.fullmatch(r"\{(\d+),?\d*\}[+?]?", token):
            sizes[-1] += last * int(count[1])
            last *= int(count[1]) + 1
        elif token.startswith("(") and not token.endswith(")"):
            sizes.append(0)
        elif not token.startswith("(?"):
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    limits.check(f"counted repeats in the regex {shown(source)}", sum(sizes), limits.REGEX_REPEATS)
