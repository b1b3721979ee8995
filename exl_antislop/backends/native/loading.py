"""Sizes a model's cache to the free memory, places its layers, and loads it."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from ...models.inspection import ModelInfo
from ...models.options import DraftModelOptions, LoadOptions
from ...progress import progress_bar
from ...runtime.checkpoint import Checkpoint
from ...runtime.cpu.memory import Machine
from ...runtime.cpu.processors import chosen_processor, default_threads
from ...runtime.decoder import Decoder
from ...runtime.executor import CacheLayout
from ...runtime.families import read_spec
from ...runtime.gpus import GpuUnusable, free_vram, release_vram
from ...runtime.kv_cache import PAGE, CacheMode, PagePool, pages_for
from ...runtime.loader import Weights
from ...runtime.lora import adapter_bytes, read_adapter
from ...runtime.memory_estimate import GPU_CHUNK_SIZE, MemoryEstimate, ModelSize, measure
from ...runtime.placement import Placement, place
from ...runtime.rope import Rope
from ...runtime.spec import Linear, parts
from ...tokenizers.loading import load_tokenizer
from ..base import Backend, CacheShape
from ..checkpoints import MAX_BOOKMARKS
from .backend import BRANCH_PAGES, NativeBackend, RecurrentNativeBackend

_CPU_CHUNK_SIZE = 256
_SHARE_OF_FREE_MEMORY = 0.5  # that full slots may take, of what the weights leave
_DRAFT_MODEL_SHARE = 0.1
_SHORT_CONVERSATION = 128  # tokens
_SAVED_PREFIX_FORMAT = 1

logger = logging.getLogger("exl_antislop")


class Plan(NamedTuple):
    """What loading a model would choose. `spare_pages` are for idle conversations."""

    shape: CacheShape
    spare_pages: int
    placement: Placement


def load(model: ModelInfo, options: LoadOptions) -> Backend:
    """Load a folder with which `NativeLoader` has no problem."""
    unsized = Weights.open(model.path, model.config)
    size, trained = measure(unsized, cache_mode(options)), unsized.spec.trained_context
    free = free_vram(options.device, options.gpu_layers)
    plan = make_plan(size, trained, options, free)
    if free and options.gpu_layers is None:
        plan.placement.warn_if_partial()
    try:
        return _load(model, unsized.checkpoint, options, plan)
    except GpuUnusable as error:
        error.warn()
    release_vram()
    return _load(model, unsized.checkpoint, options, make_plan(size, trained, options, {}))


def cache_mode(options: LoadOptions) -> CacheMode:
    """The one that the options ask for."""
    return "q8" if options.cache_mode == "q8" else "fp16"


def make_plan(size: ModelSize, trained_context: int, options: LoadOptions, free: Mapping[int, int]) -> Plan:
    """The sizes that the options give, and for the others, the best that cost no weights their place in `free` VRAM."""
    ram, on_gpu = psutil.virtual_memory().available, bool(free)
    chunk_size = options.chunk_size or (GPU_CHUNK_SIZE if on_gpu else _CPU_CHUNK_SIZE)
    adapter = adapter_bytes(Path(options.lora)) if options.lora else 0
    # A draft model is loaded first, and must leave the VRAM to the target model.
    share = _DRAFT_MODEL_SHARE if on_gpu and isinstance(options, DraftModelOptions) else _SHARE_OF_FREE_MEMORY

    def placed(context: int, slots: int, tokens: int, sequences: int) -> Placement:
        estimate = MemoryEstimate(size, context, tokens, sequences, chunk_size + slots * Backend.max_scored, adapter)
        return place(estimate, free, options.gpu_layers, ram)

    def slot_bytes(tokens: int) -> int:
        return tokens * size.cache_per_token + (1 + MAX_BOOKMARKS) * size.state

    def fits(context: int, slots: int) -> bool:
        placement = placed(context, slots, int(slots * context / share), slots)
        if (placement.on_cpu, bool(placement.experts_in_ram)) != (smallest.on_cpu, bool(smallest.experts_in_ram)):
            return False
        if any(placement.vram(index) > free[index] for index in placement.gpus):
            return False
        in_ram = slots * slot_bytes(context) * len(placement.on_cpu) / len(size.layers)
        return not in_ram or in_ram <= (ram - placement.weights_in_ram) * share

    context, slots = options.sizes(trained_context, lambda *_: False)
    smallest = placed(context, slots, slots * context, slots)
    if on_gpu and not smallest.gpus:
        return make_plan(size, trained_context, options, {})
    context, slots = options.sizes(trained_context, fits)
    spare_slots = options.spare_slots(slot_bytes(min(context, _SHORT_CONVERSATION)), on_gpu)
    spare_pages = options.prefix_cache_bytes(on_gpu) // max(1, PAGE * size.cache_per_token)
    spare_pages = min(spare_pages, spare_slots * pages_for(context))
    shape = CacheShape(context, chunk_size, slots, spare_slots)
    pages = slots * pages_for(context) + spare_pages + BRANCH_PAGES
    return Plan(shape, spare_pages, placed(context, slots, pages * PAGE, shape.total_slots))


def _load(model: ModelInfo, checkpoint: Checkpoint, options: LoadOptions, plan: Plan) -> Backend:
    shape, placement, estimate = plan.shape, plan.placement, plan.placement.estimate
    spec = read_spec(model.config, shape.max_seq_len, options.rope_scaling)
    adapter = read_adapter(Path(options.lora), options.lora_scale) if options.lora else {}
    weights = Weights(spec, checkpoint, model.config.get("quantization_config"), adapter)
    pool = PagePool(estimate.tokens // PAGE, shape.total_slots, shape.max_seq_len)
    machine = Machine(chosen_processor(), options.threads or default_threads())
    where = f"with {placement.describe()}" if placement.gpus else f"on the CPU's {machine.processor.name} kernels"
    logger.info("It runs %s, with --max-seq-len %d and --slots %d", where, shape.max_seq_len, shape.active_slots)

    tokenizer = load_tokenizer(model.path, spec.embedding.tokens)
    with progress_bar("Loading", options.progress) as report:
        total, done = sum(1 for _ in parts(spec, Linear)), set[str]()

        def count(linear: Linear) -> None:
            report(len(done), total)
            done.add(linear.name)

        weights.on_read = count
        decoder = Decoder(weights, CacheLayout(pool, cache_mode(options), estimate.rows), machine, placement)
    kind = RecurrentNativeBackend if estimate.size.state else NativeBackend
    backend = kind(decoder, model.name, tokenizer, shape, plan.spare_pages)
    backend.fingerprint = _fingerprint(weights, options, placement)
    backend.reset()  # a trial forward pass, so that a model that cannot run is refused now
    return backend


def _fingerprint(weights: Weights, options: LoadOptions, placement: Placement) -> str:
    """Files are known by their size and time, since reading gigabytes for a hash would double a start."""
    files = {tensor.file for tensor in weights.checkpoint.values()}
    if options.lora:
        files |= set(Path(options.lora).glob("adapter_*"))
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    rotations = [(rope.parameters, rope.is_long, rope.scaling) for rope in dict.fromkeys(parts(weights.spec, Rope))]
    config = (weights.checkpoint.folder / "config.json").read_bytes()
    settings = (options.lora_scale, cache_mode(options), list(placement.gpus.values()))
    described = repr((_SAVED_PREFIX_FORMAT, stamps, config, rotations, *settings))
    return hashlib.sha256(described.encode()).hexdigest()
