"""Enforces a schema's `uniqueItems`, which no grammar can: in an answer, a repeated item is a ban."""

import json
from dataclasses import dataclass, field

from .matches import Match
from .schemas import Schema, alternatives, inside
from .tools.partial_json import JSON_MARK

RULE = "uniqueItems"  # the `match` of such a rewind


@dataclass
class _Container:
    """An array or an object that is open."""

    schemas: list[Schema]
    position: int | str  # the index or the key that is being written
    separator: int  # the offset of the bracket or comma before that
    items: list[object] = field(default_factory=list)

    @property
    def is_set(self) -> bool:
        return isinstance(self.position, int) and _asks_for_a_set(self.schemas)


def repeated_items(text: str, schema: Schema) -> tuple[list[Match], int]:
    """The repeats in the start of a JSON text, each from the comma before it, and where another may yet start."""
    matches = []
    containers: list[_Container] = []
    string = '""'
    for mark in JSON_MARK.finditer(text):
        last = containers[-1] if containers else None
        if mark[0] in "[{":
            schemas = inside(last.schemas, last.position, schema) if last else list(alternatives(schema, schema))
            containers.append(_Container(schemas, 0 if mark[0] == "[" else "", mark.start()))
        elif mark[0].startswith('"'):
            string = mark[0]
        elif last and mark[0] == ":":
            last.position = json.loads(string)
        elif last:
            if last.is_set and (written := text[last.separator + 1 : mark.start()].strip()):
                if (item := json.loads(written)) in last.items:
                    matches.append(Match(mark.end(), last.separator, 0.0, RULE))
                last.items.append(item)
            last.separator = mark.start()
            if isinstance(last.position, int):
                last.position += 1
            if mark[0] != ",":
                containers.pop()
    return matches, min((container.separator for container in containers if container.items), default=len(text))


def without_repeats(value: object, schemas: list[Schema], whole: Schema) -> object:
    """A tool's arguments, with each array that stands for a set made one."""
    if isinstance(value, dict):
        return {key: without_repeats(item, inside(schemas, key, whole), whole) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [without_repeats(item, inside(schemas, index, whole), whole) for index, item in enumerate(value)]
    if not _asks_for_a_set(schemas):
        return items
    return list({json.dumps(item, sort_keys=True): item for item in items}.values())


def has_sets(schema: Schema) -> bool:
    """Whether any of this is needed."""
    return f'"{RULE}": true' in json.dumps(schema, default=str)


def _asks_for_a_set(schemas: list[Schema]) -> bool:
    return any(schema.get(RULE) is True for schema in schemas)
