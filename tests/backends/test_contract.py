"""One contract for every backend. With a real card, the ExLlamaV2 cases run on it; without, on emulated kernels."""

import importlib.util
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from benchmarks.models import english_text, make_small_model, write_gguf
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers import batched
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import CACHE_MODES, LoadOptions
from tests import oracle
from tests.backends.emulation import emulated_exllamav2
from tests.backends.reference import HAS_CARD, error, feed, needs_llama_cpp, stock_logits, values_of
from tests.scripted import Run, engine_on

LENGTH = 300  # past the end of a cache page
TOLERANCE = {"fp16": 0.02, "q8": 0.05, "q6": 0.35, "q4": 0.45}
needs_exllamav2 = pytest.mark.skipif(not importlib.util.find_spec("exllamav2"), reason="exllamav2 is not installed")
SUBJECTS = [
    pytest.param(("transformers", "packed", None), id="transformers-packed"),
    pytest.param(("transformers", "cached", None), id="transformers-cached"),
    pytest.param(("llama_cpp", "batched", None), id="llama_cpp", marks=needs_llama_cpp),
    *(
        pytest.param(("exllamav2", way, mode), id=f"exllamav2-{way}-{mode}", marks=needs_exllamav2)
        for way in ("single", "turns", "paged")
        for mode in CACHE_MODES
    ),
]


@dataclass
class Subject:
    backend: Backend
    texts: list  # two that share their first 270 tokens, and one that shares none
    expected: list  # for each, the logits after every token
    tolerance: float
    cache: PrefixCache | None = None

    def check(self, rows, text, length):
        """`rows` must be the logits at the last positions of the first `length` tokens of a text."""
        for position, row in enumerate(rows, length - len(rows)):
            assert error(row, self.expected[text][position]) < self.tolerance, (text, position)

    def read(self, text, length=LENGTH, scored=1):
        lane = self.cache.acquire(self.texts[text][:length])
        cached = len(lane.tokens)
        self.check(feed(self.backend, lane, self.texts[text][:length], scored), text, length)
        return lane, cached


def own_logits(backend):
    """For a quantised model, which transformers cannot run: the same backend, a token a pass from an empty cache."""

    def logits(tokens):
        backend.reset()
        lane = backend.slots[0]
        return np.array([values_of(feed(backend, lane, tokens[: n + 1])[0]) for n in range(len(tokens))])

    return logits


@pytest.fixture(scope="module", params=SUBJECTS)
def loaded(request, tmp_path_factory):
    name, way, mode = request.param
    given = request.config.getoption("--gpu-model") if name == "exllamav2" else None
    scratch = tmp_path_factory.mktemp("model")
    folder = request.getfixturevalue("model_folder") if name == "llama_cpp" else given or make_small_model(scratch)
    path = write_gguf(folder, scratch / "model.gguf") if name == "llama_cpp" else folder
    reference = None if given else stock_logits(folder)
    options = LoadOptions(
        max_seq_len=400, slots=1 if way == "single" else 3, chunk_size=64, cache_mode=mode, progress=False
    )
    with ExitStack() as stack:
        if way == "cached":
            stack.enter_context(mock.patch.object(batched, "ARCHITECTURES", ()))
        if name == "exllamav2" and not HAS_CARD:
            stack.enter_context(emulated_exllamav2(flash=way != "turns"))
        elif way == "turns":
            stack.enter_context(mock.patch("exl_antislop.backends.exllamav2.lanes._uses_flash", lambda config: False))
        backend = load_backend(Path(path), name, options)
        stack.callback(backend.unload)
        if HAS_CARD and way == "paged" and type(backend).__name__ != "PagedBackend":
            pytest.skip("flash-attn does not run here")
        assert (type(backend).__name__ in ("PagedBackend", "BatchedBackend")) == (way in ("paged", "packed"))
        tokens = backend.tokenizer.encode(english_text()[:20_000])
        texts = [tokens[:LENGTH], tokens[:270] + tokens[900:930], tokens[1001 : 1001 + LENGTH]]
        expected = list(map(reference or own_logits(backend), texts))
        yield Subject(
            backend, texts, expected, TOLERANCE[mode or "fp16"] if HAS_CARD or name != "transformers" else 1e-4
        )


