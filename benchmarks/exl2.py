"""SmolLM2-1.7B as 4-bit EXL2 on our CPU kernels, against llama.cpp's Q4_K_M on the same cores.

Each side has a process of its own, so that their thread pools do not meet.
"""

import importlib.util
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers
from numpy.typing import NDArray

from exl_antislop import Engine
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.default import quantised_copy
from exl_antislop.models.inspection import read_config
from exl_antislop.models.options import DEFAULT_MODEL, LoadOptions
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.quantize import divergence
from exl_antislop.runtime.quantize.writing import write_exl2

from .common import TOKENS, Lists, Result, Row, interleaved, ratio_row, story, timed
from .models import cached_gguf, english_text, fetch, make_small_model
from .stories import Measured, measure, summary

_MIB = 2**20
_PROMPT_TOKENS = 256
_PASSES = 10
_STORIES = 5
_THREADS = torch.get_num_threads()


def run(lists: Lists) -> Iterator[Row]:
    """Speed, and what it takes to start."""
    if not importlib.util.find_spec("llama_cpp"):
        print("The EXL2 table is left as it was: it needs llama-cpp-python")
        return
    ours, theirs = quantised_copy(DEFAULT_MODEL, 4, progress=False), cached_gguf(DEFAULT_MODEL, "Q4_K_M")
    with _process() as our_side, _process() as their_side:
        yield _delivery_row(ours, partial(_call, their_side, _time_bare_story, theirs), lists.standard)
        for label, work in (("Reading a 256-token prompt", _time_prompt), ("Four rows in a pass", _time_four_rows)):
            sides = {
                "ours": partial(_call, our_side, work, ours),
                "theirs": partial(_call, their_side, work, theirs),
            }
            runs = interleaved(sides, 7)
            detail = "{:,.0f} against {:,.0f} ms".format(*(1000 * statistics.median(side) for side in runs.values()))
            yield ratio_row(f"{label}, EXL2's speed ÷ llama.cpp's", runs["theirs"], runs["ours"], detail)
    yield _memory_row(ours)
    yield _start_row(ours)


def quality(lists: Lists) -> Iterator[Row]:
    """Each file's size, and its divergence from the original as its own runtime runs it."""
    if not importlib.util.find_spec("llama_cpp"):
        print("The table of divergences is left as it was: it needs llama-cpp-python")
        return
    models = {
        "GGUF, Q4_K_M": cached_gguf(DEFAULT_MODEL, "Q4_K_M"),
        **{f"EXL2, {bits} bits": quantised_copy(DEFAULT_MODEL, bits, progress=False) for bits in (4, 5, 6)},
    }
    source = fetch(DEFAULT_MODEL)
    tokens = transformers.AutoTokenizer.from_pretrained(source).encode(divergence.SAMPLE_TEXT)
    original = divergence.logits_after_each(Weights.open(source, read_config(source)), tokens)
    with _process() as other:
        for label, model in models.items():
            found = divergence.compare(original, _call(other, _all_logits, model, tokens).astype(np.float32))
            detail = f"{_size(model) / _MIB:,.0f} MiB; the same likeliest token at {found.same_top_token:.0%}"
            yield Row(f"KL divergence from the original: {label}", f"**{found.kl:.3f}**", detail)


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call(process: ProcessPoolExecutor, function: Callable[..., Result], *arguments: object) -> Result:
    return process.submit(function, *arguments).result()


def _size(model: Path) -> int:
    return sum(file.stat().st_size for file in ([model] if model.is_file() else model.glob("*.safetensors")))


def _delivery_row(model: Path, time_theirs: Callable[[int], float], phrases: Mapping[str, float]) -> Row:
    """Our whole engine, against passes of llama.cpp with nothing between them."""
    measured: list[Measured] = []
    with Engine.load(model, device="cpu", threads=_THREADS, progress=False) as engine:

        def time_ours(number: int) -> float:
            measured.append(measure(engine, slop_phrases=phrases, **story(number)))
            return measured[-1].seconds

        runs = interleaved({"ours": time_ours, "theirs": time_theirs}, _STORIES)
    detail = f"{summary(measured)}, against {TOKENS / statistics.median(runs['theirs']):.1f} tokens/s"
    label = "EXL2's delivered tokens/s with 517 phrases ÷ llama.cpp's with none"
    return ratio_row(label, runs["theirs"], runs["ours"], detail)


