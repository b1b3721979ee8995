"""Loads a model with transformers, for the CPU or a GPU."""

import gc
import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from ...errors import LoadError, first_line, import_extra
from ...models.options import LoadOptions
from ...tokenizers.base import Tokenizer
from ...tokenizers.folder import load_tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from ..logits import Logits
from . import batched
from .cpu_linear import prepack_linear_layers

logger = logging.getLogger("exl_antislop")

_REWINDABLE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def load(folder: Path, name: str, options: LoadOptions) -> Backend:
    """Common architectures run all slots in one pass. Others use their own cache, and take turns."""
    if options.threads:
        torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    if not options.progress:
        transformers.logging.disable_progress_bar()
    model = _load_weights(folder, options)
    check_rewindable(model)
    config = model.config.get_text_config()
    tokenizer = load_tokenizer(folder, config.vocab_size)
    context = options.context(trained_context(model))
    on_gpu = model.device.type != "cpu"
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    spare = options.spare_slots(2 * config.num_hidden_layers * heads * width * context * model.dtype.itemsize, on_gpu)

    batches = batched.supports(model)
    if batches and not on_gpu:
        prepack_linear_layers(model)
    if options.slots > 1 and not batches:
        logger.warning("The slots take turns: %s models are not batched", config.model_type)
    kind = batched.BatchedBackend if batches else CachedBackend
    shape = CacheShape(context, options.chunk_size or (512 if on_gpu else 256), options.slots, spare)
    backend = kind(model, name, tokenizer, shape)
    backend.reset()  # a trial pass, so that a model that cannot run is refused now
    return backend


def _load_weights(folder: Path, options: LoadOptions) -> Any:
    device = options.device or ("auto" if torch.cuda.is_available() else "cpu")
    arguments: dict[str, Any] = {"dtype": options.dtype or ("float32" if device == "cpu" else "auto")}
    if device != "cpu":
        try:
            torch.empty(0, device="cpu" if device == "auto" else device)
        except (RuntimeError, AssertionError) as error:
            raise LoadError(f"the device {device!r} cannot be used: {first_line(error)}") from None
        arguments["device_map"] = device
    if options.load_in_4bit or options.load_in_8bit:
        import_extra("bitsandbytes", "bitsandbytes")
        bits = {"load_in_4bit": options.load_in_4bit, "load_in_8bit": options.load_in_8bit}
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(**bits)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **arguments).eval()


def trained_context(model: Any) -> int:
    """The longest sequence that the model was made for."""
    return int(getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**24)


def check_rewindable(model: Any) -> None:
    """Refuse a model that folds its past into a state, which cannot be cut back."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if getattr(model, "_is_stateful", False) or kinds - _REWINDABLE_LAYERS:
        raise LoadError(
            f"{config.model_type} models keep a recurrent state that cannot be rewound, so bans cannot work"
        )


class CachedBackend(Backend):
    """Any causal model, through transformers' own cache. It does not change the model."""

    name = "transformers"

    def __init__(self, model: Any, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self.model = model
        self._caches: dict[Slot, Any] = {}
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self._trims_logits = "logits_to_keep" in parameters

    def unload(self) -> None:
        self.model, self._caches = None, {}
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: list[Logits] = []
        for slot, tokens, scored in feeds:
            # Made without the config, the cache keeps every position even for sliding-window layers, so
            # it can be cut back anywhere. The model's own mask still applies the window.
            cache = self._caches[slot] = self._caches[slot] if slot in self._caches else transformers.DynamicCache()
            arguments = {self._cache_argument: cache} | ({"logits_to_keep": scored or 1} if self._trims_logits else {})
            logits = self.model(torch.tensor([tokens], device=self.model.device), use_cache=True, **arguments).logits
            rows += rows_of(logits[0, -scored:], self.tokenizer.size) if scored else []
        return rows

    def _truncate(self, slot: Slot) -> None:
        if not slot.tokens:
            self._caches.pop(slot, None)
        else:
            self._caches[slot].crop(len(slot.tokens) - self._caches[slot].get_seq_length())

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        cache = self._caches[target] = transformers.DynamicCache()
        for index, layer in enumerate(self._caches[source].layers):
            if layer.keys is not None:
                cache.update(layer.keys[..., :length, :], layer.values[..., :length, :], index)
