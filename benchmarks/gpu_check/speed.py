"""How fast each way of running a 7B model is on this GPU. Rates are in tokens a second.

Each measurement is a generator of named results, so that one that is cut short keeps what it has found.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
import torch
import transformers

from exl_antislop import Engine
from exl_antislop.backends.base import Backend, CacheShape, Feed, Slot
from exl_antislop.backends.exllamav2.backend import StreamingBackend
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.backends.native.loading import make_plan
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers.backend import TransformersBackend
from exl_antislop.models.inspection import inspect_model
from exl_antislop.models.options import LoadOptions
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.memory_estimate import MIB, measure
from exl_antislop.tokenizers.loading import load_tokenizer

from ..common import PROMPTS, SAMPLING, Lists, timed
from .large_model import as_exl3, write_large_model

Results = Iterator[tuple[str, float | bool | str]]

SLOTS, CHUNK, PROMPT_TOKENS, STEPS, STORIES = 4, 512, 1024, 30, 3
_TOLERANCE = 0.03
_BANDWIDTH_BYTES = 512 * MIB


def machine(folder: Path) -> Results:
    """The bandwidths are in GB/s. VRAM's is the most that one slot could get, divided by the weights' bytes."""
    yield "GPU", f"{torch.cuda.get_device_name(0)}, torch {torch.__version__}"
    on_gpu, in_ram = (
        torch.ones(_BANDWIDTH_BYTES // 4, device="cuda:0"),
        torch.ones(_BANDWIDTH_BYTES // 4, pin_memory=True),
    )
    reading = min(timed(lambda: [on_gpu.sum() for _ in range(10)][-1].item())[0] for _ in range(5)) / 10
    yield "VRAM bandwidth", _BANDWIDTH_BYTES / reading / 1e9
    yield "bus bandwidth", _BANDWIDTH_BYTES / min(timed(lambda: on_gpu.copy_(in_ram))[0] for _ in range(3)) / 1e9
    yield (
        "one slot at that bandwidth",
        _BANDWIDTH_BYTES / reading / sum(each.stat().st_size for each in folder.glob("*.safetensors")),
    )


def native(folder: Path) -> Results:
    """Loading includes the check against the CPU and, the first time, compiling and tuning."""
    seconds, backend = timed(lambda: _load(folder, "native", gpu_layers=-1))
    yield "seconds to load", seconds
    yield "runs on the GPU", torch.cuda.memory_allocated() > 0
    yield from _rates(backend)
    weights = Weights.open(folder, inspect_model(folder, folder.name).config)
    plan = make_plan(measure(weights, "fp16"), weights.spec.trained_context, _options(gpu_layers=-1), {0: 2**50})
    yield "MiB of VRAM", torch.cuda.max_memory_reserved() / MIB
    yield "keeps within its estimate", torch.cuda.max_memory_reserved() <= plan.placement.vram(0)
    logits = _logits(backend, last_apart=True)
    np.save(_logits_file(folder), logits)
    yield "a step has the logits of a prompt", np.array_equal(logits, _logits(backend, last_apart=False))
    yield from _stories(backend)


def exllamav2(folder: Path) -> Results:
    """This project's backend for it. Its slots share passes only with flash-attn."""
    backend = _load(folder, "exllamav2")
    yield from _rates(backend)
    yield from _agreement(backend, folder)
    yield from _stories(backend)


def exllamav2_generator(folder: Path) -> Results:
    """ExLlamaV2's own streaming generator and `banned_strings`. The folder needs a tokenizer.json."""
    package, backend = import_exllamav2(), cast(StreamingBackend, _load(folder, "exllamav2", slots=1))
    classes, tokenizer = sys.modules["exllamav2.generator"], package.ExLlamaV2Tokenizer(backend.model.config)
    generator = classes.ExLlamaV2StreamingGenerator(backend.model, backend.cache, tokenizer)
    generator.set_stop_conditions([])
    settings = classes.ExLlamaV2Sampler.Settings(
        temperature=1.0, top_k=0, top_p=0, min_p=0.1, token_repetition_penalty=1.0
    )
    settings.disallow_tokens(tokenizer, sorted(backend.tokenizer.eos_ids))

    def write(number: int, banned: list[str]) -> None:
        prompt, generator.sequence_ids = tokenizer.encode(PROMPTS[number]), None
        generator.begin_stream_ex(prompt, settings, banned_strings=banned)
        while generator.sequence_ids.shape[1] < prompt.shape[1] + SAMPLING["max_tokens"]:
            generator.stream_ex()

    yield from _story_rates(write)


