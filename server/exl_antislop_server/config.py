"""How a server is set up. A field with a description is a flag, a variable and a key of the config file."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, StrictBool, StrictStr

from exl_antislop.fields import MAX_WHOLE, Metavar, Number, Whole, strings
from exl_antislop.translate.task import Preset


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
