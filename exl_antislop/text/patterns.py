"""Compiles a regex ban into the two patterns that streaming needs.

`partial=True` reports a partial match only where the engine wants a character past the end of the
text, and only if there is no full match. So it misses assertions that merely look at the end, and a
full match hides an open one. The probe fixes both: each assertion first asks for a character if it
stands at the end, and the pattern as a whole always fails. What is left is exactly the question
"from which start could more text change the outcome?"
"""

import sys
import threading
from dataclasses import dataclass

import regex
from cachetools import LRUCache, cached

from .. import limits
from ..errors import InvalidRequest, shown

# Cuts a pattern into the tokens that the rewriting below must tell apart.
_TOKEN = regex.compile(
    r"""
      \\[pPN]\{[^}]*\} | \\[pP]\w | \\g<\w+>                # an escape with a name
    | \\x\w\w | \\u\w{4} | \\U\w{8} | \\\d{1,3} | \\.       # any other escape
    | (?<=\(\?) (?: <[=!] | P?<\w+> | P=\w+ )               # what follows (? in a look-behind or a named group
    | (?<=\(\?\() (?: \w+\) | \?<?[=!] )                    # a conditional's condition
    | \[ \^? \]? (?: \[:\^?\w+:\] | \\. | [^\]] )*+ \]      # a set of characters
    | \(\?\# [^)]* \)                                       # a comment
    | \(\?[A-Za-z01-]*[:)]                                  # flags, or a plain group
    | \(\?[=!>(]                                            # a look-ahead, an atomic group or a conditional
    | \(\?[&+-]?\d+\) | \(\?(?:&|P>)                        # recursion
    | \(\*                                                  # a backtracking verb
    | \{ (?=[\d,]) \d* ,? \d* \} [+?]?                      # a counted repeat
    | \{ [\d<=+]* [eids] [\d<=+,eids]* [:}]                 # fuzzy matching
    | [*+?][+?]                                             # a possessive or a lazy repeat
    | .
    """,
    regex.VERBOSE | regex.DOTALL,
)
# The shape of a token, and what an error calls it. {} stands for the token itself.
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
_TRIAL_TEXTS = ("\0", "\0A word, 12.\n")
_CHARACTER = regex.compile(r"\\.+|\[.+|[^()|*+?]", regex.DOTALL)
# The regex package prepares a literal in a time that is cubic in its length, and that no timeout cuts short.
_LONGEST_LITERAL = 64
_LITERAL_BREAK = "(?!(?!))"  # always true, and not optimised away
_GROUPING = regex.compile(r"[()+]|\(\?[A-Za-z-]*[:)]")
_NO_CHARACTER = regex.compile(r"[$^]|\\[bBmMAZzR1-9g].*")
_COUNTED_REPEAT = regex.compile(r"\{(\d+),?\d*\}[+?]?")


@dataclass(frozen=True)
class Pattern:
    """A regex ban."""

    source: str
    full: regex.Pattern[str]  # finds matches
    probe: regex.Pattern[str]  # with `partial=True`, finds the first start that more text could still change
    looks_ahead: bool  # whether text after a match can still undo it
    bans_characters: bool  # whether it only lists characters, each of which is a match wherever it stands
    is_anchored: bool  # whether it asks for the start of the text


def _size_in_bytes(pattern: Pattern) -> int:
    return sum(map(sys.getsizeof, (pattern.source, pattern.full, pattern.probe)))


