"""Reads the options of `serve` from their three sources: flags over the environment over the config file."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from exl_antislop.errors import InvalidFile, shown
from exl_antislop.fields import Keywords, plain_type, suggestion
from exl_antislop.files import naming_the_file, parse_yaml, read_text, without_code_fence

from .options import ServeOptions, checked, section

logger = logging.getLogger("exl_antislop")

_PREFIX = "EXL_ANTISLOP_"
_OTHER_VARIABLES = ("config", "cpu", "debug")
_PATHS = ("models_dir", "slop", "regex_file", "chat_template", "game_glossary", "cache_dir")
_PATHS_OR_NAMES = ("model", "draft_model", "lora", "embedding_model")  # or hub ids, or names in models_dir


@dataclass(frozen=True)
class Sources:
    """The options that were given, each source checked by itself. A model's own section ranks between the two."""

    file: Keywords
    overrides: Keywords  # the flags, over the environment

    @property
    def merged(self) -> Keywords:
        """Each option, from the highest source that gives it."""
        return self.file | self.overrides


def read_sources(flags: Keywords, config_path: str | None) -> Sources:
    """Add the environment and the config file to the flags that were given."""
    overrides = _from_environment(os.environ) | checked(ServeOptions, flags)
    config_path = config_path or os.environ.get(_PREFIX + "CONFIG")
    file = _from_file(Path(config_path).expanduser(), overrides.get("encoding")) if config_path else {}
    return Sources(file, overrides)


def _from_environment(environment: Mapping[str, str]) -> Keywords:
    options: Keywords = {}
    for variable, text in environment.items():
        name = variable.removeprefix(_PREFIX).lower()
        if not variable.startswith(_PREFIX) or not text or name in _OTHER_VARIABLES:
            continue
        if name not in ServeOptions.model_fields:
            known = [_PREFIX + option.upper() for option in ServeOptions.model_fields]
            logger.warning("%s is not an option, and is ignored%s", variable, suggestion(variable, known))
            continue
        with naming_the_file(f"${variable}"):
            options |= checked(ServeOptions, {name: _variable_value(name, text)})
    return options


def _variable_value(name: str, text: str) -> object:
    """Text is taken as it stands. A number, a switch, a [list] or a {section} is spelled as in the file."""
    kind = plain_type(ServeOptions.model_fields[name].annotation)
    if kind is bool and text in ("0", "1"):
        return text == "1"
    if kind in (bool, int, float) or (kind is not str and text.startswith(("[", "{"))):
        return parse_yaml(text)
    return text


def _from_file(path: Path, encoding: str | None) -> Keywords:
    with naming_the_file(path):
        content = parse_yaml(without_code_fence(read_text(path, encoding)))
        if content is None:
            return {}
        if not isinstance(content, dict):
            raise InvalidFile(f'expected YAML, with "key: value" lines, got {shown(content)}')
        given = {name: value for name, value in section(content).items() if value is not None}
        options = _with_paths_from(path.parent, checked(ServeOptions, given))
    if "lists" in options:
        options["lists"] = {name: _path_from(path.parent, file) for name, file in options["lists"].items()}
    if "models" in options:
        options["models"] = {name: _with_paths_from(path.parent, own) for name, own in options["models"].items()}
    return options


def _with_paths_from(folder: Path, options: Keywords) -> Keywords:
    """A relative path starts at the config file, so that it means the same wherever the server is started."""
    resolved = dict(options)
    for name, value in options.items():
        is_model_path = name in _PATHS_OR_NAMES and value and Path(_path_from(folder, value)).exists()
        if is_model_path or (name in _PATHS and value):
            resolved[name] = _path_from(folder, value)
    return resolved


def _path_from(folder: Path, given: str) -> str:
    return given if given == "builtin" else str(folder / os.path.expanduser(given))
