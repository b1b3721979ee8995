"""A tool that a request offers, and a call to it."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

ID_LENGTH = 9  # Mistral's templates take no other

Schema = Mapping[str, object]


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    parameters: Schema  # the JSON schema of its arguments
    definition: Mapping[str, object]  # in OpenAI's form, which is what templates read

    @property
    def properties(self) -> dict[str, Schema]:
        """Each parameter's schema."""
        properties = self.parameters.get("properties")
        if not isinstance(properties, Mapping):
            return {}
        return {name: schema if isinstance(schema, Mapping) else {} for name, schema in properties.items()}

    def types_of(self, parameter: str) -> set[str]:
        """The JSON types that a parameter's schema names. It is empty if the schema names none."""
        return _types(self.properties.get(parameter, {}))


def _types(schema: Schema) -> set[str]:
    match schema:
        case {"type": str(name)}:
            return {name}
        case {"type": list(names)}:
            return {str(name) for name in names}
        case {"enum": list(values)} if all(isinstance(value, str) for value in values):
            return {"string"}
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return {name for option in options if isinstance(option, Mapping) for name in _types(option)}
    return set()


def _new_id() -> str:
    return secrets.token_hex(ID_LENGTH)[:ID_LENGTH]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole, well-formed call to one of the request's tools. The `tool` message with its result quotes `id`."""

    name: str
    arguments: dict[str, object]
    id: str = field(default_factory=_new_id, compare=False)
