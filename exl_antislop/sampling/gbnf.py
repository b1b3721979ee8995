"""Turns llama.cpp's GBNF into llguidance's Lark notation.

llguidance's lexer is greedy and never backs up, while GBNF reads a character at a time. So llguidance's own converter,
which makes lexemes of whatever it can, changes what a grammar means. Here a grammar without recursion is one lexeme,
which is exact and fast. Any other has a lexeme for each character, which is exact and slow where much of the vocabulary
fits, as in a string. So a repetition is one lexeme too wherever that is sure to mean the same.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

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
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

# A set of characters is a bit for each one of ASCII, and one for all others: the lexer reads bytes, which those share.
_NOT_ASCII = 128
_ANY = 2 ** (_NOT_ASCII + 1) - 1
_MAX_WRAPPERS = 8
_MAX_ANALYSIS_STEPS = 300_000  # a grammar that takes more keeps a lexeme for each character

Tokens = list[re.Match[str]]


@dataclass(frozen=True)
class _Character:
    regex: str
    members: int


@dataclass(frozen=True)
class _Choice:
    """Alternatives, each a sequence."""

    sequences: tuple[tuple["_Node", ...], ...]


@dataclass(frozen=True)
class _Repeat:
    body: "_Node"
    low: int
    high: int | None


_Node = _Character | _Choice | _Repeat | str  # a string names a rule


def gbnf_to_lark(text: str) -> str:
    """Raises ValueError for a grammar that is not valid."""
    tokens = _rules_in(text)
    uses = _reachable(tokens)
    rules = {name: _parse(tokens[name]) for name in uses}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        rules = _RunJoiner(rules).rewritten()
        return _Writer(rules, _safe_lexemes(rules)).grammar(as_lexeme=False)
    return _Writer(rules, set()).grammar(as_lexeme=True)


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


def _parse(tokens: Tokens) -> _Choice:
    groups: list[list[list[_Node]]] = [[[]]]  # for each open bracket, its alternatives, and their items
    for token in tokens:
        items = groups[-1][-1]
        if token["repeat"] and items:
            items[-1] = _Repeat(items[-1], *_bounds(token))
        elif token[0] == "(":
            groups.append([[]])
        elif token[0] == "|":
            groups[-1].append([])
        elif token[0] == ")" and len(groups) > 1:
            inner = _Choice(tuple(map(tuple, groups.pop())))
            groups[-1][-1].append(inner)
        else:
            items.append(_item(token))
    if len(groups) > 1:
        raise ValueError(f"a bracket is not closed by line {_line_of(tokens[-1])}")
    return _Choice(tuple(map(tuple, groups[0])))


def _bounds(token: re.Match[str]) -> tuple[int, int | None]:
    if token[0] in _BOUNDS:
        return _BOUNDS[token[0]]
    low, *high = token[0][1:-1].split(",")
    return int(low), int(low) if not high else int(high[0]) if high[0].strip() else None


def _item(token: re.Match[str]) -> _Node:
    if token["name"]:
        return token["name"]
    if token[0] == ".":
        return _Character("/(?s:.)/", _ANY)
    if token["literal"] is not None:
        return _Choice((tuple(_character([(each, each)]) for each in _CHARACTER.findall(token["literal"])),))
    if token["set"]:
        return _character(_RANGE.findall(token["set"].removeprefix("^")), is_negated=token["set"].startswith("^"))
    raise _unexpected(token)


def _character(ranges: list[tuple[str, str]], is_negated: bool = False) -> _Character:
    regex, members = "", 0
    for first, last in ranges:
        low, high = _code_point(first), _code_point(last or first)
        regex += rf"\x{{{low:x}}}" if low == high else rf"\x{{{low:x}}}-\x{{{high:x}}}"
        members |= max(0, (2 << min(high, _NOT_ASCII)) - (1 << min(low, _NOT_ASCII)))
    if is_negated:
        return _Character(f"/[^{regex}]/", _ANY & ~members | 1 << _NOT_ASCII)
    return _Character(f"/[{regex}]/", members)


def _code_point(character: str) -> int:
    """Of a character, or of an escape of GBNF's."""
    if len(character) > 2:
        return int(character[2:], 16)
    return ord(_NAMED_ESCAPES.get(character[1], character[1]) if len(character) == 2 else character)


def _unexpected(token: re.Match[str]) -> ValueError:
    return ValueError(f"unexpected {token[0][:20]!r} in line {_line_of(token)}")


def _line_of(token: re.Match[str]) -> int:
    return token.string.count("\n", 0, token.start()) + 1


