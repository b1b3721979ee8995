"""Through real sockets: many clients at once, and GGUF against llama.cpp alone."""

import asyncio
import importlib.util
import json
import statistics
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from exl_antislop import Done, EmbeddingModel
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
    yield ratio_row("Total tokens/s, eight clients ÷ one", runs["eight"], runs["one"], detail)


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


def embeddings(lists: Lists) -> Iterator[Row]:
    """all-MiniLM-L6-v2 here and in sentence-transformers, if that is installed. The texts are from Python's manual."""
    if importlib.util.find_spec("sentence_transformers") is None:
        return
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ours = EmbeddingModel.load(name, device="cpu")
    theirs = importlib.import_module("sentence_transformers").SentenceTransformer(name, device="cpu")
    manual = " ".join(" ".join(topics.values()).split())
    sentences, passages = manual.split(". "), textwrap.wrap(manual[:100_000], 1000)
    calls = {
        "300 sentences at once": [sentences[:300]],
        "64 passages of 1,000 characters at once": [passages[:64]],
        "50 sentences, one at a time": [[sentence] for sentence in sentences[300:350]],
    }
    for label, batches in calls.items():
        embedders = {
            "ours": partial(ours.embed, truncate=True),
            "theirs": theirs.encode,
            "theirs in eights": partial(theirs.encode, batch_size=8),
        }
        runs = interleaved({side: partial(_embed_all, embed, batches) for side, embed in embedders.items()}, 3)
        seconds = {side: [time for time, _ in results] for side, results in runs.items()}
        best = list(map(min, seconds["theirs"], seconds["theirs in eights"]))
        error = np.abs(runs["ours"][0][1] - runs["theirs"][0][1]).max()
        detail = f"{statistics.median(seconds['theirs']) / statistics.median(seconds['ours']):.2f}× at its default; "
        measure = f"Speed ÷ sentence-transformers' at a batch size of 8 or 32, whichever is faster: {label}"
        yield ratio_row(measure, best, seconds["ours"], detail + f"the vectors differ by {error:.0e} at most")


def _embed_all(embed: Callable[[list[str]], Any], batches: list[list[str]], number: int) -> tuple[float, Any]:
    return timed(lambda: np.concatenate([embed(batch) for batch in batches]))
