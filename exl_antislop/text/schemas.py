"""Reads JSON schemas as zod and pydantic write them, and rewrites them into what llguidance takes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Schema = Mapping[str, Any]

ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated", "$comment", "$schema", "$id"})
# Any other format is only an annotation, as JSON Schema has it.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


def enforceable(schema: Schema) -> Schema:
    """No grammar can say `uniqueItems`, so that is dropped here, and unique_items.py enforces it."""

    def simplified(node: Schema) -> Schema:
        kept = {key: value for key, value in node.items() if key not in ANNOTATIONS and key != "uniqueItems"}
        if "format" in kept and kept["format"] not in _FORMATS:
            del kept["format"]
        return _without_property_names(kept, schema) if "propertyNames" in kept else kept

    return _rewritten(schema, simplified)


def standing_alone(part: Schema, whole: Schema) -> Schema:
    """A part of a schema, with the whole inside it for its references to point into."""

    def moved(node: Schema) -> Schema:
        reference = node.get("$ref")
        is_local = isinstance(reference, str) and reference.startswith("#")
        return {**node, "$ref": "#/$defs/whole" + node["$ref"][1:]} if is_local else node

    alone = _rewritten(part, moved)
    return part if alone == part else {**alone, "$defs": {"whole": _rewritten(whole, moved)}}


def followed(node: Schema, whole: Schema) -> Schema:
    """What a bare reference points to. Any other schema is returned as it is."""
    target = _target(node["$ref"], whole) if node.keys() - ANNOTATIONS == {"$ref"} else None
    return target if isinstance(target, Mapping) else node


def alternatives(node: object, whole: Schema) -> Iterator[Schema]:
    """The plain schemas behind unions and references."""
    unread = [node]
    references = set()
    while unread:
        schema = unread.pop()
        if not isinstance(schema, Mapping):
            continue
        own_type = {"type": schema["type"]} if "type" in schema else {}
        match schema:
            case {"$ref": str(reference)}:
                if reference not in references:
                    references.add(reference)
                    unread.append(_target(reference, whole))
            case {"anyOf": list(options)} | {"oneOf": list(options)} | {"allOf": [_] as options}:
                unread += [{**own_type, **option} for option in options if isinstance(option, Mapping)]
            case _:
                yield schema


def inside(schemas: list[Schema], position: int | str, whole: Schema) -> list[Schema]:
    """The plain schemas of an array's item or an object's value, given those of the array or the object."""
    found: list[Schema] = []
    for schema in schemas:
        listed = schema.get("prefixItems" if isinstance(position, int) else "properties")
        by_position = dict(enumerate(listed)) if isinstance(listed, list) else listed
        others = schema.get("items" if isinstance(position, int) else "additionalProperties")
        found += alternatives(by_position.get(position, others) if isinstance(by_position, Mapping) else others, whole)
    return found


def _target(reference: object, whole: Schema) -> object:
    root, *keys = str(reference).split("/")
    target: object = whole if root == "#" else None
    for key in keys:
        container = {str(index): item for index, item in enumerate(target)} if isinstance(target, list) else target
        target = container.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(container, Mapping) else None
    return target


def _without_property_names(node: Schema, whole: Schema) -> Schema:
    """A record's keys, said with the keywords for properties. A form that they cannot say is left, to be refused."""
    rest = {key: value for key, value in node.items() if key != "propertyNames"}
    given = followed(node["propertyNames"], whole) if isinstance(node["propertyNames"], Mapping) else {"not": {}}
    names = {key: value for key, value in given.items() if key not in ANNOTATIONS and key != "type"}
    if not names:
        return rest
    if rest.get("properties") or rest.get("patternProperties"):
        return node
    values, closed = rest.get("additionalProperties", True), {**rest, "additionalProperties": False}
    if names.keys() == {"enum"} and isinstance(names["enum"], list):
        return closed | {"properties": dict.fromkeys(map(str, names["enum"]), values)}
    if names.keys() == {"pattern"}:
        return closed | {"patternProperties": {str(names["pattern"]): values}}
    if names.keys() <= {"minLength", "maxLength"}:
        pattern = rf"^[\s\S]{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$"
        return closed | {"patternProperties": {pattern: values}}
    return node


def _rewritten(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """`change` is applied to every schema in `node`, the innermost first."""

    def each(value: object) -> object:
        if isinstance(value, list):
            return [each(item) for item in value]
        return _rewritten(value, change) if isinstance(value, Mapping) else value

    copy = dict(node)
    for key, value in node.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = each(value)
        elif key in _HOLD_SCHEMAS_BY_NAME and isinstance(value, Mapping):
            copy[key] = {name: each(schema) for name, schema in value.items()}
    return change(copy)
