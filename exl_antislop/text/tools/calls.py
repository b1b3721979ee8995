"""A tool that a request offers, and a call to it."""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..schemas import Schema, alternatives

ID_LENGTH = 9  # Mistral's templates take no other

_ANCHOR = re.compile(r"(?:^|(?<=[(|]))\^|(?<!\\)\$(?=[)|]|\Z)")
_TYPES = {"string", "number", "integer", "boolean", "null", "array", "object"}


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    parameters: Schema  # the JSON schema of its arguments
    definition: Mapping[str, object]  # in OpenAI's form, which is what templates read

    @cached_property
    def properties(self) -> dict[str, Schema]:
        """Each parameter's schema."""
        properties = self.parameters.get("properties")
        if not isinstance(properties, Mapping):
            return {}
        return {name: schema if isinstance(schema, Mapping) else {} for name, schema in properties.items()}

    @property
    def is_strict(self) -> bool:
        """Whether every call must fit the schema, also one that the model makes of its own accord."""
        function = self.definition["function"]
        return isinstance(function, Mapping) and function.get("strict") is True

    def loosened(self) -> "Tool":
        """This tool, with nothing asked of its parameters but their types."""
        types = {name: sorted(self.types_of(name) & _TYPES) for name in self.properties}
        properties = {name: {"type": names} if names else {} for name, names in types.items()}
        return replace(self, parameters={"properties": properties} if properties else {})

    def types_of(self, parameter: str) -> set[str]:
        """The JSON types that a parameter's schema names. It is empty if the schema names none."""
        return {name for schema in self._alternatives(parameter) for name in _types(schema)}

    def string_choices(self, parameter: str) -> list[str] | None:
        """The strings that a parameter may be, or None if its schema does not list them."""
        choices = []
        for schema in self._alternatives(parameter):
            values = _listed_values(schema)
            if values is not None:
                choices += [value for value in values if isinstance(value, str)]
            elif "string" in _types(schema):
                return None
        return choices

    def string_patterns(self, parameter: str) -> list[str]:
        """Regexes that the whole of a string must match, for its `pattern` and its limits on length."""
        strings = [schema for schema in self._alternatives(parameter) if "string" in _types(schema)]
        schema = strings[0] if strings else {}
        patterns = []
        if schema.keys() & {"minLength", "maxLength"}:
            patterns.append(f"(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})")
        if isinstance(pattern := schema.get("pattern"), str):
            before, after = ("" if anchor in pattern else "(?s:.*)" for anchor in ("^", "$"))
            patterns.append(f"{before}(?:{_ANCHOR.sub('', pattern)}){after}")
        return patterns

    def _alternatives(self, parameter: str) -> Iterator[Schema]:
        return alternatives(self.properties.get(parameter), self.parameters)


def _types(schema: Schema) -> set[str]:
    values = _listed_values(schema)
    if values is not None and all(value is None or isinstance(value, str) for value in values):
        return {"null" if value is None else "string" for value in values}
    match schema:
        case {"type": str(name)}:
            return {name}
        case {"type": list(names)}:
            return {str(name) for name in names}
    return set()


def _listed_values(schema: Schema) -> list[object] | None:
    match schema:
        case {"enum": list(values)}:
            return values
        case {"const": value}:
            return [value]
    return None


def new_call_id() -> str:
    """A random id that every template takes."""
    return secrets.token_hex(ID_LENGTH)[:ID_LENGTH]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole, well-formed call to one of the request's tools. The `tool` message with its result quotes `id`."""

    name: str
    arguments: dict[str, object]
    id: str = field(default_factory=new_call_id, compare=False)


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """The next piece of a call's `arguments`, as JSON text. `index` counts the reply's calls from 0."""

    index: int
    id: str
    name: str
    arguments: str