class _RunJoiner:
    """Rewrites `(X+ | other)*` as `X* (other X*)*`, as for the text between tags.

    Both take the same texts. But the first can cut a run of X anywhere, and the parser would follow every such cut.
    """

    def __init__(self, rules: dict[str, _Choice]) -> None:
        self._rules = rules
        self._added: dict[str, _Choice] = {}
        self._splits: dict[_Node, tuple[_Node, str] | None] = {}

    def rewritten(self) -> dict[str, _Choice]:
        return {name: self._choice(body) for name, body in self._rules.items()} | self._added

    def _choice(self, node: _Choice) -> _Choice:
        return _Choice(tuple(tuple(map(self._item, sequence)) for sequence in node.sequences))

    def _item(self, node: _Node) -> _Node:
        if isinstance(node, _Choice):
            return self._choice(node)
        if not isinstance(node, _Repeat):
            return node
        if node.low <= 1 and node.high is None and (split := self._split(node.body)):
            run, others = split
            if not node.low:
                return _Choice(((_Repeat(run, 0, None), _Repeat(others, 0, None)),))
            return _Choice(((_Repeat(run, 1, None), _Repeat(others, 0, None)), (_Repeat(others, 1, None),)))
        return _Repeat(self._item(node.body), node.low, node.high)

    def _split(self, body: _Node) -> tuple[_Node, str] | None:
        """If `body` is `X+ | other`: X, and the name of a new rule for `other X*`."""
        if body not in self._splits:
            self._splits[body] = None
            choice = self._unwrapped(body)
            sequences = choice.sequences if isinstance(choice, _Choice) else ()
            for index, sequence in enumerate(sequences if len(sequences) > 1 else ()):
                run = self._unwrapped(_Choice((sequence,)))
                if isinstance(run, _Repeat) and (run.low, run.high) == (1, None):
                    name = f"others {len(self._splits)}"  # no rule of the user's has a space
                    self._splits[body] = run.body, name
                    others = self._choice(_Choice(sequences[:index] + sequences[index + 1 :]))
                    self._added[name] = _Choice(((others, _Repeat(run.body, 0, None)),))
                    break
        return self._splits[body]

    def _unwrapped(self, node: _Node) -> _Node:
        """Without the names and brackets around it. Names may go round in a circle, so only a few are followed."""
        for _ in range(_MAX_WRAPPERS):
            if isinstance(node, str):
                node = self._rules[node]
            elif isinstance(node, _Choice) and len(node.sequences) == 1 and len(node.sequences[0]) == 1:
                node = node.sequences[0][0]
        return node


class _Writer:
    """Writes rules in Lark's notation, in which a name in capitals is a lexeme."""

    def __init__(self, rules: dict[str, _Choice], lexemes: set[_Repeat]) -> None:
        self._rules, self._lexemes = rules, lexemes
        self._names: dict[tuple[_Node, bool], str] = {}
        self._unwritten: list[tuple[_Node, bool]] = []

    def grammar(self, as_lexeme: bool) -> str:
        lines = [f"start: {self._name('root', as_lexeme)}"]
        for node, is_lexeme in self._unwritten:  # it grows meanwhile
            body = self._rules[node] if isinstance(node, str) else node
            lines.append(f"{self._names[node, is_lexeme]}: {self._expression(body, is_lexeme)}")
        return "\n".join(lines)

    def _name(self, node: _Node, as_lexeme: bool) -> str:
        if (node, as_lexeme) not in self._names:
            self._names[node, as_lexeme] = f"{'RULE' if as_lexeme else 'rule'}_{len(self._names)}"
            self._unwritten.append((node, as_lexeme))
        return self._names[node, as_lexeme]

    def _expression(self, node: _Node, as_lexeme: bool) -> str:
        if isinstance(node, _Choice):
            return " | ".join(" ".join(self._item(item, as_lexeme) for item in each) or '""' for each in node.sequences)
        return self._item(node, as_lexeme)

    def _item(self, node: _Node, as_lexeme: bool) -> str:
        if isinstance(node, str):
            return self._name(node, as_lexeme)
        if isinstance(node, _Character):
            return node.regex
        if isinstance(node, _Choice):
            written = self._expression(node, as_lexeme)
            return f"({written})" if len(node.sequences) > 1 else written
        if not as_lexeme and node in self._lexemes:
            return self._name(_Repeat(node.body, max(node.low, 1), node.high), True) + ("" if node.low else "?")
        sign = next((sign for sign, bounds in _BOUNDS.items() if bounds == (node.low, node.high)), None)
        bounds = f"{{{node.low},{'' if node.high is None else node.high}}}"
        return f"({self._expression(node.body, as_lexeme)}){sign or bounds}"


def _safe_lexemes(rules: dict[str, _Choice]) -> set[_Repeat]:
    """The repetitions that the greedy lexer reads just as the parser would, a character at a time."""
    unsafe: set[_Repeat] = set()
    steps = _MAX_ANALYSIS_STEPS
    with suppress(_TooComplex, RecursionError):
        while True:
            automaton = _Automaton(rules, unsafe, steps)
            conflicts = automaton.conflicts()
            if not conflicts:
                return automaton.lexemes
            unsafe |= conflicts  # their characters may now be in the way of others
            steps = automaton.steps_left
    return set()


