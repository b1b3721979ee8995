"""Every option of `serve`, from its three sources: flags over the environment over the config file."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, PlainValidator, StrictStr

from exl_antislop_server.config import Config, Strings

from ...errors import InvalidFile, InvalidRequest, shown
from ...fields import MAX_WHOLE, Keywords, Number, Whole, build, listed, suggestion
from ...files import naming_the_file, parse_yaml, read_text, without_code_fence
from ...generation.settings import Settings, parse_settings
from ...models.options import LoadOptions
from ..load_options import plain_type

logger = logging.getLogger("exl_antislop")

_PREFIX = "EXL_ANTISLOP_"
_OTHER_VARIABLES = ("config", "debug")
_PATHS = ("models_dir", "slop", "regex_file", "chat_template", "game_glossary", "cache_dir")
_PATHS_OR_NAMES = ("model", "draft_model", "lora", "embedding_model")  # or hub ids, or names in models_dir
_OWN_TO_A_REQUEST = ("prompt", "messages", "logprobs", "prompt_logprobs")
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def _section(value: object) -> Keywords:
    """Keys and values. A key may have dashes, as its flag has."""
    if not isinstance(value, dict):
        raise ValueError(f'must hold "key: value" lines, got {shown(value)}')
    return {str(key).replace("-", "_"): item for key, item in value.items()}


def _as_switch(value: object) -> object:
    return _SWITCH_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def _with_switches(model: type[BaseModel], values: Keywords) -> Keywords:
    """YAML reads `yes` and `off` as text. Where the field is a switch, they are its two values."""
    switches = {name for name, field in model.model_fields.items() if plain_type(field.annotation) is bool}
    return {name: _as_switch(value) if name in switches else value for name, value in values.items()}


def _settings(value: object) -> Keywords:
    settings = _with_switches(Settings, _section(value))
    if isinstance(variables := settings.get("chat_template_kwargs"), dict):  # a template takes any text for true
        settings["chat_template_kwargs"] = {name: _as_switch(item) for name, item in variables.items()}
    for name in _OWN_TO_A_REQUEST:
        if name in settings:
            raise ValueError(f"cannot hold {name}, which only a request can give")
    parse_settings({"prompt": "", **settings})
    return settings


def _lists(value: object) -> dict[str, str]:
    """Names and files: a section in the config file, and NAME=FILE elsewhere."""
    if isinstance(value, dict):
        files = {str(name): file for name, file in value.items()}
    else:
        files = {name: file for name, _, file in (str(item).partition("=") for item in listed(value))}
    if not all(name and file and isinstance(file, str) for name, file in files.items()):
        raise ValueError(f"must give a file for each name, as NAME=FILE, got {shown(value)}")
    return files


def _models(value: object) -> dict[str, Keywords]:
    if not isinstance(value, dict):
        raise ValueError(f"must hold a section for each model's name, got {shown(value)}")
    models = {}
    for name, section in value.items():
        try:
            models[str(name)] = _checked(ModelOptions, _section(section or {}))
        except ValueError as error:
            raise InvalidRequest(f"{name}: {error}") from None
    return models


class ModelOptions(LoadOptions):
    """What each model may have its own of."""

    gpu: Whole | None = Field(default=None, ge=0, le=MAX_WHOLE)
    defaults: Annotated[Keywords, PlainValidator(_settings)] = {}
    forced: Annotated[Keywords, PlainValidator(_settings)] = {}


class BanOptions(BaseModel):
    """The ban flags, which `flags.ban_settings` reads and checks."""

    slop: StrictStr | None = None
    adjustment_strength: Number | None = None
    match: StrictStr | None = None
    allow: Strings = ()
    ban: Strings = ()
    regex: Strings = ()
    regex_file: StrictStr | None = None
    regex_flags: StrictStr | None = None
    slop_exempt: StrictStr | None = None
    encoding: StrictStr | None = None


class ServeOptions(Config, BanOptions, ModelOptions):
    """A field here is a key of the config file, and with EXL_ANTISLOP_ in front an environment variable."""

    lists: Annotated[dict[str, str], PlainValidator(_lists)] = {}
    models: Annotated[dict[str, Keywords], PlainValidator(_models)] = {}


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
    overrides = _from_environment(os.environ) | _checked(ServeOptions, flags)
    config_path = config_path or os.environ.get(_PREFIX + "CONFIG")
    file = _from_file(Path(config_path).expanduser(), overrides.get("encoding")) if config_path else {}
    return Sources(file, overrides)


def _checked(model: type[BaseModel], values: Keywords) -> Keywords:
    """The given values, as validated. None stays, since in a model's section it unsets an option."""
    checked = build(model, _with_switches(model, values))
    return {name: None if value is None else getattr(checked, name) for name, value in values.items()}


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
            options |= _checked(ServeOptions, {name: _variable_value(name, text)})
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
        given = {name: value for name, value in _section(content).items() if value is not None}
        options = _with_paths_from(path.parent, _checked(ServeOptions, given))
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