def float16(folder: Path) -> Results:
    """A plain model of the same sizes under transformers. It is made on the GPU, which spares a file of 14 GB."""
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.01)
    with torch.device("cuda:0"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    shape = CacheShape(PROMPT_TOKENS + CHUNK, CHUNK, SLOTS)
    yield from _rates(TransformersBackend(model, "float16", load_tokenizer(folder, config.vocab_size), shape))


def native_offloaded(folder: Path) -> Results:
    """With an eighth of the layers on the CPU."""
    layers = len(Weights.open(folder, inspect_model(folder, folder.name).config).spec.layers)
    backend = _load(folder, "native", gpu_layers=layers * 7 // 8)
    yield from _rates(backend)
    yield from _agreement(backend, folder)


def native_exl3(folder: Path) -> Results:
    """The same sizes at 4 bits."""
    yield from _rates(_load(write_large_model(folder.with_name("exl3"), as_exl3), "native", gpu_layers=-1))


def _options(**changes: int) -> LoadOptions:
    options = LoadOptions(max_seq_len=PROMPT_TOKENS + CHUNK, slots=SLOTS, chunk_size=CHUNK, progress=False)
    return options.model_copy(update=changes)


def _load(folder: Path, backend: str, **changes: int) -> Backend:
    return load_backend(folder, backend, _options(**changes))


def _rates(backend: Backend) -> Results:
    """Single tokens follow the prompt. Each pass is waited for, as a sampler waits for it."""
    first, *others = backend.slots[:SLOTS]

    def step(slots: list[Slot]) -> None:
        for [row] in backend.forward([Feed(slot, [5], 1) for slot in slots]):
            row.best()

    yield "prompt", PROMPT_TOKENS / min(timed(lambda: _read_prompt(backend, PROMPT_TOKENS))[0] for _ in range(3))
    yield "one slot", 1 / statistics.median(timed(lambda: step([first]))[0] for _ in range(STEPS))
    for slot in others:
        backend.copy(first, slot, PROMPT_TOKENS)
    yield f"{SLOTS} slots", SLOTS / statistics.median(timed(lambda: step([first, *others]))[0] for _ in range(STEPS))


def _read_prompt(backend: Backend, end: int, start: int = 0) -> np.ndarray:
    backend.rewind(backend.slots[0], start)
    for first in range(start, end, CHUNK):
        tokens = [2 + number * 7 % 250 for number in range(first, min(first + CHUNK, end))]
        [[row]] = backend.forward([Feed(backend.slots[0], tokens, 1)])
    return row.take(np.arange(250))


def _logits(backend: Backend, last_apart: bool) -> np.ndarray:
    whole = _read_prompt(backend, PROMPT_TOKENS)
    return _read_prompt(backend, PROMPT_TOKENS, PROMPT_TOKENS - 1) if last_apart else whole


def _logits_file(folder: Path) -> Path:
    return folder.with_name("native-logits.npy")


def _agreement(backend: Backend, folder: Path) -> Results:
    if _logits_file(folder).exists():
        expected = np.load(_logits_file(folder))
        difference = float(np.linalg.norm(_logits(backend, last_apart=True) - expected) / np.linalg.norm(expected))
        yield "logits differ from native's by", difference
        yield "agrees with native", difference < _TOLERANCE


def _stories(backend: Backend) -> Results:
    for slot in backend.slots:
        backend.rewind(slot, 0)
    with Engine(lambda: backend) as engine:
        yield from _story_rates(
            lambda number, banned: engine.generate(PROMPTS[number], seed=number, banned_strings=banned, **SAMPLING)
        )


def _story_rates(write: Callable[[int, list[str]], object]) -> Results:
    """Whole requests, sampling included."""
    phrases = list(Lists(None).standard)
    for name, banned in (("stories", []), (f"stories with {len(phrases)} banned strings", phrases)):
        seconds = [timed(lambda: write(number, banned))[0] for number in range(STORIES)]  # noqa: B023
        yield name, SAMPLING["max_tokens"] / statistics.median(seconds)