class _TooComplex(Exception):
    pass


class _Edge(NamedTuple):
    """A character, or with `lexeme` a whole repetition."""

    first: int  # the characters that it may start with
    target: int
    lexeme: _Repeat | None


class _Automaton:
    """A finite automaton that takes all that the grammar does, and more: it does not count how deep a recursion is."""

    def __init__(self, rules: dict[str, _Choice], unsafe: set[_Repeat], steps: int) -> None:
        self.lexemes: set[_Repeat] = set()
        self.steps_left = steps
        self._rules, self._unsafe = rules, unsafe
        self._edges: list[list[_Edge]] = []  # by state
        self._empty_edges: list[list[int]] = []
        self._open_rules: dict[str, tuple[int, int]] = {}  # the first and last state of each that is being added
        self._add("root", self._new_state())

    def conflicts(self) -> set[_Repeat]:
        """The lexemes whose first characters may also start something else: in their place, or where they end."""
        conflicts: set[_Repeat] = set()
        unvisited = [frozenset({0})]
        seen = set(unvisited)
        while unvisited and self.lexemes:
            edges = self._edges_from(unvisited.pop())
            for edge in edges:
                if edge.lexeme and any(edge.first & other.first for other in self._edges_from({edge.target})):
                    conflicts.add(edge.lexeme)
            for rivals in self._by_first_character(edges):
                if len(kinds := {edge.lexeme for edge in rivals}) > 1:
                    conflicts.update(filter(None, kinds))
                if (states := frozenset(edge.target for edge in rivals)) not in seen:
                    seen.add(states)
                    unvisited.append(states)
        return conflicts

    def _by_first_character(self, edges: list[_Edge]) -> list[list[_Edge]]:
        """For each class of characters that the edges do not tell apart, those that it may start."""
        classes = [_ANY]
        for first in {edge.first for edge in edges}:
            classes = [part for whole in classes for part in (whole & first, whole & ~first) if part]
        self._spend(len(classes) * len(edges))
        return [[edge for edge in edges if edge.first & members] for members in classes]

    def _edges_from(self, states: set[int] | frozenset[int]) -> list[_Edge]:
        reached, unvisited = set(states), list(states)
        for state in unvisited:
            unvisited += [target for target in self._empty_edges[state] if target not in reached]
            reached.update(self._empty_edges[state])
        self._spend(len(unvisited))
        return [edge for state in reached for edge in self._edges[state]]

    def _add(self, node: _Node, start: int) -> int:
        """Add `node` after the state `start`, and return the state after it."""
        end = self._new_state()
        if isinstance(node, _Character):
            self._edges[start].append(_Edge(node.members, end, None))
        elif isinstance(node, _Choice):
            for sequence in node.sequences:
                state = start
                for item in sequence:
                    state = self._add(item, state)
                self._empty_edges[state].append(end)
        elif isinstance(node, _Repeat):
            self._add_repeat(node, start, end)
        else:
            self._add_rule(node, start, end)
        return end

    def _add_repeat(self, node: _Repeat, start: int, end: int) -> None:
        if not node.low:
            self._empty_edges[start].append(end)
        is_loop = node.high is None or node.high > 1
        if is_loop and node not in self._unsafe and (first := self._prefix_free(node.body, ())):
            self.lexemes.add(node)
            self._edges[start].append(_Edge(first, end, node))
        else:
            again = self._new_state()
            self._empty_edges[start].append(again)
            self._empty_edges[self._add(node.body, again)] += [end, again] if is_loop else [end]

    def _add_rule(self, name: str, start: int, end: int) -> None:
        """Each use of a rule gets a copy, but for one inside the rule itself."""
        if name not in self._open_rules:
            first, last = self._open_rules[name] = self._new_state(), self._new_state()
            self._empty_edges[self._add(self._rules[name], first)].append(last)
            del self._open_rules[name]
        else:
            first, last = self._open_rules[name]
        self._empty_edges[start].append(first)
        self._empty_edges[last].append(end)

    def _prefix_free(self, node: _Node, inside: tuple[str, ...]) -> int:
        """The first characters of `node`, if none of its texts is empty or starts another. Otherwise 0.

        Only these characters can then continue a repetition of it that is complete.
        """
        self._spend(1)
        if isinstance(node, str):
            return 0 if node in inside else self._prefix_free(self._rules[node], (*inside, node))
        if isinstance(node, _Character):
            return node.members
        if isinstance(node, _Repeat):
            return self._prefix_free(node.body, inside) if 0 < node.low == node.high else 0
        first = 0
        for sequence in node.sequences:
            firsts = [self._prefix_free(item, inside) for item in sequence]
            if not firsts or not all(firsts) or first & firsts[0]:
                return 0
            first |= firsts[0]
        return first

    def _new_state(self) -> int:
        self._spend(4)
        self._edges.append([])
        self._empty_edges.append([])
        return len(self._edges) - 1

    def _spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise _TooComplex
