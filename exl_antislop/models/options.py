"""How a model is to be loaded. `Engine.load`'s keywords, the commands' flags and their errors all come from here."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictStr,
    model_validator,
)

from ..errors import LoadError, shown
from ..fields import MAX_WHOLE, Metavar, Number, Whole, build, check
from ..runtime.rope import RopeScaling

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CacheMode = Literal["fp16", "q8", "q6", "q4"]

BRANCH_SLOTS = 2  # spare slots in which a forward pass may check a draft model's replacements for a cliché

_DEFAULT_DRAFT_DEPTH = 6
_DEFAULT_CONTEXT = 4096  # for a backend that does not say what fits
_MAX_DEFAULT_SLOTS = 4
# Contexts and slots, in order of preference. A prompt that does not fit fails, and a second client only waits.
_DEFAULT_SIZES = ((32_768, 4), (16_384, 4), (16_384, 2), (12_288, 2), (12_288, 1), (8192, 1), (_DEFAULT_CONTEXT, 1))
_DEFAULT_PREFIX_CACHE = 1024
_MAX_SPARE_SLOTS = 32
_MIB = 2**20

logger = logging.getLogger("exl_antislop")


def _gpu_split(value: object) -> tuple[float, ...] | None:
    if value is None or value == "auto":
        return None
    parts = value.split(",") if isinstance(value, str) else value
    split: tuple[float, ...] = ()
    if isinstance(parts, Iterable):
        with suppress(TypeError, ValueError):
            split = tuple(float(part) for part in parts)
    if not any(split) or not all(0 <= size < 1e6 for size in split):
        raise ValueError(f'must be "auto" or gigabytes for each GPU, such as 6,8; got {shown(value)}')
    return split


def _chat_template(text: str | None) -> str | None:
    """Any text is valid Jinja, so the wrong one would become the prompt without an error."""
    if text and re.match(r'\s*(\{\s*"|```)', text):
        raise ValueError("must be the Jinja template alone, without JSON or a Markdown fence around it")
    if text and not ("messages" in text and "{" in text):
        raise ValueError(f"must be the text of a Jinja template that reads `messages`, got {shown(text)}")
    return text


_PATH_OR_ID = check(lambda value: value is None or isinstance(value, (str, os.PathLike)), "a path or a hub id")


class LoadOptions(BaseModel):
    """None leaves the choice to the backend. A field with a description is also a flag, and that is its help."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)
    revision_flag: ClassVar[str] = "--revision"  # for messages

    model: Annotated[str | os.PathLike[str] | None, _PATH_OR_ID] = Field(
        default=None, description=f"a folder, a GGUF file or a Hugging Face id (default: {DEFAULT_MODEL}, as EXL2)"
    )
    revision: StrictStr | None = Field(
        default=None, description="a hub id's branch; EXL2 repositories keep each bitrate on one"
    )
    backend: StrictStr | None = Field(default=None, description="chosen from the model and the machine unless given")
    max_seq_len: Whole | None = Field(
        default=None,
        ge=-1,
        le=2**24,
        description="tokens of context; -1 is the model's own (default: by the model and the free memory)",
    )
    slots: Whole | None = Field(
        default=None, ge=1, le=128, description=f"requests that run at once (default: 1 to {_MAX_DEFAULT_SLOTS})"
    )
    chunk_size: Whole | None = Field(
        default=None, ge=16, le=65_536, description="prompt tokens per forward pass; lower it to save memory"
    )
    prefix_cache: Annotated[Whole | None, Metavar("MIB")] = Field(
        default=None,
        ge=0,
        le=MAX_WHOLE,
        description=f"memory for idle conversations (default: {_DEFAULT_PREFIX_CACHE}, or 0 on a GPU)",
    )
    cache_dir: Annotated[str | os.PathLike[str] | None, _PATH_OR_ID, Metavar("FOLDER")] = Field(
        default=None, description="keep evaluated prompts here, to resume chats after a restart"
    )
    cache_dir_size: Annotated[Whole, Metavar("MIB")] = Field(
        default=8192, ge=1, le=MAX_WHOLE, description="the most that folder may hold (default: 8192)"
    )
    draft: Whole | None = Field(
        default=None,
        ge=0,
        le=15,
        description=f"draft up to N tokens a step (default: 0, or {_DEFAULT_DRAFT_DEPTH} with a draft model)",
    )
    draft_model: Annotated[str | os.PathLike[str] | None, _PATH_OR_ID, Metavar("MODEL")] = Field(
        default=None, description="a small model with the same vocabulary, to draft in place of the prompt"
    )
    draft_revision: StrictStr | None = Field(default=None, description="the branch of a draft model's hub id")
    # In Python this is the template's text. The flag names a file, which the command reads.
    chat_template: Annotated[StrictStr | None, AfterValidator(_chat_template), Metavar("FILE")] = Field(
        default=None, description="a Jinja file to use instead of the model's template"
    )
    lora: Annotated[str | os.PathLike[str] | None, _PATH_OR_ID, Metavar("ADAPTER")] = Field(
        default=None, description="a LoRA adapter: a PEFT folder or hub id, or a GGUF file for a GGUF model"
    )
    lora_scale: Number = Field(default=1.0, ge=-10, le=10, description="multiplies the adapter's effect (default: 1)")
    rope_scale: Number = Field(
        default=1.0, ge=1, le=1024, description="linear RoPE scaling, for a context this many times the model's"
    )
    rope_alpha: Number = Field(
        default=1.0, ge=1, le=1024, description="NTK RoPE scaling; 2.6 about doubles the context"
    )
    cache_mode: CacheMode | None = Field(default=None, description="the KV cache's precision (default: fp16)")
    gpu_split: Annotated[tuple[float, ...] | None, PlainValidator(_gpu_split), Metavar("6,8")] = Field(
        default=None, description="GiB of weights for each GPU (default: auto)"
    )
    reserve_vram: Annotated[Whole | None, Metavar("MIB")] = Field(
        default=None, ge=0, le=MAX_WHOLE, description="what autosplit leaves free on each GPU"
    )
    device: StrictStr | None = Field(default=None, description="cpu, cuda:N, mps or auto")
    dtype: Literal["float32", "float16", "bfloat16"] | None = Field(
        default=None, description="the weights' type (default: float32 on a CPU, and the model's own on a GPU)"
    )
    load_in_4bit: StrictBool = Field(default=False, description="quantise with bitsandbytes")
    load_in_8bit: StrictBool = Field(default=False, description="quantise with bitsandbytes")
    gpu_layers: Whole | None = Field(
        default=None,
        ge=-1,
        le=MAX_WHOLE,
        description="layers on the GPU; -1 is all (default: as many as fit, or all for GGUF)",
    )
    threads: Whole | None = Field(default=None, ge=1, le=1024, description="CPU threads")
    progress: StrictBool = True

    @model_validator(mode="after")
    def _check_cache(self) -> Self:
        if self.max_seq_len in (0, 1):
            raise ValueError(f"max_seq_len must be at least 2, or -1 for the model's own, got {self.max_seq_len}")
        if "cache_dir_size" in self.given() and self.cache_dir is None:
            raise ValueError("cache_dir_size needs a folder: give cache_dir too")
        return self

    @model_validator(mode="after")
    def _check_lora(self) -> Self:
        if self.lora == "":
            raise ValueError("lora must be a path or a hub id, got an empty string")
        if self.lora_scale != 1 and self.lora is None:
            raise ValueError("lora_scale needs an adapter: give lora too")
        return self

    @property
    def rope_scaling(self) -> RopeScaling | None:
        """None unless it is asked for."""
        if self.rope_scale == self.rope_alpha == 1:
            return None
        return RopeScaling(self.rope_scale, self.rope_alpha)

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [name for name, field in LoadOptions.model_fields.items() if getattr(self, name) != field.default]

    def flag_for_plain_weights(self) -> str | None:
        """The first flag given that packed EXL2 and GPTQ layers cannot honour, if any."""
        if self.device and self.device.partition(":")[0] not in ("cpu", "cuda", "auto"):
            return f"--device {self.device}"
        for name in ("dtype", "load_in_4bit", "load_in_8bit"):
            if getattr(self, name):
                return "--" + name.replace("_", "-")
        return None

    @property
    def draft_depth(self) -> int:
        """The most draft tokens that a forward pass checks."""
        if self.draft is None:
            return _DEFAULT_DRAFT_DEPTH if self.draft_model else 0
        return self.draft

    @model_validator(mode="after")
    def _check_draft(self) -> Self:
        if self.draft_model == "":
            raise ValueError("draft_model must be a path or a hub id, got an empty string")
        if self.draft_model and self.draft == 0:
            raise ValueError("draft_model has nothing to do with a draft of 0")
        if self.draft_revision is not None and self.draft_model is None:
            raise ValueError("draft_revision needs a hub id: give draft_model too")
        return self

    @property
    def active_slots(self) -> int:
        """The slots, for a backend that does not choose them by `sizes`."""
        return self.slots or 1

    def sizes(self, trained: int, fits: Callable[[int, int], bool]) -> tuple[int, int]:
        """The context and the slots: those that were given, and otherwise the best that `fits` accepts."""
        choices = [(self.context(trained, context), self.slots or slots) for context, slots in _DEFAULT_SIZES]
        return next((choice for choice in choices if fits(*choice)), choices[-1])

    def context(self, trained: int, default: int = _DEFAULT_CONTEXT) -> int:
        """The context length. A model's own maximum is not the default, since that rarely fits a small machine."""
        most = int(trained * self.rope_scale * self.rope_alpha)
        if self.max_seq_len is None:
            return min(most, default)
        if self.max_seq_len == -1:
            return most
        if self.max_seq_len > most:
            raise LoadError(
                f"--max-seq-len is {self.max_seq_len}, but this model holds at most {most} tokens. "
                "--rope-alpha or --rope-scale may stretch that"
            )
        return self.max_seq_len

    def prefix_cache_bytes(self, on_gpu: bool) -> int:
        """The memory for idle conversations. VRAM is scarce, so none is taken unasked."""
        if self.prefix_cache is None:
            return 0 if on_gpu else _DEFAULT_PREFIX_CACHE * _MIB
        return self.prefix_cache * _MIB

    def spare_slots(self, slot_bytes: float, on_gpu: bool) -> int:
        """How many sequences of this size fit the prefix cache, and the slots that a draft's branches borrow."""
        fitting = int(self.prefix_cache_bytes(on_gpu) // max(slot_bytes, 1))
        if self.prefix_cache and not fitting:
            size = math.ceil(slot_bytes / _MIB)
            logger.warning("--prefix-cache %d holds no sequence: one takes %d MiB", self.prefix_cache, size)
        branches = BRANCH_SLOTS if self.draft_model and not on_gpu else 0
        return min(fitting, _MAX_SPARE_SLOTS) + branches


class DraftModelOptions(LoadOptions):
    """A draft model's options. Its context may be the shorter one: drafting just ends where that does."""

    revision_flag: ClassVar[str] = "--draft-revision"

    @property
    def active_slots(self) -> int:
        """It is loaded first, so it must have as many as the target model may choose."""
        return self.slots or _MAX_DEFAULT_SLOTS

    def sizes(self, trained: int, fits: Callable[[int, int], bool]) -> tuple[int, int]:
        context, _ = super().sizes(trained, lambda context, _: fits(context, self.active_slots))
        return context, self.active_slots

    def context(self, trained: int, default: int = _DEFAULT_CONTEXT) -> int:
        return trained if self.max_seq_len == -1 else min(trained, self.max_seq_len or default)

    def prefix_cache_bytes(self, on_gpu: bool) -> int:
        """`prefix_cache` is the target model's memory, so here it can only lower the default."""
        return min(LoadOptions().prefix_cache_bytes(on_gpu), super().prefix_cache_bytes(on_gpu))

    def spare_slots(self, slot_bytes: float, on_gpu: bool) -> int:
        return min(int(self.prefix_cache_bytes(on_gpu) // max(slot_bytes, 1)), _MAX_SPARE_SLOTS)


def parse_load_options(values: Mapping[str, object]) -> LoadOptions:
    """Validate `Engine.load`'s keywords, or raise InvalidRequest."""
    return build(LoadOptions, values)
