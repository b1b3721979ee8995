"""How fast each way of running a 7B model is on this card, and whether the quantised ones agree."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

from exl_antislop import AntislopError
from exl_antislop.backends.base import Backend, CacheShape, Feed, Slot
from exl_antislop.backends.logits import Values
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers.cached import CachedBackend
from exl_antislop.backends.transformers.needs import describe_size, measure_needs
from exl_antislop.models.options import LoadOptions
from exl_antislop.tokenizers.folder import load_tokenizer

from ..common import timed
from .large_model import SIZES, write_large_exl2

CONTEXT, SLOTS, CHUNK = 1280, 4, 512
PROMPT = [2 + number * 7 % 998 for number in range(1024)]
_STEPS = 30
_OPTIONS = LoadOptions(max_seq_len=CONTEXT, slots=SLOTS, chunk_size=CHUNK, progress=False)
_CARD = torch.device("cuda", 0)
_LAYERS = SIZES["num_hidden_layers"]
_TOLERANCE = 0.03  # the CPU kernel's rounding of activations is the largest part


class Speed(NamedTuple):
    """Rates are in tokens a second."""

    one_slot: float
    all_slots: float
    prompt: float
    peak_bytes: int
    logits: Values  # after the prompt and a few single tokens


def compare_speeds(scratch: Path) -> bool:
    """Print a table. Return whether the EXL2 runs gave the same logits, and ours kept within its estimate of memory."""
    folder = write_large_exl2(scratch / "large", _CARD)
    ours = measure(partial(exl2_backend, folder, "transformers", _LAYERS))
    estimate = measure_needs(folder, _OPTIONS).on_a_card(range(_LAYERS))
    print(f"Tokens a second on {torch.cuda.get_device_name(_CARD)}, after {len(PROMPT)} tokens of context")
    print(f"| | One slot | {SLOTS} slots | Prompt | Peak VRAM | Logits differ by |")
    _print_row("Our layers", ours, f"(the estimate of VRAM is {describe_size(estimate)})")
    passed = ours.peak_bytes <= estimate

    others = {
        "ExLlamaV2": partial(exl2_backend, folder, "exllamav2"),
        "Ours, 4 layers on the CPU": partial(exl2_backend, folder, "transformers", _LAYERS - 4),
    }
    for name, load in others.items():
        try:
            speed = measure(load)
        except AntislopError as error:
            print(f"| {name} | not run: {error} |")
            continue
        difference = float(np.linalg.norm(speed.logits - ours.logits) / np.linalg.norm(ours.logits))
        _print_row(name, speed, f"{difference:.4f}")
        passed = passed and difference < _TOLERANCE
    try:
        _print_row("float16 under transformers", measure(partial(float16_backend, folder, _CARD)), "")
    except torch.OutOfMemoryError:
        print("| float16 under transformers | not run: it does not fit |")
    return passed


def _print_row(name: str, speed: Speed, last: str) -> None:
    rates = f"{speed.one_slot:.0f} | {speed.all_slots:.0f} | {speed.prompt:,.0f}"
    print(f"| {name} | {rates} | {describe_size(speed.peak_bytes)} | {last} |", flush=True)


def exl2_backend(folder: Path, backend: str, gpu_layers: int | None = None) -> Backend:
    """The folder through ExLlamaV2, or through our own layers."""
    return load_backend(folder, backend, _OPTIONS.model_copy(update={"gpu_layers": gpu_layers}))


def float16_backend(folder: Path, device: torch.device) -> Backend:
    """A plain model of the same sizes under transformers. It is made on the card, which spares a file of 14 GB."""
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.01)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    return CachedBackend(model, "float16", load_tokenizer(folder, config.vocab_size), CacheShape(CONTEXT, CHUNK, SLOTS))


def measure(load: Callable[[], Backend], steps: int = _STEPS) -> Speed:
    """Read the prompt, and then time single tokens after it. Each pass is waited for, as a sampler waits for it."""
    torch.cuda.empty_cache()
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