def _memory_row(model: Path) -> Row:
    with _process() as fresh:
        peak, after = _call(fresh, _memory_of_loading, model)
    detail = f"{peak / _MIB:,.0f} MiB at the peak, and {after / _MIB:,.0f} after the first token"
    return Row("Memory for EXL2 weights, at its peak ÷ the files' size", f"**{peak / _size(model):.2f}×**", detail)


def _start_row(model: Path) -> Row:
    def start(path: Path, _round: int) -> float:
        flags = ["--model", str(path), "--device", "cpu", "--max-tokens", "1"]
        command = [sys.executable, "-m", "exl_antislop", "generate", *flags, "Once upon a"]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]

    runs = interleaved({"packed": partial(start, model), "plain": partial(start, fetch(DEFAULT_MODEL))}, 3)
    detail = "{:.1f} against {:.1f} s".format(*map(statistics.median, runs.values()))
    return ratio_row("Time from start to the first token, EXL2 ÷ float32", runs["packed"], runs["plain"], detail)


# The rest runs in the other processes.


@lru_cache(maxsize=1)
def _backend(model: Path) -> Backend:
    device = None if model.is_file() else "cpu"
    options = LoadOptions(device=device, threads=_THREADS, chunk_size=_PROMPT_TOKENS, prefix_cache=0, progress=False)
    return load_backend(model, None, options)


def _seconds(backend: Backend, kept: int, passes: list[list[int]], scored: int = 1) -> float:
    """The time for some passes, after the first `kept` tokens of the cache."""
    slot = backend.slots[0]
    backend.rewind(slot, kept)
    return timed(lambda: [backend.forward([Feed(slot, tokens, scored)]) for tokens in passes])[0]


def _time_bare_story(model: Path, number: int) -> float:
    backend = _backend(model)
    prompt = backend.tokenizer.encode(backend.tokenizer.render_chat(story(number)["messages"]))
    return _seconds(backend, 0, [prompt, *([token] for token in range(1_000, 999 + TOKENS))])


def _time_prompt(model: Path, _round: int) -> float:
    backend = _backend(model)
    return _seconds(backend, 0, [backend.tokenizer.encode(english_text()[:5_000])[:_PROMPT_TOKENS]])


def _time_four_rows(model: Path, _round: int) -> float:
    """It follows `_time_prompt`, whose tokens are still in the cache."""
    return _seconds(_backend(model), _PROMPT_TOKENS, [[1_000, 1_001, 1_002, 1_003]] * _PASSES, scored=4) / _PASSES


def _all_logits(model: Path, tokens: list[int]) -> NDArray[np.floating]:
    backend = _backend(model)
    slot, rows = backend.slots[0], []
    backend.rewind(slot, 0)
    for start in range(0, len(tokens), backend.max_scored):
        part = tokens[start : start + backend.max_scored]
        rows += backend.forward([Feed(slot, part, len(part))])[0]
    return np.stack([row.take(np.arange(len(row))) for row in rows])


def _memory_of_loading(model: Path) -> tuple[int, int]:
    """Resident bytes at the peak and at the end, over what the libraries take for a tiny model."""
    with tempfile.TemporaryDirectory() as scratch:
        plain = make_small_model(Path(scratch, "plain"))
        write_exl2(Weights.open(plain, read_config(plain)), Path(scratch), 4, progress=False)
        _backend(Path(scratch))
    before = psutil.Process().memory_info().rss
    _seconds(_backend(model), 0, [[1_000]])
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return 1024 * int(peak_kib) - before, psutil.Process().memory_info().rss - before
