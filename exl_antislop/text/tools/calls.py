"""A tool that a request offers, and a call to it."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

ID_LENGTH = 9  # Mistral's templates take no other

Schema = Mapping[str, object]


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

    def _alternatives(self, parameter: str) -> Iterator[Schema]:
        """The plain schemas behind a parameter's unions and references, such as pydantic writes."""
        unread: list[object] = [self.properties.get(parameter)]
        followed = set()
        while unread:
            schema = unread.pop()
            if not isinstance(schema, Mapping):
                continue
            own_type = {"type": schema["type"]} if "type" in schema else {}
            match schema:
                case {"$ref": str(reference)}:
                    if reference not in followed:
                        followed.add(reference)
                        unread.append(self._referred_to(reference))
                case {"anyOf": list(options)} | {"oneOf": list(options)} | {"allOf": [_] as options}:
                    unread += [{**own_type, **option} for option in options if isinstance(option, Mapping)]
                case _:
                    yield schema

    def _referred_to(self, reference: str) -> object:
        target: object = self.parameters
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        return target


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


def _new_id() -> str:
    return secrets.token_hex(ID_LENGTH)[:ID_LENGTH]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole, well-formed call to one of the request's tools. The `tool` message with its result quotes `id`."""

    name: str
    arguments: dict[str, object]
    id: str = field(default_factory=_new_id, compare=False)