@pytest.fixture
def subject(loaded):
    loaded.backend.reset()
    loaded.cache = PrefixCache(loaded.backend)
    return loaded


def test_the_tolerance_tells_a_wrong_context_from_the_right_one(subject):
    spliced = subject.texts[2][:-1] + subject.texts[0][-1:]
    row = feed(subject.backend, subject.cache.acquire(spliced), spliced)[0]
    assert error(row, subject.expected[0][-1]) > subject.tolerance


def test_a_prompt_read_in_chunks(subject):
    assert subject.read(0, scored=5)[1] == 0


def test_one_token_at_a_time_across_a_page(subject):
    lane, _ = subject.read(0, 253)
    for length in range(254, 260):
        subject.check(feed(subject.backend, lane, subject.texts[0][:length]), 0, length)


def test_a_prompt_of_one_token(subject):
    lane, _ = subject.read(0, 1)
    subject.check(feed(subject.backend, lane, subject.texts[0][:4], 3), 0, 4)


def test_a_rewind_evaluates_nothing_twice(subject):
    lane, _ = subject.read(0)
    before = subject.backend.evaluated_tokens
    subject.backend.rewind(lane, 270)
    subject.check(feed(subject.backend, lane, subject.texts[1][:273], 3), 1, 273)
    assert subject.backend.evaluated_tokens - before == 3


def test_a_prefix_is_reused(subject):
    for text, cached in ((0, 0), (0, LENGTH - 1), (1, 270), (2, 0)):
        lane, found = subject.read(text)
        subject.cache.release(lane)
        assert found == cached


def test_lanes_share_passes_and_prefixes_and_stay_apart(subject):
    backend, texts = subject.backend, subject.texts
    if backend.shape.active_slots == 1:
        pytest.skip("one slot")
    first, (second, cached) = subject.read(0, 280)[0], subject.read(1, 275)
    third = subject.cache.acquire(texts[2])
    assert cached == 270
    for size in (1, 1, 4):
        feeds = [
            Feed(third, texts[2][len(third.tokens) :][:9], 0 if size == 1 else 1),
            Feed(second, texts[1][len(second.tokens) :][:size], size),
            Feed(first, texts[0][len(first.tokens) :][:1], 1),
        ]
        for text, (lane, _, _), rows in zip((2, 1, 0), feeds, backend.forward(feeds), strict=True):
            subject.check(rows, text, len(lane.tokens))
        backend.rewind(second, len(second.tokens) - 1)


def test_prompts_of_one_length_end_in_the_same_pass(subject):
    backend, chosen = subject.backend, (0, 2)[: subject.backend.shape.active_slots]
    feeds = [Feed(subject.cache.acquire(subject.texts[text]), subject.texts[text][:7], 1) for text in chosen]
    for text, rows in zip(chosen, backend.forward(feeds), strict=True):
        subject.check(rows, text, 7)


def test_rows_outlive_later_passes(subject):
    lane = subject.cache.acquire(subject.texts[0][:9])
    rows = feed(subject.backend, lane, subject.texts[0][:9])
    feed(subject.backend, lane, subject.texts[0][:20], 2)
    subject.check(rows, 0, 9)


def test_the_tokenizer_gives_back_exact_bytes(subject):
    text = "Plain,  spaced\n\tand 龍 ❤️ café"
    assert subject.backend.tokenizer.decode(subject.backend.tokenizer.encode(text)).lstrip(" ") == text


def test_the_engine_runs_on_it(subject):
    bans = {"banned_strings": ["e", "th"], "regex_bans": [r"\bi\w"]}
    with mock.patch.object(subject.backend, "unload"), engine_on(subject.backend, draft=4) as engine:
        run = Run(engine, "The story begins", seed=1, max_tokens=24, min_tokens=24, **bans)
        assert run.usage.rewinds > 0 and run.usage.completion_tokens == 24 and not oracle.is_banned(run.text, bans)
        assert json.loads(
            Run(engine, "Yes?", response_format={"type": "json_object", "schema": {"enum": [[1]]}}).text
        ) == [1]
