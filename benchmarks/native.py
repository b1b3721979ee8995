"""The native backend on a CPU, against llama.cpp at its best settings on the same cores.

Each side has a process of its own, so that their thread pools do not meet.
"""

import importlib.util
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from exl_antislop import Engine
from exl_antislop.backends.base import Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.inspection import read_config
from exl_antislop.models.options import DEFAULT_MODEL, LoadOptions
from exl_antislop.models.resolve import quantised_copy
from exl_antislop.runtime.cpu.processors import default_threads, usable_processors
from exl_antislop.tokenizers.loading import load_tokenizer

from .common import Lists, Row, interleaved, ratio_row, story, timed
from .models import cached_gguf, english_text
from .quality import calibrated_copy
from .random_models import random_pair, write_adapter_for, write_exl3_like

SHORT, LONG = 256, 3072
_REPLY = 64
_ROUNDS = 3
_MIB = 2**20

Timer = Callable[[int], float]  # from the number of a round to its seconds


class _Path(NamedTuple):
    """A set of instructions, and the environment that makes both sides use it."""

    name: str
    environment: Mapping[str, str]


def _paths() -> list[_Path]:
    """The best one, and AVX2. llama.cpp stays built for this processor unless LLAMA_CPP_AVX2 names another's lib."""
    if not importlib.util.find_spec("llama_cpp"):
        print("This table is left as it was: it needs llama-cpp-python")
        return []
    names = [processor.name for processor in usable_processors()]
    paths = [_Path(names[0], {})]
    if "AVX2" in names[1:]:
        library = os.environ.get("LLAMA_CPP_AVX2")
        theirs = {"LLAMA_CPP_LIB_PATH": library} if library else {}
        paths.append(_Path("AVX2" if library else "AVX2, ours only", {"EXL_ANTISLOP_CPU": "AVX2", **theirs}))
    return paths


def run(lists: Lists) -> Iterator[Row]:
    """SmolLM2-1.7B at 4 bits: prompts, replies, and several rows in a pass."""
    for path in _paths():
        folder, file = quantised_copy(DEFAULT_MODEL, 4, progress=False), cached_gguf(DEFAULT_MODEL, "Q4_0")
        with ExitStack() as stack:
            start = partial(_Side.start, stack, path)
            ours, q8 = start(_Ours, folder, lists.standard), start(_Ours, folder, lists.standard, cache_mode="q8")
            theirs = [start(_Theirs, file, flash_attn=flash, context=LONG + SHORT) for flash in (False, True)]
            for length, rounds in ((SHORT, _ROUNDS), (LONG, 1)):
                prompt = _prompt(folder, length)
                timers = [side.timer("read", prompt) for side in (ours, *theirs)]
                yield _against_best(
                    f"Prompt of {length:,}, tokens/s ÷ llama.cpp's ({path.name})", timers, rounds, length
                )
                quicker = min(theirs, key=lambda side: side.timer("reply", prompt, 4)(0))
                sides = {"": ours, ", 8-bit cache": q8} if length == LONG else {"": ours}
                for words, side in sides.items():
                    label = f"Reply after {length:,}{words}, tokens/s ÷ llama.cpp's ({path.name})"
                    yield _against_best(label, [each.timer("reply", prompt, _REPLY) for each in (side, quicker)])
            yield _four_rows(path.name, start(_Passes, folder))


def same_quality(lists: Lists) -> Iterator[Row]:
    """The calibrated 4.25 bits, which have less error than Q4_K_M, against that."""
    for path in _paths():
        folder, file = calibrated_copy(DEFAULT_MODEL, 4.25), cached_gguf(DEFAULT_MODEL, "Q4_K_M")
        yield from _reply_and_prompt("4.25 bits", path, folder, file, lists, _ROUNDS)


