"""Runs a chat template with what transformers gives one, in Jinja's immutable sandbox."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from ..errors import InvalidRequest, first_line


def run_template(template: str, variables: Mapping[str, object]) -> str:
    """A template comes with a download, so it sees only a JSON copy of `variables`, and none of their methods."""
    try:
        data = json.loads(json.dumps({"tools": None, "documents": None, **variables}, default=_as_json))
        return _compiled(template).render(data)
    except Exception as error:  # a template is a program, and may raise anything
        raise InvalidRequest(f"the model's chat template refuses these messages: {first_line(error)}") from None


@lru_cache(maxsize=8)
def _compiled(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json  # Jinja's own escapes HTML, and sorts the keys
    helpers: dict[str, Callable[..., object]] = {
        "raise_exception": _raise,
        "strftime_now": lambda form: datetime.now().strftime(form),
        "dict": lambda *pairs, **named: dict(*pairs, **named),  # the type's own methods would get past the sandbox
        "namespace": _PublicNamespace,
    }
    return environment.from_string(template, globals=helpers)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _PublicNamespace(Namespace):
    """Code outside the sandbox would take an attribute such as `__html__` for one of Python's hooks, and call it."""

    def __init__(self, /, *pairs: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*pairs, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            _raise(f"a namespace cannot hold {name}")
        Namespace.__setitem__(self, name, value)


def _to_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    layout = {name: options[name] for name in ("separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, default=list, **layout)  # or a `map`


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
