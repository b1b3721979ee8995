"""How fast each way of running a 7B model is on this card, and whether the quantised ones agree."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

from exl_antislop.backends.base import Backend, CacheShape, Feed, Slot
from exl_antislop.backends.logits import Values
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers.batched import BatchedBackend
from exl_antislop.models.options import LoadOptions
from exl_antislop.tokenizers.folder import load_tokenizer

from ..common import timed

CONTEXT, SLOTS, CHUNK = 2048, 4, 512
PROMPT = [2 + number * 7 % 998 for number in range(1024)]
_STEPS = 40


class Speed(NamedTuple):
    """Rates are in tokens a second."""

    one_slot: float
    all_slots: float
    prompt: float
    peak_bytes: int
    logits: Values  # after the prompt and a few single tokens


def exl2_backend(folder: Path, backend: str, gpu_layers: int | None = None) -> Backend:
    """The folder through ExLlamaV2, or through our own layers."""
    options = LoadOptions(max_seq_len=CONTEXT, slots=SLOTS, chunk_size=CHUNK, gpu_layers=gpu_layers, progress=False)
    return load_backend(folder, backend, options)


def float16_backend(folder: Path, device: torch.device) -> Backend:
    """A plain model of the same sizes under transformers. It is made on the card, which spares a file of 14 GB."""
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.01)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    return BatchedBackend(
        model, "float16", load_tokenizer(folder, config.vocab_size), CacheShape(CONTEXT, CHUNK, SLOTS)
    )


def measure(load: Callable[[], Backend], steps: int = _STEPS) -> Speed:
    """Read the prompt, and then time single tokens after it. Each pass is waited for, as a sampler waits for it."""
    torch.cuda.reset_peak_memory_stats()
    backend = load()
    first, *others = backend.slots[:SLOTS]
    prompt_times = [timed(lambda: _read_prompt(backend, first))[0] for _ in range(2)]
    for _ in range(3):
        [[row]] = backend.forward([Feed(first, [5], 1)])
    logits = row.take(np.arange(1000))
    for slot in others:
        backend.copy(first, slot, len(PROMPT))
    one, every = (_time_steps(backend, slots, steps) for slots in ([first], [first, *others]))
    speed = Speed(1 / one, SLOTS / every, len(PROMPT) / min(prompt_times), torch.cuda.max_memory_reserved(), logits)
    backend.unload()
    return speed


def _read_prompt(backend: Backend, slot: Slot) -> None:
    backend.rewind(slot, 0)
    for start in range(0, len(PROMPT), CHUNK):
        [[row]] = backend.forward([Feed(slot, PROMPT[start : start + CHUNK], 1)])
        row.best()


def _time_steps(backend: Backend, slots: list[Slot], steps: int) -> float:
    def step() -> None:
        for [row] in backend.forward([Feed(slot, [5], 1) for slot in slots]):
            row.best()

    return statistics.median(timed(step)[0] for _ in range(steps))