def kinds(lists: Lists) -> Iterator[Row]:
    """Experts, a hybrid, and an adapter."""
    for path in _paths():
        for words, architecture in (("A mixture of experts", "mixtral"), ("A hybrid", "qwen3_5_text")):
            yield from _reply_and_prompt(words, path, *random_pair(architecture), lists, rounds=5)
        folder = quantised_copy(DEFAULT_MODEL, 4, progress=False)
        with ExitStack() as stack:
            adapter = write_adapter_for(folder, Path(stack.enter_context(tempfile.TemporaryDirectory())), rank=16)
            sides = [_Side.start(stack, path, _Ours, folder, None, lora=lora) for lora in (adapter, None)]
            timers = [side.timer("reply", _prompt(folder, 64), _REPLY // 2) for side in sides]
            yield _against_best(f"With an adapter, tokens/s ÷ without ({path.name})", timers, 5, _REPLY // 2)


def exl3(lists: Lists) -> Iterator[Row]:
    """Random EXL3 weights of SmolLM2-1.7B's sizes, against the real model as Q4_K_M."""
    if not (paths := _paths()):
        return
    like, file, tokens = quantised_copy(DEFAULT_MODEL, 4, progress=False), cached_gguf(DEFAULT_MODEL, "Q4_K_M"), 12
    prompt = _prompt(like, 32)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        theirs = [_Side.start(stack, path, _Theirs, file, flash_attn=False) for path in paths]
        for codebook in ("mul1", "mcg", "3inst"):
            for bits in (4, 3):
                folder = write_exl3_like(like, scratch, codebook, bits)
                for path, other in zip(paths, theirs, strict=True):
                    with ExitStack() as inner:
                        sides = _Side.start(inner, path, _Ours, folder, None), other
                        label = f"`{codebook}` at {bits} bits, reply speed ÷ Q4_K_M's ({path.name})"
                        yield _against_best(
                            label, [side.timer("reply", prompt, tokens) for side in sides], tokens=tokens
                        )


def start(lists: Lists) -> Iterator[Row]:
    """Memory and time to the first token. LAST_RELEASE names a checkout to compare with."""
    folder = quantised_copy(DEFAULT_MODEL, 4, progress=False)
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    program = "import runpy\ntry: runpy.run_module('exl_antislop', run_name='__main__')\n"
    program += "finally: print(open('/proc/self/status').read())"
    flags = ["generate", "--model", str(folder), "--device", "cpu", "--max-tokens", "1", "Once upon a"]

    def first_token(checkout: Path, _round: int) -> tuple[float, int]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout), str(checkout / "server")])}
        run = partial(subprocess.check_output, cwd=checkout, env=environment, stderr=subprocess.DEVNULL, text=True)
        seconds, output = timed(lambda: run([sys.executable, "-c", program, *flags]))
        return seconds, 1024 * int(re.findall(r"VmHWM:\s*(\d+)", output)[0])

    checkouts = {"ours": Path(__file__).parents[1]}
    if release := os.environ.get("LAST_RELEASE"):
        checkouts["release"] = Path(release)
    runs = interleaved({name: partial(first_token, checkout) for name, checkout in checkouts.items()}, 5)
    seconds = {name: [run[0] for run in side] for name, side in runs.items()}
    peak = max(run[1] for run in runs["ours"])
    detail = f"{peak / _MIB:,.0f} MiB for the whole process"
    yield Row("Peak memory up to the first token ÷ the files' size", f"**{peak / size:.2f}×**", detail)
    if release:
        detail = "{:.1f} against {:.1f} s".format(*map(statistics.median, seconds.values()))
        yield ratio_row("Time to the first token ÷ the last release's", seconds["ours"], seconds["release"], detail)


def _prompt(folder: Path, length: int) -> list[int]:
    """Prose, and then the request for a story."""
    tokenizer = load_tokenizer(folder, read_config(folder)["vocab_size"])
    request = tokenizer.encode(tokenizer.render_chat(story(0)["messages"]))
    return [*tokenizer.encode(english_text()[: 8 * length]), *request][-length:]


def _against_best(label: str, timers: Sequence[Timer], rounds: int = _ROUNDS, tokens: int = _REPLY) -> Row:
    """The first timer's speed over that of the quickest of the others."""
    ours, *others = interleaved({str(number): timer for number, timer in enumerate(timers)}, rounds).values()
    best = min(others, key=statistics.median)
    detail = "{:,.1f} against {:,.1f} tokens/s".format(*(tokens / statistics.median(side) for side in (ours, best)))
    return ratio_row(label, best, ours, detail)


