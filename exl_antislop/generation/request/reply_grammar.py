"""The grammar of a whole reply: a free thought, and then a structured answer, tool calls, or text with calls in it."""

import json
import re
from collections.abc import Iterable, Mapping

from ...errors import InvalidRequest
from ...sampling.grammar import Source, json_source
from ...text.parts import Place
from ...text.reasoning import ReasoningFormat
from ...text.schemas import ANNOTATIONS, Schema, enforceable, followed, standing_alone
from ...text.tools.calls import Tool
from ...text.tools.formats import ANY_SPACE, CALL_NUMBER, Pairs, ToolCallConfig

_GAP = r"/[ \n]{1,4}/?"
_ANY_TEXT = "/(?s:.*)/"
_PLACEHOLDERS = {CALL_NUMBER: "/[0-9]{1,4}/", ANY_SPACE: r"/[ \n\t]{1,12}/?"}
_COMMA = "/, ?/"
_BITS = 64  # of the parameter that a rule can have
_REORDERED_DEPTH = 5
_UNCONSTRAINING = ANNOTATIONS | {"type", "$defs", "definitions"}


class ReplyGrammar:
    """Writes rules in llguidance's Lark notation. Tags are text in it, even those that are control tokens."""

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._parts: dict[str, Source] = {}
        self._literals: list[str] = []

    @property
    def markup(self) -> str:
        """All the fixed text in the rules. The control tokens that it names must be open to the grammar."""
        return "\n".join(self._literals)

    def structured(
        self, place: Place, thoughts: ReasoningFormat | None, answer: Source | None, calling: ToolCallConfig | None
    ) -> list[Source]:
        """The grammar of a reply that stands at `place`, and must go on to `answer` or to calls."""
        bodies = []
        if answer:
            header = thoughts.answer_header if thoughts and place is not Place.ANSWER else ""
            bodies.append(f"{self._literal(header)} {self._part(answer)}")
        if calling:
            before, _ = calling.format.around_calls()
            calls = self._rest_of_block(calling, self._arguments_of(calling, calling.tools.values()))
            bodies.append(f"{self._literal(before)} {calls}")
        lead = ""
        if thoughts and place in (Place.START, Place.THOUGHT):
            lead = f"{self._text_until(thoughts.closer)} {self._literal(thoughts.turn_header) or _GAP}"
            if place is Place.START:
                lead = f"({_GAP} {self._literal(thoughts.opener)} {lead})?"
        return self._sources(f"{lead} ({' | '.join(bodies)})")

    def free_with_strict_calls(
        self, place: Place, thoughts: ReasoningFormat | None, calling: ToolCallConfig
    ) -> list[Source]:
        """The grammar of a reply that may say anything, but in which a call to a strict tool fits its schema."""
        call_format = calling.format
        tools = [tool if tool.is_strict else tool.loosened() for tool in calling.tools.values()]
        arguments = self._arguments_of(calling, tools)
        blocks = []
        before, _ = call_format.around_calls()
        if before:
            opener = call_format.tags[0].opener
            rest = f"{self._literal(before.removeprefix(opener))} {self._rest_of_block(calling, arguments)}"
            blocks.append(f"{self._text_until(opener)} {rest}")
        for form in () if before else call_format.loose_calls or [call_format.call]:
            opener = self._opener_of(form, calling)
            start = self._rule(self._literal(opener), "[lazy]") if call_format.only_if else self._text_until(opener)
            blocks.append(f"{start} {self._call(form.removeprefix(opener), arguments)}")
        body = f"({' | '.join(blocks)})* {_ANY_TEXT}"
        if thoughts and place is Place.THOUGHT:
            body = f"{self._text_until(thoughts.closer)} {body}"
        elif thoughts and place is Place.START:
            opening = self._rule(rf"/\s*/ {self._literal(thoughts.opener)}", "[lazy]")
            body = f"({opening} {self._text_until(thoughts.closer)})? {body}"
        return self._sources(body)

    @staticmethod
    def _opener_of(form: str, calling: ToolCallConfig) -> str:
        """The start of a call's `form`, after which nothing but a call can follow."""
        if calling.format.only_if:
            return "".join(form.partition('"name"')[:2])
        return next(tags.opener for tags in calling.format.tags if form.startswith(tags.opener))

    def _sources(self, start: str) -> list[Source]:
        parts = [{**source, "name": f"part_{number}"} for number, source in enumerate(self._parts.values())]
        return [{"lark_grammar": "\n".join([f"start: {start}", *self._rules])}, *parts]

    def _rest_of_block(self, calling: ToolCallConfig, arguments: Mapping[str, str]) -> str:
        """Its calls and its end. The lexer is greedy, so white space that may lead to either is a lexeme of its own."""
        calls = call = self._call(calling.format.call, arguments)
        separator = calling.format.separator
        if calling.parallel and separator is not None:
            calls += f" ({_GAP if separator.isspace() else self._literal(separator)} {call})*"
        _, after = calling.format.around_calls()
        return f"{calls} {_GAP if after[:1].isspace() else ''} {self._literal(after.lstrip())}"

    def _call(self, form: str, arguments: Mapping[str, str]) -> str:
        """One call in this form, to any of the tools."""
        before, after = form.split("ARGUMENTS")
        calls = [f"{self._literal(before.replace('NAME', name))} {rule}" for name, rule in arguments.items()]
        return self._rule(f"({' | '.join(calls)}) {self._literal(after)}")

    def _arguments_of(self, calling: ToolCallConfig, tools: Iterable[Tool]) -> dict[str, str]:
        """The rule for each tool's arguments."""
        pairs = calling.format.pairs
        rules = {}
        for tool in tools:
            if pairs:
                members = {name: self._pair(tool, name, pairs) for name in tool.properties}
                rules[tool.name] = self._in_any_order(members, tool.parameters, self._literal(pairs.separator))
            else:
                # JSON Schema allows any further key unless told otherwise, which a function's author seldom means.
                closed = {"additionalProperties": False} if "properties" in tool.parameters else {}
                rules[tool.name] = self._json({"type": "object", **closed, **tool.parameters}, tool.parameters)
        return rules

    def _pair(self, tool: Tool, name: str, pairs: Pairs) -> str:
        """A parameter with its value, and what follows that."""
        types, choices = tool.types_of(name), tool.string_choices(name)
        key, string_key = (self._literal(pairs.before(name, is_string)) for is_string in (False, True))
        if pairs.quote is None or "string" not in types or choices == []:
            return f"{key} {self._json(tool.properties[name], tool.parameters)} {self._literal(pairs.after_value)}"
        closer = pairs.quote + pairs.after_value
        if choices:
            values = [self._literal(pairs.quote + choice + closer) for choice in choices]
        else:
            # The reader ends the value at the tag, with or without the line breaks around it.
            tag = closer.strip()
            gap, _, rest = closer.partition(tag)
            patterns = tool.string_patterns(name)
            text = self._matching(patterns, gap, tag) if patterns else self._text_until(tag)
            values = [f"{self._literal(pairs.quote)} {text} {self._literal(rest)}"]
        forms = [f"{string_key} ({' | '.join(values)})"]
        if "null" in types and (choices or pairs.quote or key != string_key):  # bare text can say null as it is
            forms.append(f"{key} {self._literal('null' + pairs.after_value)}")
        return " | ".join(forms)

    def _json(self, schema: Schema, whole: Schema, depth: int = _REORDERED_DEPTH) -> str:
        """llguidance keeps an object's keys in order, so a model that skipped an optional one could not go back."""
        if not _has_optional_keys(schema, whole, depth):
            return self._part(json_source(enforceable(standing_alone(schema, whole))))
        schema = followed(schema, whole)
        inner = [self._json(child, whole, depth - 1) for child in _children(schema)]
        if "anyOf" in schema:
            return self._rule(" | ".join(inner))
        if "items" in schema:
            return self._rule(f'"[" ({inner[0]} ({_COMMA} {inner[0]})*)? "]"')
        members = {
            name: f"{self._literal(json.dumps(name, ensure_ascii=False))} /: ?/ {rule}"
            for name, rule in zip(schema["properties"], inner, strict=True)
        }
        return self._rule(f'"{{" {self._in_any_order(members, schema, _COMMA)} "}}"')

    def _in_any_order(self, members: Mapping[str, str], schema: Schema, separator: str) -> str:
        """Each member at most once, and the required ones without fail. A bit for each says that it has been."""
        required = [name for name in members if name in _required(schema)]
        if len(required) > _BITS:
            raise InvalidRequest(f"tools cannot be used: an object has more than {_BITS} required keys")
        rules = [self._rule(members[name]) for name in dict.fromkeys([*required, *members])]
        if not rules:
            return ""
        later = f"rule_{len(self._rules)}"
        as_first = [] if required else ['""']
        as_later = [f'"" %if is_ones([0:{len(required)}])' if required else '""']
        for bit, rule in enumerate(rules):
            has_bit = bit < _BITS
            as_first.append(f"{rule} {later}::{has_bit << bit:#x}")
            state = f"set_bit({bit}) %if bit_clear({bit})" if has_bit else "_"
            as_later.append(f"{separator} {rule} {later}::{state}")
        self._rule("\n | ".join(as_later), "::_")
        return self._rule(" | ".join(as_first))

    def _text_until(self, tag: str) -> str:
        return self._rule(f"{_ANY_TEXT} {self._literal(tag)}", "[lazy]")

    def _matching(self, patterns: list[str], gap: str, tag: str) -> str:
        """Text that fits all the `patterns` and lacks `tag`, and then `gap` and `tag`. Capitals make it one lexeme."""
        conditions = ["/" + re.sub(r"\\.|[/\n]", _for_lark, pattern) + "/" for pattern in patterns]
        conditions.append(f"~({_ANY_TEXT} {self._literal(tag)} {_ANY_TEXT})")
        name = f"TEXT_{len(self._rules)}"
        self._rules.append(f"{name}: ({' & '.join(conditions)}) {self._literal(gap + tag)}")
        return name

    def _rule(self, expansion: str, options: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {expansion}")
        return name

    def _part(self, source: Source) -> str:
        text = json.dumps(source)
        self._parts.setdefault(text, source)
        return f"@part_{list(self._parts).index(text)}"

    def _literal(self, text: str) -> str:
        self._literals.append(text)
        pieces = filter(None, re.split(f"([{''.join(_PLACEHOLDERS)}])", text))
        return " ".join(_PLACEHOLDERS.get(piece) or json.dumps(piece, ensure_ascii=False) for piece in pieces)


def _for_lark(found: re.Match[str]) -> str:
    return {"/": r"\/", "\n": r"\n"}.get(found[0], found[0])


def _children(schema: Schema) -> list[Schema]:
    """The schemas inside a plain object, array or union. There are none if it says more than the rules here can."""
    keywords = schema.keys() - _UNCONSTRAINING
    children: object = []
    if schema.get("type") == "object" and keywords <= {"properties", "required", "additionalProperties"}:
        properties = schema.get("properties")
        is_closed = not schema.get("additionalProperties") and schema.get("additionalProperties") != {}
        if isinstance(properties, Mapping) and is_closed and all(name in properties for name in _required(schema)):
            children = list(properties.values())
    elif schema.get("type") == "array" and keywords == {"items"}:
        children = [schema["items"]]
    elif "type" not in schema and keywords == {"anyOf"}:
        children = schema["anyOf"]
    return children if isinstance(children, list) and all(isinstance(child, Mapping) for child in children) else []


def _has_optional_keys(schema: Schema, whole: Schema, depth: int) -> bool:
    schema = followed(schema, whole)
    children = _children(schema) if depth else []
    if "properties" in schema and len(children) > max(1, len(_required(schema))):
        return True
    return any(_has_optional_keys(child, whole, depth - 1) for child in children)


def _required(schema: Schema) -> list[str]:
    required = schema.get("required")
    return [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
