"""Through real sockets: many clients at once, and GGUF against llama-server."""

import asyncio
import importlib.util
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exl_antislop import Done
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.client import AsyncClient, Client
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions

from .common import PROMPTS, TOKENS, Lists, Row, interleaved, ratio_row, served, story, timed
from .models import fetch, write_gguf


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
    """The same Q8_0 file on both sides, both streaming."""
    program = shutil.which("llama-server")
    if not (program and importlib.util.find_spec("llama_cpp")):
        print("The GGUF table is left as it was: it needs llama-cpp-python, and llama-server on the PATH")
        return
    with tempfile.TemporaryDirectory() as scratch:
        model, slop = write_gguf(fetch(), Path(scratch, "model.gguf"), quantise=True), Path(scratch, "slop.json")
        slop.write_text(json.dumps(dict(lists.standard)))
        with served(model, "--slop", str(slop)) as url, Client(url) as client, _llama_server(program, model) as theirs:
            results: list[Done] = []

            def ours(number: int) -> float:
                return timed(lambda: results.append(client.generate(**story(number))))[0]

            bare = load_backend(model, None, LoadOptions(progress=False))
            sides = {"ours": ours, "theirs": lambda n: timed(lambda: _stream_from(theirs, n))[0]}
            runs = interleaved(sides | {"bare": lambda n: timed(lambda: _decode_only(bare, n))[0]}, 2 * len(PROMPTS))
            bare.unload()
    passes = 1 + statistics.fmean(done.usage.discarded_tokens - done.usage.rewinds for done in results) / TOKENS
    speeds = [TOKENS / statistics.median(side) for side in runs.values()]
    detail = f"{speeds[0]:.0f} tokens/s, {passes:.2f} passes a token, against {speeds[1]:.0f} tokens/s"
    yield ratio_row(
        "GGUF tokens/s over the websocket, 517 phrases ÷ llama-server with none", runs["theirs"], runs["ours"], detail
    )
    measure = "The same ÷ our own llama.cpp build's bare passes, with no sampling and no socket"
    yield ratio_row(measure, runs["bare"], runs["ours"], f"against {speeds[2]:.0f} tokens/s")


def _decode_only(backend: Backend, number: int) -> None:
    prompt = backend.tokenizer.encode(backend.tokenizer.render_chat(story(number)["messages"]))
    slot = PrefixCache(backend).acquire(prompt)
    for tokens in (prompt[len(slot.tokens) :], *([token] for token in range(1_000, 999 + TOKENS))):
        backend.forward([Feed(slot, tokens, 1)])


@contextmanager
def _llama_server(program: str, model: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", str(port), "-c", "4096", "-np", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _stream_from(url: str, number: int) -> None:
    body = story(number) | {"top_k": 0, "top_p": 1, "ignore_eos": True, "stream": True}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
    if chunks[-1]["timings"]["predicted_n"] != TOKENS:
        raise RuntimeError("llama-server stopped early")
