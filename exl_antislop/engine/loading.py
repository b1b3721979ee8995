"""How a model is to be loaded, as `Engine.load` and the commands take it."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainValidator

from ..backends.registry import load_backend
from ..errors import shown
from ..fields import FLAG, TEXT, build, check, one_of, whole
from ..models.options import BACKENDS, CACHE_MODES, DTYPES, LoadOptions
from .runtime import Runtime


def _gpu_split(value: Any) -> tuple[float, ...] | None:
    if value == "auto":
        return None
    try:
        split = tuple(map(float, value.split(",") if isinstance(value, str) else value))
    except (TypeError, ValueError):
        split = ()
    if not (split and all(0 <= size < 1e6 for size in split) and any(split)):
        raise ValueError(f'must be "auto" or gigabytes for each card, such as 6,8; got {shown(value)}')
    return split


class _Arguments(BaseModel):
    model_config = ConfigDict(defer_build=True)

    model: Annotated[Any, check(lambda value: isinstance(value, (str, os.PathLike)), "a path or a hub id")] = None
    backend: Annotated[str | None, one_of(*BACKENDS)] = None
    revision: Annotated[str | None, TEXT] = None
    max_seq_len: Annotated[int | None, whole(2, 2**24)] = None
    slots: Annotated[int | None, whole(1, 128)] = None
    chunk_size: Annotated[int | None, whole(16, 65_536)] = None
    prefix_cache: Annotated[int | None, whole(0)] = None
    draft: Annotated[int, whole(0, 15)] = 0
    chat_template: Annotated[str | None, TEXT] = None
    cache_mode: Annotated[str | None, one_of(*CACHE_MODES)] = None
    gpu_split: Annotated[tuple[float, ...] | None, PlainValidator(_gpu_split)] = None
    reserve_vram: Annotated[int | None, whole(0)] = None
    device: Annotated[str | None, TEXT] = None
    dtype: Annotated[str | None, one_of(*DTYPES)] = None
    load_in_4bit: Annotated[bool | None, FLAG] = None
    load_in_8bit: Annotated[bool | None, FLAG] = None
    gpu_layers: Annotated[int | None, whole(-1)] = None
    threads: Annotated[int | None, whole(1, 1024)] = None
    progress: Annotated[bool | None, FLAG] = None


def load_runtime(arguments: Mapping[str, Any]) -> Runtime:
    """Check the arguments, and load the model on its own thread."""
    given = {name: value for name, value in build(_Arguments, arguments) if value is not None}
    draft, model, backend = given.pop("draft"), given.pop("model", None), given.pop("backend", None)
    options = LoadOptions(**given)
    return Runtime(lambda: load_backend(model, backend, options), draft)
