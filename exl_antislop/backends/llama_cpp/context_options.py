"""A LoRA adapter, RoPE scaling and the kind of attention, which llama.cpp takes for each context."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from ...errors import LoadError
from ...models.options import LoadOptions
from ...runtime.rope import RopeScaling
from .library import ModelPointer, head_width, llama, recent_errors, setting

_DEFAULT_THETA = 10_000
_NO_ROPE = -1


@dataclass(frozen=True)
class ContextOptions:
    """The default changes nothing. For the RoPE values, 0 means the model's own."""

    adapter: int | None = None  # a pointer; it is freed with the model
    adapter_scale: float = 1.0
    rope_theta: float = 0.0
    rope_frequency_scale: float = 0.0
    flash_attention: bool = True  # on a CPU it makes replies slower, the more so the longer the context

    def attach_adapter(self, context: int) -> None:
        """Have a new context use the adapter, if there is one."""
        if self.adapter is not None:
            adapters = (llama.llama_adapter_lora_p_ctypes * 1)(
                ctypes.cast(self.adapter, llama.llama_adapter_lora_p_ctypes)
            )
            llama.llama_set_adapters_lora(context, adapters, 1, (ctypes.c_float * 1)(self.adapter_scale))


def context_options_for(model: ModelPointer, options: LoadOptions) -> ContextOptions:
    """What the options ask of this model."""
    adapter = _load_adapter(model, Path(options.lora)) if options.lora else None
    scaling = options.rope_scaling
    if scaling is None:
        return ContextOptions(adapter, options.lora_scale)
    scaling.check_applies_to(_rope_kind(model))
    return ContextOptions(adapter, options.lora_scale, _scaled_theta(model, scaling), 1 / scaling.linear)


def _load_adapter(model: ModelPointer, file: Path) -> int:
    if file.is_dir():
        raise LoadError(
            f"a GGUF model needs its adapter as a GGUF file, and {file} is a folder. "
            "llama.cpp's convert_lora_to_gguf.py makes one"
        )
    adapter: int | None = llama.llama_adapter_lora_init(model, os.fsencode(file))
    if not adapter:
        raise LoadError(f"llama.cpp cannot load the adapter {file}: {recent_errors()}")
    return adapter


def _rope_kind(model: ModelPointer) -> str | None:
    is_hybrid_without = llama.llama_model_is_hybrid(model) and setting(model, "rope.scaling.finetuned") == "false"
    if is_hybrid_without or llama.llama_model_rope_type(model) == _NO_ROPE:  # Granite 4 H says so in the first way
        return None
    kind = setting(model, "rope.scaling.type")
    if kind not in ("", "none", "linear"):
        return kind
    return "default" if llama.llama_model_rope_freq_scale_train(model) == 1 else "linear"


def _scaled_theta(model: ModelPointer, scaling: RopeScaling) -> float:
    width = int(setting(model, "rope.dimension_count") or head_width(model))
    return float(setting(model, "rope.freq_base") or _DEFAULT_THETA) * scaling.theta_factor(width)
