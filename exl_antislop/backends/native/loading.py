"""Sizes a model's cache to the free memory, and loads it."""

import hashlib
import logging
from itertools import count
from pathlib import Path

import psutil

from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ...progress import progress_bar
from ...runtime.cpu.memory import Machine
from ...runtime.cpu.processors import chosen_processor, default_threads
from ...runtime.decoder import Decoder
from ...runtime.executor import CacheLayout
from ...runtime.families import read_spec
from ...runtime.kv_cache import PAGE, CacheMode, PagePool, pages_for
from ...runtime.loader import Weights
from ...runtime.lora import read_adapter
from ...runtime.memory_estimate import ModelSize, measure
from ...runtime.rope import Rope
from ...runtime.spec import Linear, parts
from ...tokenizers.folder import load_tokenizer
from ..base import Backend, CacheShape
from ..checkpoints import MOST_BOOKMARKS
from .backend import BRANCH_PAGES, NativeBackend, RecurrentNativeBackend

_CHUNK_SIZE = 256
_SHARE_OF_FREE_MEMORY = 0.5  # that full slots may take, of what the weights leave
_SHORT_CONVERSATION = 128  # tokens
_SAVED_PREFIX_FORMAT = 1

logger = logging.getLogger("exl_antislop")


def load(model: ModelInfo, options: LoadOptions) -> Backend:
    """Load a folder with which `Entry` has no problem."""
    mode: CacheMode = "q8" if options.cache_mode == "q8" else "fp16"
    unsized = Weights.open(model.path, model.config)
    size = measure(unsized, mode)
    shape = cache_shape(size, unsized.spec.trained_context, options)

    spec = read_spec(model.config, shape.max_seq_len, options.rope_scaling)
    adapter = read_adapter(Path(options.lora), options.lora_scale) if options.lora else {}
    weights = Weights(spec, unsized.checkpoint, model.config.get("quantization_config"), adapter)
    spare_pages = options.prefix_cache_bytes(on_gpu=False) // max(1, PAGE * size.cache_per_token)
    spare_pages = min(spare_pages, shape.spare_slots * pages_for(shape.max_seq_len))
    pages = shape.active_slots * pages_for(shape.max_seq_len) + spare_pages + BRANCH_PAGES
    most_rows = shape.chunk_size + shape.active_slots * Backend.max_scored
    layout = CacheLayout(PagePool(pages, shape.total_slots, shape.max_seq_len), mode, most_rows)
    machine = Machine(chosen_processor(), options.threads or default_threads())
    logger.info(
        "It runs on the CPU's %s kernels, with --max-seq-len %d and --slots %d",
        machine.processor.name,
        shape.max_seq_len,
        shape.active_slots,
    )

    tokenizer = load_tokenizer(model.path, spec.embedding.tokens)
    with progress_bar("Loading", options.progress) as report:
        done, total = count(), sum(1 for _ in parts(spec, Linear))
        weights.on_read = lambda _: report(next(done), total)
        decoder = Decoder(weights, layout, machine)
    kind = RecurrentNativeBackend if size.state else NativeBackend
    backend = kind(decoder, model.name, tokenizer, shape, spare_pages)
    backend.fingerprint = _fingerprint(weights, options, mode)
    backend.reset()  # a trial pass, so that a model that cannot run is refused now
    return backend


def cache_shape(size: ModelSize, trained_context: int, options: LoadOptions) -> CacheShape:
    """The sizes that the options give, and for the others, the best that the free memory allows."""
    room = (psutil.virtual_memory().available - size.weights) * _SHARE_OF_FREE_MEMORY

    def slot_bytes(tokens: int) -> int:
        return tokens * size.cache_per_token + (1 + MOST_BOOKMARKS) * size.state

    context, slots = options.sizes(trained_context, lambda context, slots: slots * slot_bytes(context) <= room)
    spare_slots = options.spare_slots(slot_bytes(min(context, _SHORT_CONVERSATION)), on_gpu=False)
    return CacheShape(context, options.chunk_size or _CHUNK_SIZE, slots, spare_slots)


def _fingerprint(weights: Weights, options: LoadOptions, mode: CacheMode) -> str:
    """Files are known by their size and time, since reading gigabytes for a hash would double a start."""
    files = {tensor.file for tensor in weights.checkpoint.values()}
    if options.lora:
        files |= set(Path(options.lora).glob("adapter_*"))
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    rotations = [(rope.parameters, rope.is_long, rope.scaling) for rope in dict.fromkeys(parts(weights.spec, Rope))]
    config = (weights.checkpoint.folder / "config.json").read_bytes()
    described = repr((_SAVED_PREFIX_FORMAT, stamps, config, rotations, options.lora_scale, mode))
    return hashlib.sha256(described.encode()).hexdigest()
