"""Through real sockets: many clients at once, and GGUF against llama.cpp alone."""

import asyncio
import importlib.util
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from exl_antislop import Done
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.client import AsyncClient, Client
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions

from .common import PROMPTS, TOKENS, Lists, Row, interleaved, ratio_row, served, story, timed
from .models import TEST_MODEL, cached_gguf, fetch


def clients(lists: Lists) -> Iterator[Row]:
    """Eight connections against one, on one server with eight slots."""

    async def one(url: str, number: int) -> None:
        async with AsyncClient(url) as client:
            await client.generate(**story(number))

    async def speed(url: str, count: int, first: int) -> float:
        start = time.perf_counter()
        await asyncio.gather(*(one(url, first + number) for number in range(count)))
        return count * TOKENS / (time.perf_counter() - start)

    with served(fetch(), "--slots", "8", "--device", "cpu") as url:
        runs = interleaved(
            {"one": lambda n: asyncio.run(speed(url, 1, n)), "eight": lambda n: asyncio.run(speed(url, 8, n))}, 5
        )
    detail = f"{statistics.median(runs['eight']):.0f} against {statistics.median(runs['one']):.1f} tokens/s"
    yield ratio_row("Total tokens/s, eight clients ÷ one, transformers backend", runs["eight"], runs["one"], detail)


def gguf(lists: Lists) -> Iterator[Row]:
    """One Q8_0 file and one build of llama.cpp on both sides. The baseline does nothing but the model's passes."""
    if not importlib.util.find_spec("llama_cpp"):
        print("The GGUF table is left as it was: it needs llama-cpp-python")
        return
    results: list[Done] = []
    with tempfile.TemporaryDirectory() as scratch:
        model = cached_gguf(TEST_MODEL, "Q8_0")
        slop = Path(scratch, "slop.json")
        slop.write_text(json.dumps(dict(lists.standard)))
        with served(model, "--slop", str(slop)) as url, Client(url) as client:
            backend = load_backend(model, None, LoadOptions(progress=False))

            def ours(number: int) -> float:
                seconds, done = timed(lambda: client.generate(**story(number)))
                results.append(done)
                return seconds

            def bare(number: int) -> float:
                return timed(lambda: _decode_only(backend, number))[0]

            runs = interleaved({"ours": ours, "bare": bare}, 2 * len(PROMPTS))
            backend.unload()
    passes = 1 + statistics.fmean(done.usage.discarded_tokens - done.usage.rewinds for done in results) / TOKENS
    speeds = {side: TOKENS / statistics.median(seconds) for side, seconds in runs.items()}
    detail = f"{speeds['ours']:.0f} tokens/s, {passes:.2f} passes a token, against {speeds['bare']:.0f} tokens/s"
    yield ratio_row("GGUF tokens/s, served with 517 phrases ÷ bare llama.cpp", runs["bare"], runs["ours"], detail)


def _decode_only(backend: Backend, number: int) -> None:
    prompt = backend.tokenizer.encode(backend.tokenizer.render_chat(story(number)["messages"]))
    slot = PrefixCache(backend).acquire(prompt)
    for tokens in (prompt[len(slot.tokens) :], *([token] for token in range(1_000, 999 + TOKENS))):
        backend.forward([Feed(slot, tokens, 1)])
