"""The body of TabbyAPI's load route, as a model's name and load options."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field, StrictBool, StrictStr

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import MAX_WHOLE, Keywords, Number, Whole, build

from ..json_messages import JsonObject
from ..limits import IGNORED_FIELDS


class _Body(BaseModel):
    """Only these options may come from a client. None of them is a path."""

    model_name: StrictStr
    draft_model_name: StrictStr | None = None
    max_seq_len: Whole | None = Field(default=None, ge=2, le=MAX_WHOLE)
    max_batch_size: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    chunk_size: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    cache_mode: Literal["FP16", "Q8", "Q6", "Q4"] | None = None
    gpu_split: list[Number] | None = None
    gpu_split_auto: StrictBool = False


@dataclass(frozen=True)
class LoadRequest:
    """`options` replace those that the operator gave the model."""

    name: str
    draft_name: str | None
    options: Keywords
    warnings: list[str]


def parse_load_request(body: JsonObject) -> LoadRequest:
    """Loaders send every field that they have, with null, 0 or false for those that are not set."""
    fields = {name: value for name, value in body.items() if value}
    if "name" in fields:  # its older spelling
        fields.setdefault("model_name", fields.pop("name"))
    for section in (fields.pop("draft", None), fields.pop("draft_model", None)):
        if isinstance(section, dict):
            fields |= {name: value for name, value in section.items() if value}
        elif section:
            raise InvalidRequest(f'draft_model must be {{"draft_model_name": ...}}, got {shown(section)}')
    given = build(_Body, {name: fields.pop(name, None) for name in _Body.model_fields})
    options: Keywords = {
        "max_seq_len": given.max_seq_len,
        "slots": given.max_batch_size,
        "chunk_size": given.chunk_size,
        "gpu_split": None if given.gpu_split_auto else given.gpu_split,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if given.cache_mode:
        # FP16 is what an unset option means, and unset it also suits the backends that have no other mode.
        options["cache_mode"] = None if given.cache_mode == "FP16" else given.cache_mode.lower()
    warnings = [f"{shown(name)} is not a load option here, and is ignored" for name in list(fields)[:IGNORED_FIELDS]]
    return LoadRequest(given.model_name, given.draft_model_name, options, warnings)