def _reply_and_prompt(name: str, path: _Path, folder: Path, file: Path, lists: Lists, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        start, prompt = partial(_Side.start, stack, path), _prompt(folder, SHORT)
        sides = [start(_Ours, folder, lists.standard)]
        sides += [start(_Theirs, file, flash_attn=flash) for flash in (False, True)]
        label = f"{name}, reply tokens/s ÷ llama.cpp's ({path.name})"
        yield _against_best(label, [side.timer("reply", prompt, _REPLY) for side in sides], rounds)
        label = f"{name}, prompt speed ÷ llama.cpp's ({path.name})"
        yield _against_best(label, [side.timer("read", prompt) for side in sides], tokens=SHORT)


def _four_rows(path: str, side: "_Side") -> Row:
    runs = interleaved({"four": side.timer("rows", 4), "one": side.timer("rows", 1)}, 15)
    detail = "{:.1f} against {:.1f} ms".format(*(1000 * statistics.median(each) for each in runs.values()))
    return ratio_row(f"Time for four rows in a pass ÷ for one ({path})", runs["four"], runs["one"], detail)


class _Side:
    """An object in a process of its own, whose methods return how long they took."""

    def __init__(self, process: ProcessPoolExecutor) -> None:
        self._process = process

    @classmethod
    def start(cls, stack: ExitStack, path: _Path, make: Callable[..., object], *given: Any, **named: Any) -> "_Side":
        """It ends with `stack`."""
        process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        with mock.patch.dict(os.environ, path.environment):
            process.submit(_keep, partial(make, *given, **named)).result()
        return cls(process)

    def timer(self, method: str, *arguments: object) -> Timer:
        """The method gets the round's number last."""
        return lambda number: self._process.submit(_call, method, *arguments, number).result()


# The rest runs in the other processes.

_kept: list[object] = []


def _keep(make: Callable[[], object]) -> None:
    _kept.append(make())


def _call(method: str, *arguments: object) -> float:
    return float(getattr(_kept[0], method)(*arguments))


class _Ours:
    """The whole engine: it samples, decodes, and bans any phrases."""

    def __init__(self, folder: Path, phrases: Mapping[str, float] | None, **options: Any) -> None:
        self._engine = Engine.load(folder, device="cpu", progress=False, **options)
        self._settings = {"temperature": 1.0, "min_p": 0.1, "slop_phrases": phrases}
        self._engine.generate("A", max_tokens=1, **self._settings)  # compiling the list is not what is timed

    def read(self, prompt: list[int], _round: int) -> float:
        self._engine.clear_prefix_cache()
        return timed(lambda: self._engine.generate(prompt, max_tokens=1))[0]

    def reply(self, prompt: list[int], tokens: int, seed: int) -> float:
        self._engine.generate(prompt, max_tokens=1)
        sizes = {"max_tokens": tokens, "min_tokens": tokens}
        return timed(lambda: self._engine.generate(prompt, seed=seed, **sizes, **self._settings))[0]


class _Passes:
    def __init__(self, folder: Path) -> None:
        self._backend = load_backend(folder, "native", LoadOptions(device="cpu", progress=False))
        self._backend.forward([Feed(self._backend.slots[0], _prompt(folder, SHORT), 1)])

    def rows(self, count: int, _round: int) -> float:
        slot = self._backend.slots[0]
        self._backend.rewind(slot, SHORT)
        return timed(lambda: self._backend.forward([Feed(slot, list(range(1000, 1000 + count)), count)]))[0]


class _Theirs:
    """llama.cpp's passes, with nothing between them."""

    def __init__(self, file: Path, flash_attn: bool, context: int = 2 * SHORT) -> None:
        import llama_cpp

        threads = {"n_threads": default_threads(), "n_threads_batch": default_threads()}
        self._model = llama_cpp.Llama(str(file), n_ctx=context, flash_attn=flash_attn, verbose=False, **threads)
        self._can_rewind = not llama_cpp.llama_model_is_hybrid(self._model.model)
        self._prompt: list[int] = []

    def read(self, prompt: list[int], _round: int) -> float:
        self._model.reset()
        self._prompt = prompt
        return timed(lambda: self._model.eval(prompt))[0]

    def reply(self, prompt: list[int], tokens: int, number: int) -> float:
        if prompt != self._prompt or not self._can_rewind:
            self.read(prompt, number)
        self._model.n_tokens = len(prompt)
        return timed(lambda: [self._model.eval([token]) for token in range(100, 100 + tokens)])[0]
