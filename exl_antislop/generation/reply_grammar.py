"""The grammar of a whole reply: a free thought, and then a structured answer or tool calls."""

import json
from collections.abc import Mapping

from ..sampling.grammar import Source, json_source
from ..text.parts import Calling, Place
from ..text.thoughts import ThoughtFormat
from ..text.tools.calls import Schema, Tool
from ..text.tools.formats import Pairs

_GAP = r"/[ \n]{1,4}/?"
_ANY_TEXT = "/(?s:.*)/"


class ReplyGrammar:
    """Writes rules in llguidance's Lark notation. Tags are text in it, even those that are control tokens."""

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._parts: list[Source] = []
        self._literals: list[str] = []

    @property
    def markup(self) -> str:
        """All the fixed text in the rules. The control tokens that it names must be open to the grammar."""
        return "\n".join(self._literals)

    def sources(
        self, place: Place, thoughts: ThoughtFormat | None, answer: Source | None, calling: Calling | None
    ) -> list[Source]:
        """The grammar of a reply that stands at `place`, and must go on to `answer` or to calls."""
        bodies = []
        if answer:
            headers = thoughts.answer_headers if thoughts and place is not Place.ANSWER else ()
            header = f"({' | '.join(map(self._literal, headers))})" if headers else ""
            bodies.append(f"{header} {self._part(answer)}")
        if calling:
            bodies.append(self._calls(calling))
        start = f"start: {self._lead(place, thoughts)} ({' | '.join(bodies)})"
        return [{"lark_grammar": "\n".join([start, *self._rules])}, *self._parts]

    def _lead(self, place: Place, thoughts: ThoughtFormat | None) -> str:
        """What may come before the answer or the calls."""
        if thoughts is None or place not in (Place.START, Place.THOUGHT):
            return ""
        after = self._literal(thoughts.turn_header) or _GAP
        rest = f"{self._text_until(thoughts.closer)} {after}"
        if place is Place.THOUGHT:
            return rest
        return f"({_GAP} {self._literal(thoughts.opener)} {rest})?"

    def _calls(self, calling: Calling) -> str:
        call_format = calling.format
        forms = []
        for tool in calling.tools.values():
            if call_format.pairs:
                arguments = self._pairs(tool, call_format.pairs)
            else:
                arguments = self._part(json_source(_closed(tool.parameters)))
            before, after = call_format.around_arguments(tool.name)
            forms.append(f"{self._literal(before)} {arguments} {self._literal(after)}")
        calls = call = self._rule(" | ".join(forms))
        if calling.parallel and call_format.separator is not None:
            separator = _GAP if call_format.separator.isspace() else self._literal(call_format.separator)
            calls = f"{call} ({separator} {call})*"
        before, after = call_format.around_calls()
        return f"{self._literal(before)} {calls} {self._literal(after)}"

    def _pairs(self, tool: Tool, pairs: Pairs) -> str:
        """The parameters in the schema's order. One that is not required may be left out."""
        required = tool.parameters.get("required")
        separator = self._literal(pairs.separator)
        # Built from the end: the remaining pairs if none has been written yet, and if one has.
        as_first = as_later = ""
        for name in reversed(tool.properties):
            key = self._literal(pairs.before_value.replace("KEY", name))
            pair = self._rule(f"{key} {self._value(tool, name, pairs)}")
            if isinstance(required, list) and name in required:
                as_first = self._rule(f"{pair} {as_later}")
                as_later = self._rule(f"{separator} {pair} {as_later}")
            else:
                as_first = self._rule(f"{pair} {as_later} | {as_first}")
                as_later = self._rule(f"({separator} {pair})? {as_later}")
        return as_first

    def _value(self, tool: Tool, name: str, pairs: Pairs) -> str:
        """A parameter's value, with what follows it."""
        types, choices = tool.types_of(name), tool.string_choices(name)
        if pairs.quote is None or "string" not in types or choices == []:
            # Its references point into the whole of the tool's schema.
            definitions = {key: value for key, value in tool.parameters.items() if key in ("$defs", "definitions")}
            source = json_source({**definitions, **tool.properties[name]})
            return f"{self._part(source)} {self._literal(pairs.after_value)}"
        closer = pairs.quote + pairs.after_value
        if choices:
            forms = [self._literal(pairs.quote + choice + closer) for choice in choices]
        else:
            # The reader ends the value at the tag, with or without the line breaks around it.
            tag = closer.strip()
            forms = [f"{self._literal(pairs.quote)} {self._text_until(tag)} {self._literal(closer.partition(tag)[2])}"]
        if "null" in types and (choices or pairs.quote):  # free text without quotes can say null as it is
            forms.append(self._literal("null" + pairs.after_value))
        return f"({' | '.join(forms)})"

    def _text_until(self, tag: str) -> str:
        return self._rule(f"{_ANY_TEXT} {self._literal(tag)}", options="[lazy]")

    def _rule(self, expansion: str, options: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {expansion}")
        return name

    def _part(self, source: Source) -> str:
        name = f"part_{len(self._parts)}"
        self._parts.append({**source, "name": name})
        return f"@{name}"

    def _literal(self, text: str) -> str:
        self._literals.append(text)
        return json.dumps(text, ensure_ascii=False) if text else ""


def _closed(parameters: Schema) -> Mapping[str, object]:
    """JSON Schema allows any further key unless told otherwise, which the author of a function seldom means."""
    if "properties" in parameters:
        return {"type": "object", "additionalProperties": False, **parameters}
    return {"type": "object", **parameters}
