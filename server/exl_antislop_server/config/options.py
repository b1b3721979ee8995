"""Every option of `serve`. A field with a description is a flag, a variable and a key of the config file."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, StrictBool, StrictStr

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import (
    MAX_WHOLE,
    Keywords,
    Metavar,
    Number,
    Whole,
    build,
    listed,
    plain_type,
    strings,
)
from exl_antislop.generation.request.settings import Settings, parse_settings
from exl_antislop.models.options import LoadOptions
from exl_antislop.translate.task import Preset

_PER_REQUEST_SETTINGS = ("prompt", "messages", "logprobs", "prompt_logprobs")
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def _sendable_key(key: str) -> str:
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise ValueError("is unusable: the API key must be printable ASCII, not empty, and without spaces at its ends")
    return key


Strings = Annotated[tuple[str, ...], PlainValidator(lambda value: strings(value, MAX_WHOLE))]
_Key = Annotated[StrictStr, AfterValidator(_sendable_key)]


class Config(BaseModel):
    """The server's own options. Those of its models and lists are in the `Catalog` and the `BanLists`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    host: StrictStr = Field(default="127.0.0.1", description="the address to listen on (default: 127.0.0.1)")
    ws_port: Whole = Field(
        default=8080, ge=0, le=65535, description="for websockets; 0 takes a free one (default: 8080)"
    )
    port: Whole = Field(default=8000, ge=0, le=65535, description="for HTTP and the page (default: 8000)")

    api_key: Annotated[_Key | None, Metavar("KEY")] = Field(default=None, description="require this key")
    admin_key: Annotated[_Key | None, Metavar("KEY")] = Field(
        default=None, description="let those who have this key load and unload models"
    )
    allow_no_key: StrictBool = Field(default=False, description="listen beyond loopback without a key")
    allow_origin: Annotated[Strings, Metavar("URL")] = Field(
        default=(), description="let this site's pages in; repeatable"
    )
    allow_host: Annotated[Strings, Metavar("NAME")] = Field(
        default=(), description="answer to this host name; repeatable"
    )

    models_dir: Annotated[StrictStr | None, Metavar("FOLDER")] = Field(
        default=None, description="the models in this folder may be loaded while the server runs"
    )
    switch_by_request: StrictBool = Field(default=False, description="load the model that a request's `model` names")
    idle_unload: Annotated[Number, Metavar("SECONDS")] = Field(
        default=0, ge=0, le=MAX_WHOLE, description="free an unused model until the next request (default: 0, never)"
    )

    embedding_model: Annotated[StrictStr | None, Metavar("MODEL")] = Field(
        default=None, description="a sentence-transformers folder or hub id, to answer /v1/embeddings"
    )
    embedding_truncate: StrictBool = Field(default=False, description="cut a text that is too long to embed")

    games: StrictBool = Field(default=False, description="answer Sugoi, XUnity, LibreTranslate and DeepLX clients")
    game_from: Annotated[StrictStr, Metavar("LANGUAGE")] = Field(
        default="ja", description="their source language, where a request names none (default: ja)"
    )
    game_to: Annotated[StrictStr, Metavar("LANGUAGE")] = Field(
        default="en", description="their target language, where a request names none (default: en)"
    )
    game_glossary: Annotated[StrictStr | None, Metavar("FILE")] = Field(default=None, description="terms for them")
    game_placeholder: Annotated[Strings, Metavar("REGEX")] = Field(
        default=(), description="a code of your game's that must come back as it is; repeatable"
    )
    game_preset: Preset = Field(default="auto", description="their kind of prompt (default: by the model's name)")

    max_queue: Whole = Field(default=256, ge=0, le=MAX_WHOLE, description="requests that may wait (default: 256)")
    grace: Annotated[Number, Metavar("SECONDS")] = Field(
        default=30, ge=0, le=MAX_WHOLE, description="after SIGTERM (default: 30)"
    )
    log_prompts: StrictBool = Field(default=False, description="write prompts to the log")
    no_request_log: StrictBool = Field(default=False, description="leave out the log's line for each request")
    stall_seconds: Annotated[Number, Metavar("SECONDS")] = Field(
        default=30, ge=0.1, le=86_400, description="drop a client that stops sending or reading (default: 30)"
    )


def section(value: object) -> Keywords:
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
    settings = _with_switches(Settings, section(value))
    if isinstance(variables := settings.get("chat_template_kwargs"), dict):  # a template takes any text for true
        settings["chat_template_kwargs"] = {name: _as_switch(item) for name, item in variables.items()}
    for name in _PER_REQUEST_SETTINGS:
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
    for name, own in value.items():
        try:
            models[str(name)] = checked(ModelOptions, section(own or {}))
        except ValueError as error:
            raise InvalidRequest(f"{name}: {error}") from None
    return models


class ModelOptions(LoadOptions):
    """What each model may have its own of."""

    chat_template: StrictStr | None = None  # a file, whose text goes to `Engine.load`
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


def checked(model: type[BaseModel], values: Keywords) -> Keywords:
    """The given values, as validated. None stays, since in a model's section it unsets an option."""
    built = build(model, _with_switches(model, values))
    return {name: None if value is None else getattr(built, name) for name, value in values.items()}
