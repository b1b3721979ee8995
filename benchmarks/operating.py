"""A server that is left running: beside busy programs, and through many switches of model."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from exl_antislop import Done, Released
from exl_antislop.client import Client
from exl_antislop.fields import Keywords
from exl_antislop.models.resolve import quantised_copy

from .common import PROMPTS, Lists, Row, interleaved, ratio_row, served, server_process, story, timed
from .models import TEST_MODEL, fetch, short_name
from .writing import MODELS

_TOKENS = 30
_SWITCHES = 20
_CHAT_TOKENS = 3000
_RESTARTS = 3
_ADMIN_KEY = "benchmark"
_OPENMP_VARIABLES = ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


def busy(lists: Lists) -> Iterator[Row]:
    """The same server, with and without a busy process for each core."""
    environment = {name: value for name, value in os.environ.items() if name not in _OPENMP_VARIABLES}
    for label, model in _two_models().items():
        with server_process("--model", str(model), environment=environment) as server, Client(server.ws) as client:
            _seconds_a_token(client, 0, 0)
            sides = {"idle": partial(_seconds_a_token, client, 0), "busy": partial(_seconds_a_token, client, _cores())}
            runs = interleaved(sides, 5)
        idle, loaded = (1000 * statistics.median(runs[side]) for side in sides)
        measure = f"Time a token beside {_cores()} busy processes ÷ idle, {label}"
        yield ratio_row(measure, runs["busy"], runs["idle"], f"{loaded:.0f} against {idle:.0f} ms")


def _cores() -> int:
    return os.cpu_count() or 1


def _two_models() -> dict[str, Path]:
    return {"BF16": fetch(), "EXL2": quantised_copy(TEST_MODEL, 6, progress=False)}


def _seconds_a_token(client: Client, busy_processes: int, number: int) -> float:
    settings: Keywords = story(number) | {"min_tokens": _TOKENS, "max_tokens": _TOKENS}
    client.generate(messages=settings["messages"], max_tokens=1)  # so that both sides find the prompt cached
    with ExitStack() as stack:
        for _ in range(busy_processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        seconds, _ = timed(lambda: client.generate(**settings))
    return seconds / _TOKENS


def switching(lists: Lists) -> Iterator[Row]:
    """Two clients send requests without a pause, while the server goes back and forth between two models."""
    with tempfile.TemporaryDirectory() as folder:
        for name, model in _two_models().items():
            Path(folder, name).symlink_to(model)
        flags = ("--models-dir", folder, "--model", "BF16", "--admin-key", _ADMIN_KEY, "--device", "cpu")
        with server_process(*flags) as server, _traffic(server.ws) as answers:

            def megabytes_after(*names: str) -> float:
                for name in names:
                    _load(server.http, name)
                    _ask(server.ws)
                return psutil.Process(server.pid).memory_info().rss / 1e6

            fresh = megabytes_after("BF16")
            start = megabytes_after("EXL2", "BF16")  # the kernels of both are now in memory
            end = megabytes_after(*["EXL2", "BF16"] * (_SWITCHES // 2))
    detail = f"{end:.0f} against {start:.0f} MB; {fresh:.0f} before the second model was ever loaded"
    yield Row(f"Memory after {_SWITCHES} switches ÷ before", f"**{end / start:.2f}×**", detail)
    yield Row("Requests answered meanwhile", f"**{sum(answers)} of {len(answers)}**")


def _ask(url: str) -> bool:
    with Client(url) as client:
        return client.generate("The capital of France is", temperature=0, max_tokens=4).finish_reason == "length"


@contextmanager
def _traffic(url: str) -> Iterator[list[bool]]:
    """Yields whether each request got its whole answer. An error ends the benchmark."""
    answers: list[bool] = []
    finished = threading.Event()

    def keep_asking() -> None:
        while not finished.is_set():
            answers.append(_ask(url))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            yield answers
        finally:
            finished.set()
        for client in clients:
            client.result()


def _load(url: str, name: str) -> None:
    body = json.dumps({"model_name": name}).encode()
    request = urllib.request.Request(f"{url}/v1/model/load", body, {"x-admin-key": _ADMIN_KEY})
    with urllib.request.urlopen(request) as response:
        last_event = response.read().decode().split("data: ")[-1]
    if "finished" not in last_event:
        raise RuntimeError(last_event)


def saved_cache(lists: Lists) -> Iterator[Row]:
    """A long chat's first token from a new server, and from the next one that starts on the same folder."""
    for model in MODELS:
        folder = quantised_copy(model, 6, False)
        cold, warm = zip(*(_before_and_after_a_restart(folder) for _ in range(_RESTARTS)), strict=True)
        slow, quick = ([first.seconds for first in side] for side in (cold, warm))
        alike = sum(one.logprobs == other.logprobs for one, other in zip(cold, warm, strict=True))
        detail = f"{statistics.median(slow):.1f} against {statistics.median(quick):.2f} s"
        detail += f"; the 20 likeliest tokens have the very same logprobs in {alike} of {_RESTARTS} runs"
        name = short_name(model)
        yield ratio_row(
            f"{name}, time to the first token of {cold[0].prompt_tokens:,}, unsaved ÷ saved", slow, quick, detail
        )


class _FirstToken(NamedTuple):
    seconds: float
    prompt_tokens: int
    logprobs: object


def _before_and_after_a_restart(model: Path) -> tuple[_FirstToken, _FirstToken]:
    with tempfile.TemporaryDirectory() as folder:
        return _first_token(model, folder), _first_token(model, folder)


def _first_token(model: Path, cache_folder: str) -> _FirstToken:
    with served(model, "--cache-dir", cache_folder) as url, Client(url) as client:
        client.generate("Hello", max_tokens=1)
        turns = [{"role": role, "content": text} for text in PROMPTS for role in ("user", "assistant")]
        repeats = _CHAT_TOKENS // (len(client.tokenize(" ".join(PROMPTS) * 2)) + 5 * len(turns)) + 1
        chat = [*turns * repeats, turns[0]]
        seconds, events = timed(lambda: list(client.stream(messages=chat, max_tokens=1, temperature=0, logprobs=20)))
    assert isinstance(events[-1], Done)
    logprobs = [event.logprobs for event in events if isinstance(event, Released)]
    assert logprobs
    return _FirstToken(seconds, events[-1].usage.prompt_tokens, logprobs)