@cached(LRUCache(limits.COMPILED_REGEX_BYTES, getsizeof=_size_in_bytes), lock=threading.Lock())
def compile_pattern(source: str) -> Pattern:
    """Compile a regex ban, or refuse it by name."""
    limits.check("characters in a regex", len(source), limits.REGEX_LENGTH)
    if "\b" in source:
        advice = r"JSON and Python read \b as one, so write \\b for a word boundary"
        raise InvalidRequest(f"the regex {shown(source)} holds a backspace; {advice}")
    tokens = _TOKEN.findall(source)
    _check_supported(source, tokens)
    limits.check(f"counted repeats in the regex {shown(source)}", _expanded_size(tokens), limits.REGEX_REPEATS)

    anchored = [_ANCHORS.get(token, token) for token in _with_short_literals(tokens)]
    asking = "".join(_asking(token) for token in anchored)
    try:
        regex.compile(source, cache_pattern=False)  # so that an error's position is the user's own
        full = regex.compile("".join(anchored), cache_pattern=False)
        probe = regex.compile(f"(?:{asking})(*FAIL)", cache_pattern=False)
        matches_empty_text = _matches_empty_text(full)
    except Exception as error:  # the parser lets ValueError, KeyError and others out on odd input
        raise InvalidRequest(f"the regex {shown(source)} is not valid: {error}") from None
    if matches_empty_text:
        raise InvalidRequest(f"the regex {shown(source)} matches empty text, so it would ban everything")
    looks_ahead = any(_LOOKS_PAST_MATCH.fullmatch(token) for token in tokens)
    return Pattern(source, full, probe, looks_ahead, _bans_characters(tokens), not _ANCHORS.keys().isdisjoint(tokens))


def with_flags(source: str, flags: str) -> str:
    """A pattern that carries `flags` in itself, so that it can stand among patterns with others."""
    if not set(flags) <= set("imsa"):
        raise InvalidRequest(f"regex flags are letters from i, m, s and a, got {shown(flags)}")
    return f"(?{flags}){source}" if flags else source


def _with_short_literals(tokens: list[str]) -> list[str]:
    broken = []
    length = 0
    for token in tokens:
        if _CHARACTER.fullmatch(token):
            if length == _LONGEST_LITERAL:
                broken.append(_LITERAL_BREAK)
                length = 0
            length += 1
        elif token == "|":
            length = 0
        broken.append(token)
    return broken


def _bans_characters(tokens: list[str]) -> bool:
    """True of `[a-z]` and `(\\p{Han}|x)+`."""
    items = [token for token in tokens if not _GROUPING.fullmatch(token)]
    are_characters = all(_CHARACTER.fullmatch(item) and not _NO_CHARACTER.fullmatch(item) for item in items[::2])
    return are_characters and all(item == "|" for item in items[1::2])


def _asking(token: str) -> str:
    """A token as the probe has it."""
    if token in _ASKS:
        ask = _ASKS[token]
        return f"(?:{ask}{token}{ask})"  # on both sides, since a look-behind runs backwards
    if _LAZY.fullmatch(token):  # a lazy repeat that runs out of text just fails, without asking for more
        return token + _ASK_AT_END
    return token


def _matches_empty_text(pattern: regex.Pattern[str]) -> bool:
    for text in _TRIAL_TEXTS:
        for match in pattern.finditer(text, 1, timeout=limits.REGEX_SECONDS):
            if match.start() == match.end():
                return True
    return False


def _check_supported(source: str, tokens: list[str]) -> None:
    for token in tokens:
        if len(token) == 1:
            continue
        for shape, name in _UNSUPPORTED.items():
            if regex.fullmatch(shape, token):
                raise InvalidRequest(f"the regex {shown(source)} uses {name.format(token)}, which cannot be streamed")


def _expanded_size(tokens: list[str]) -> int:
    """How large the pattern is once the compiler has written its counted repeats out. Nested counts multiply."""
    group_sizes = [0]  # of the groups that are open, outermost first
    last_size = 0  # of the item that a repeat would apply to
    last_is_group = False
    for token in tokens:
        repeat = _COUNTED_REPEAT.fullmatch(token)
        if repeat:
            # A group is written out once more than its count, so that even {1,} doubles it.
            copies = int(repeat[1]) + 1 if last_is_group else max(int(repeat[1]), 1)
            group_sizes[-1] += last_size * (copies - 1)
            last_size *= copies
        elif token.startswith("(") and not token.endswith(")"):
            group_sizes.append(0)
        elif not token.startswith("(?"):  # flags and comments take no room
            last_is_group = token == ")" and len(group_sizes) > 1
            last_size = group_sizes.pop() if last_is_group else 1
            group_sizes[-1] += last_size
    return sum(group_sizes)
