"""Makes a flag of each described field of `LoadOptions`."""

import argparse
from collections.abc import Callable, Iterable
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ..backends.registry import BACKENDS, backends_taking
from ..fields import Keywords, Metavar, plain_type
from ..models.options import LoadOptions

_FLAG_FIELDS = {name: field for name, field in LoadOptions.model_fields.items() if field.description}
_SPELLED_WITH_UNDERSCORES = ("load_in_4bit", "load_in_8bit")  # as antislop-sampler has them


def dashed(name: str) -> str:
    """The flag for an option or a setting."""
    return "--" + name.replace("_", "-")


def add_load_option_flags(add_argument: Callable[..., object], names: Iterable[str] = _FLAG_FIELDS) -> None:
    """Add the flags. Their ranges are checked later, by `Engine.load`."""
    for name in names:
        field = _FLAG_FIELDS[name]
        spellings = [dashed(name)]
        if name in _SPELLED_WITH_UNDERSCORES:
            spellings.append(f"--{name}")
        keywords = {"choices": BACKENDS} if name == "backend" else value_keywords(field)
        add_argument(*spellings, help=_help(name, field), **keywords)


def given_load_options(args: argparse.Namespace) -> dict[str, object]:
    """The options whose flags were given."""
    return {name: getattr(args, name) for name in _FLAG_FIELDS if getattr(args, name) is not None}


def _help(name: str, field: FieldInfo) -> str | None:
    backends = backends_taking(name)
    if len(backends) == len(BACKENDS):
        return field.description
    return f"{', '.join(backends)}: {field.description}"


def value_keywords(field: FieldInfo) -> Keywords:
    """What argparse must know of a field's value. Anything but a switch, a choice or a number stays text."""
    kind = plain_type(field.annotation)
    keywords: Keywords = {}
    if kind is bool:
        keywords.update(action="store_const", const=True)
    elif kind is int:
        keywords.update(type=int, metavar="N")
    elif kind is float:
        keywords.update(type=float, metavar="X")
    elif get_origin(kind) is tuple and get_args(kind)[0] is str:
        keywords.update(action="append")
    elif get_origin(kind) is Literal:
        keywords.update(choices=get_args(kind))
    for marker in field.metadata:
        if isinstance(marker, Metavar):
            keywords.update(metavar=marker.text)
    return keywords
