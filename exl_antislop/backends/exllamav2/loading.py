"""Loads EXL2, GPTQ and FP16 folders with ExLlamaV2, and claims all cache memory at once."""

import gc
import logging
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...errors import LoadError
from ...models.options import LoadOptions
from ...progress import progress_bar
from ...tokenizers.folder import load_tokenizer
from ..base import Backend, CacheShape
from . import cuda
from .lanes import PAGE, PagedBackend, StreamingBackend, mend_attention, supports_paging

logger = logging.getLogger("exl_antislop")

# The class, and the bytes that one key or value takes on average, scales included.
_CACHES = {
    "fp16": ("ExLlamaV2Cache", 2.0),
    "q8": ("ExLlamaV2Cache_Q8", 1.0625),
    "q6": ("ExLlamaV2Cache_Q6", 0.8125),
    "q4": ("ExLlamaV2Cache_Q4", 0.5625),
}


def load(folder: Path, name: str, options: LoadOptions) -> Backend:
    """One slot runs on the streaming generator. Several use paged attention if they can, and else take turns."""
    if options.gpu_split and options.reserve_vram is not None:
        raise LoadError("--reserve-vram is for autosplit; with --gpu-split, leave the room in the split itself")
    exllamav2 = cuda.import_exllamav2(options.gpu_split)
    if len(options.gpu_split or ()) > torch.cuda.device_count():
        raise LoadError(
            f"--gpu-split names {len(options.gpu_split or ())} cards, but there are {torch.cuda.device_count()}"
        )
    config = exllamav2.ExLlamaV2Config(str(folder))
    tokenizer = load_tokenizer(folder, config.vocab_size)
    context = options.context(config.max_seq_len)
    lane_length = -(-context // PAGE) * PAGE  # whole pages, which also suits the quantised caches' blocks
    chunk_size = min(options.chunk_size or 512, lane_length)
    config.max_seq_len = lane_length
    config.max_input_len = min(max(chunk_size, options.slots), lane_length)
    config.max_output_len = Backend.max_scored
    config.max_attention_size = min(config.max_attention_size, chunk_size * lane_length)
    mend_attention(config, options.gpu_split)

    cache_class, width = _CACHES[options.cache_mode or "fp16"]
    lane_bytes = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * lane_length * width
    spare = options.spare_slots(lane_bytes, on_gpu=True)
    lanes = options.slots + spare
    loaded = _load_weights(exllamav2, config, getattr(exllamav2, cache_class), lanes * lane_length, options)
    if loaded is None:
        raise LoadError(
            f"{name} does not fit in VRAM with a {lanes * lane_bytes / 2**20:.0f} MiB cache (--max-seq-len {context}, "
            f"--slots {options.slots}, --cache-mode {options.cache_mode or 'fp16'}, --chunk-size {chunk_size}). "
            + StreamingBackend.memory_advice
            + (" --gpu-split must cover the weights, and leave room for the cache." if options.gpu_split else ""),
            "out_of_memory",
        )
    model, cache = loaded
    paged = options.slots > 1 and supports_paging(config)
    if options.slots > 1 and not paged:
        logger.warning("The slots take turns: batching needs flash-attn 2.5.7 or later, on Ampere or newer cards")
    kind = PagedBackend if paged else StreamingBackend
    return kind(model, cache, name, tokenizer, CacheShape(context, chunk_size, options.slots, spare))


def _load_weights(
    exllamav2: ModuleType, config: Any, cache_class: Any, cache_length: int, options: LoadOptions
) -> tuple[Any, Any] | None:
    """The model and its cache, or None if they do not fit."""
    model = exllamav2.ExLlamaV2(config)
    try:
        with progress_bar("Loading", options.progress) as report:
            if options.gpu_split:
                model.load(list(options.gpu_split), callback=report)
                return model, cache_class(model, max_seq_len=cache_length)
            cache = cache_class(model, max_seq_len=cache_length, lazy=True)
            reserve = None if options.reserve_vram is None else options.reserve_vram * 2**20
            model.load_autosplit(cache, reserve_vram=reserve, callback=report)
            return model, cache
    except (RuntimeError, AssertionError) as error:
        if not Backend.is_out_of_memory(error):
            raise
    # Out here the traceback is gone, so the half-loaded model can be freed for another try.
    model.unload()
    model = cache = None
    gc.collect()
    torch.cuda.empty_cache()
    return None
