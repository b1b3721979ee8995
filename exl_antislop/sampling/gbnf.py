"""Turns llama.cpp's GBNF into llguidance's Lark notation.

llguidance's lexer is greedy and never backs up, while GBNF reads a character at a time. So llguidance's own converter,
which makes lexemes of whatever it can, changes what a grammar means. Here a grammar without recursion is one lexeme,
which is exact and fast, and any other has a lexeme for each character.
"""

import re
from graphlib import CycleError, TopologicalSorter

_ESCAPE = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[^xuU]"
_TOKEN = re.compile(
    rf"""(?P<blank>\s+|\#[^\r\n]*)
      | (?P<rule>[\w-]+)\s*::=
      | (?P<name>[\w-]+)
      | "(?P<literal>(?:{_ESCAPE}|[^"\\])*+)"
      | \[(?P<set>(?:{_ESCAPE}|[^\]\\])*+)\]
      | (?P<repeat>[*+?]|\{{\s*\d+\s*(?:,\s*\d*\s*)?\}})
      | (?P<mark>[()|.])
      | (?P<stray>.)""",
    re.VERBOSE,
)
_CHARACTER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_RANGE = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_NAMED_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Tokens = list[re.Match[str]]


def gbnf_to_lark(text: str) -> str:
    """Raises ValueError for a grammar that is not valid."""
    rules = _rules_in(text)
    uses = _reachable(rules)
    try:
        TopologicalSorter(uses).prepare()
        prefix = "RULE_"  # capitals make a lexeme
    except CycleError:
        prefix = "rule_"
    names = {name: f"{prefix}{number}" for number, name in enumerate(uses)}
    lines = [f"{names[name]}: {_expansion(rules[name], names)}" for name in uses]
    return "\n".join([f"start: {names['root']}", *lines])


def _rules_in(text: str) -> dict[str, Tokens]:
    rules: dict[str, Tokens] = {}
    body = None
    for token in _TOKEN.finditer(text):
        if token["rule"]:
            body = rules[token["rule"]] = []
        elif not token["blank"]:
            if token["stray"] or body is None:
                raise _unexpected(token)
            body.append(token)
    return rules


def _reachable(rules: dict[str, Tokens]) -> dict[str, set[str]]:
    """The rules that `root` needs, each with those that it names."""
    uses: dict[str, set[str]] = {}
    unread = ["root"]
    for name in unread:
        if name not in rules:
            raise ValueError(f"there is no rule named {name!r}")
        if name not in uses:
            named = [token["name"] for token in rules[name] if token["name"]]
            uses[name] = set(named)
            unread += named
    return uses


def _expansion(tokens: Tokens, names: dict[str, str]) -> str:
    groups: list[list[list[str]]] = [[[]]]  # for each open bracket, its alternatives, and their items
    for token in tokens:
        items = groups[-1][-1]
        if token["repeat"] and items:
            items[-1] = f"({items[-1]}){''.join(token[0].split())}"
        elif token[0] == "(":
            groups.append([[]])
        elif token[0] == "|":
            groups[-1].append([])
        elif token[0] == ")" and len(groups) > 1:
            inner = _alternatives(groups.pop())
            groups[-1][-1].append(f"({inner})")
        else:
            items.append(_item(token, names))
    if len(groups) > 1:
        raise ValueError(f"a bracket is not closed by line {_line_of(tokens[-1])}")
    return _alternatives(groups[0])


def _alternatives(alternatives: list[list[str]]) -> str:
    return " | ".join(" ".join(items) or '""' for items in alternatives)


def _item(token: re.Match[str], names: dict[str, str]) -> str:
    if token["name"]:
        return names[token["name"]]
    if token[0] == ".":
        return "/(?s:.)/"
    if token["literal"] is not None:
        return " ".join(f"/{_escaped(character)}/" for character in _CHARACTER.findall(token["literal"])) or '""'
    if token["set"]:
        negation = "^" if token["set"].startswith("^") else ""
        ranges = _RANGE.findall(token["set"].removeprefix("^"))
        return f"/[{negation}{''.join(f'{_escaped(low)}-{_escaped(high or low)}' for low, high in ranges)}]/"
    raise _unexpected(token)


def _escaped(character: str) -> str:
    """A character or an escape of GBNF's, as a regex writes its code point."""
    if len(character) > 2:
        return rf"\x{{{character[2:]}}}"
    plain = _NAMED_ESCAPES.get(character[1], character[1]) if len(character) == 2 else character
    return rf"\x{{{ord(plain):x}}}"


def _unexpected(token: re.Match[str]) -> ValueError:
    return ValueError(f"unexpected {token[0][:20]!r} in line {_line_of(token)}")


def _line_of(token: re.Match[str]) -> int:
    return token.string.count("\n", 0, token.start()) + 1
