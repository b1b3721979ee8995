"""Loads a model's weights onto the GPUs, and claims all cache memory at once."""

import gc
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ...progress import progress_bar
from ...runtime.checkpoint import Checkpoint
from ...runtime.lora import adapter_bytes
from ...tokenizers.loading import load_tokenizer
from ..base import Backend, CacheShape
from . import cuda, upstream
from .backend import PAGE, ExLlamaV2Backend, PagedBackend, StreamingBackend, pages_for
from .config import build_model
from .lora import attach_adapter
from .patches import patch_layers, supports_paging
from .rope import fill_rope_tables

logger = logging.getLogger("exl_antislop")

_DEFAULT_CHUNK = 512
_MIB = 2**20
_DEFAULT_RESERVE = 192 * _MIB  # what ExLlamaV2 leaves on the first GPU


class _CacheKind(NamedTuple):
    class_name: str
    bytes_per_value: float  # on average, scales included


_CACHES = {
    "fp16": _CacheKind("ExLlamaV2Cache", 2.0),
    "q8": _CacheKind("ExLlamaV2Cache_Q8", 1.0625),
    "q6": _CacheKind("ExLlamaV2Cache_Q6", 0.8125),
    "q4": _CacheKind("ExLlamaV2Cache_Q4", 0.5625),
}


def load(folder: ModelInfo, options: LoadOptions) -> Backend:
    """One slot runs on the streaming generator. Several use paged attention if they can, and else take turns."""
    _check_split(options)
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention plans anew for each length, and so for each token
    built = build_model(folder, options)
    model, config = built.model, built.model.config
    tokenizer = load_tokenizer(folder.path, config.vocab_size)

    context = options.context(built.architecture.trained_context)
    config.max_seq_len = pages_for(context) * PAGE
    chunk_size = min(options.chunk_size or _DEFAULT_CHUNK, config.max_seq_len)
    config.max_input_len = min(max(chunk_size, options.active_slots), config.max_seq_len)
    config.max_attention_size = min(config.max_attention_size, chunk_size * config.max_seq_len)
    spare_slots = options.spare_slots(_slot_bytes(config, options), on_gpu=True)
    shape = CacheShape(context, chunk_size, options.active_slots, spare_slots)

    patch_layers(model, built.architecture, options.gpu_split)  # first, so that autosplit measures our attention
    cache = _load_weights(model, shape.total_slots * config.max_seq_len, options)
    if cache is None:
        _free(model)
        raise LoadError(_out_of_memory_message(folder.name, config, shape, options), "out_of_memory")
    fill_rope_tables(model, built.architecture.ropes)

    is_paged = options.active_slots > 1 and supports_paging(config)
    if options.active_slots > 1 and not is_paged:
        logger.warning("The slots take turns: batching needs flash-attn 2.5.7 or later, on Ampere or newer GPUs")
    kind = PagedBackend if is_paged else StreamingBackend
    backend = kind(model, cache, folder.name, tokenizer, shape)
    if built.adapter:
        backend.loras = [attach_adapter(built.adapter, model, Checkpoint(folder.path))]
    return backend


def _check_split(options: LoadOptions) -> None:
    if options.gpu_split is None:
        return
    if options.reserve_vram is not None:
        raise LoadError("--reserve-vram is for autosplit; with --gpu-split, leave the room in the split itself")
    if len(options.gpu_split) > cuda.gpu_count():
        raise LoadError(f"--gpu-split names {len(options.gpu_split)} GPUs, but there are {cuda.gpu_count()}")


def _cache_kind(options: LoadOptions) -> _CacheKind:
    return _CACHES[options.cache_mode or "fp16"]


def _slot_bytes(config: upstream.Config, options: LoadOptions) -> float:
    values_per_token = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    return values_per_token * config.max_seq_len * _cache_kind(options).bytes_per_value


def _load_weights(model: upstream.Model, cache_length: int, options: LoadOptions) -> upstream.Cache | None:
    """Load the model and return its cache, or None if they do not fit.

    The error is dropped, since its traceback would keep the half-loaded tensors on the GPUs.
    """
    class_name = _cache_kind(options).class_name
    cache_class: Callable[..., upstream.Cache] = getattr(sys.modules["exllamav2"], class_name)
    try:
        with progress_bar("Loading", options.progress) as report:
            if options.gpu_split:
                model.load(list(options.gpu_split), callback=report)
                cache = cache_class(model, max_seq_len=cache_length)
            else:
                cache = cache_class(model, max_seq_len=cache_length, lazy=True)
                model.load_autosplit(cache, _reserve(options), callback=report)
    except (RuntimeError, AssertionError) as error:
        if not Backend.is_out_of_memory(error):
            raise
        return None
    return cache


def _reserve(options: LoadOptions) -> int | None:
    """The bytes that autosplit leaves free on each GPU. It does not know of an adapter, which comes after."""
    if options.reserve_vram is not None:
        return options.reserve_vram * _MIB
    if options.lora:
        return _DEFAULT_RESERVE + adapter_bytes(Path(options.lora))
    return None


def _free(model: upstream.Model) -> None:
    model.unload()
    gc.collect()
    torch.cuda.empty_cache()


def _out_of_memory_message(name: str, config: upstream.Config, shape: CacheShape, options: LoadOptions) -> str:
    cache_size = shape.total_slots * _slot_bytes(config, options) / _MIB
    message = (
        f"{name} does not fit in VRAM with a {cache_size:.0f} MiB cache (--max-seq-len {shape.max_seq_len}, "
        f"--slots {options.active_slots}, --cache-mode {options.cache_mode or 'fp16'}, "
        f"--chunk-size {shape.chunk_size}). "
        f"{ExLlamaV2Backend.memory_advice}"
    )
    if options.gpu_split:
        message += " --gpu-split must cover the weights, and leave room for the cache."
    return f"{message} `exl-antislop doctor MODEL` says which flags make it fit."
