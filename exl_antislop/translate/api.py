"""Translates a whole chapter, script or folder."""

from pathlib import Path
from typing import Any, get_type_hints

import pydantic

from ..engine.engine import Engine
from ..errors import InvalidRequest, shown
from ..fields import Keywords
from ..files import PathLike
from .models import Model
from .options import FileOptions
from .proposal import check_proposal
from .runner import Report
from .script import translate_texts
from .task import parse_task
from .text.files import is_text_file, is_text_folder

_LISTS = ("redo", "placeholders", "styles", "fonts")
_SET_BY_THE_JOB = ("regions", "keep", "context")


def translate_file(
    model: Engine | Model, path: PathLike, source_language: str, target_language: str, **options: Any
) -> Report:
    """Do what `exl-antislop translate` does, with its flags as keywords. docs/translate.md lists them."""
    from .comics.export import ComicOptions  # this imports the image libraries

    def take(kind: type) -> Keywords:
        hints = get_type_hints(kind, localns={"ComicOptions": ComicOptions})
        names = [name for name in hints if name in options and name not in ("input", "task", "open_model", "comics")]
        return {name: _checked(name, value, hints[name]) for name in names if (value := options.pop(name)) is not None}

    given = {"parallel": model.slots if isinstance(model, Engine) else 1, **take(FileOptions)}
    comics = ComicOptions(**take(ComicOptions))
    task = {"source_language": source_language, "target_language": target_language, **options}
    name = [getattr(model, "model", None), None]
    return run(FileOptions(Path(path), task, lambda: model, name, comics=comics, **given))


def _checked(name: str, value: object, hint: Any) -> Any:
    """A list of one may be given as its item."""
    if name in _LISTS and isinstance(value, (str, Path)):
        value = [value]
    try:
        return pydantic.TypeAdapter(hint).validate_python(value)
    except pydantic.ValidationError as error:
        raise InvalidRequest(f"{name}: {error.errors()[0]['msg'].lower()}, got {shown(value)}") from None


def run(options: FileOptions) -> Report:
    """Everything is checked before the model is loaded."""
    if unusable := [name for name in _SET_BY_THE_JOB if name in options.task]:
        raise InvalidRequest(f"{unusable[0]} is for one page; a file brings its own")
    if options.parallel < 1:
        raise InvalidRequest(f"parallel must be at least 1, got {options.parallel}")
    parse_task({"regions": [], **options.task})
    options.job([])
    if options.propose_glossary:
        check_proposal(options, options.propose_glossary)
    is_text = is_text_folder if options.input.is_dir() else is_text_file
    if options.text or is_text(options.input, options.encoding):
        return translate_texts(options)

    from .comics.chapter import translate_pages  # text need not wait for the image libraries

    return translate_pages(options)
