"""One contract for every backend. With a real GPU, the ExLlamaV2 cases run on it; without, on emulated kernels."""

import functools
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.models import english_text, write_gguf
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.checkpoints import CheckpointingBackend
from exl_antislop.backends.exllamav2 import cuda
from exl_antislop.backends.registry import load_backend
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions
from tests import oracle
from tests.backends import hybrids
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import HAS_GPU, error, feed, needs_llama_cpp, stock_logits, values_of
from tests.exl2_folders import write_exl2, write_gptq
from tests.scripted import Run, engine_on

LENGTH = 300  # past the end of a cache page
TOLERANCE = {"fp16": 0.02, "q8": 0.05, "q6": 0.35, "q4": 0.45}


@dataclass(frozen=True)
class Case:
    backend: str
    weights: str  # the name of a fixture, or of a recurrent family
    way: str
    cache_mode: str | None = None


def case(*fields, marks=()):
    return pytest.param(Case(*fields), id="-".join(fields), marks=marks)


CASES = [
    case("native", "plain", "batched"),
    case("native", "plain", "batched", "q8"),
    case("native", "qwen3_5_text", "recurrent"),
    case("transformers", "plain", "cached"),
    case("llama_cpp", "gguf", "batched", marks=needs_llama_cpp),
    *(case("transformers", family, "recurrent") for family in hybrids.FAMILIES),
    *(case("llama_cpp", family, "recurrent", marks=needs_llama_cpp) for family in hybrids.FAMILIES),
    *(
        case("exllamav2", "exl2", way, mode, marks=needs_exllamav2)
        for way in ("single", "turns", "paged")
        for mode in ("fp16", "q8", "q6", "q4")
    ),
    *(
        case("exllamav2", weights, way, "fp16", marks=needs_exllamav2)
        for weights in ("plain", "gptq")
        for way in ("turns", "paged")
    ),
]


@dataclass
class Subject:
    backend: Backend
    texts: list  # two that share their first 270 tokens, and one that shares none
    expected: list  # for each, the logits after every token
    tolerance: float
    cache: PrefixCache | None = None

    def reach(self, length, checkpoint):
        """Where a rewind to `length` lands: there, or at `checkpoint` if the model is recurrent."""
        return checkpoint if isinstance(self.backend, CheckpointingBackend) else length

    def check(self, rows, text, length):
        """`rows` must be the logits at the last positions of the first `length` tokens of a text."""
        for position, row in enumerate(rows, length - len(rows)):
            assert error(row, self.expected[text][position]) < self.tolerance, (text, position)

    def read(self, text, length=LENGTH, scored=1):
        slot = self.cache.acquire(self.texts[text][:length])
        cached = len(slot.tokens)
        self.check(feed(self.backend, slot, self.texts[text][:length], scored), text, length)
        return slot, cached


def logits_on_the_cpu(folder):
    """For a user's own folder, which has no twin: the native backend, which shares no kernel with ExLlamaV2."""
    backend = load_backend(folder, "native", LoadOptions(device="cpu", max_seq_len=400, progress=False))
    slot, step = backend.slots[0], backend.max_scored

    @functools.cache
    def logits(tokens):
        backend.rewind(slot, 0)
        feeds = [list(tokens[first : first + step]) for first in range(0, len(tokens), step)]
        return [values_of(row) for part in feeds for row in backend.forward([Feed(slot, part, len(part))])[0]]

    return lambda tokens: logits(tuple(tokens))


@dataclass
class Model:
    path: Path
    reference: Callable  # from tokens to the logits after each


@pytest.fixture(scope="module")
def plain(small_folder):
    return Model(small_folder, stock_logits(small_folder))


@pytest.fixture(scope="module")
def gguf(model_folder, tmp_path_factory):
    return Model(write_gguf(model_folder, tmp_path_factory.mktemp("gguf") / "model.gguf"), stock_logits(model_folder))


@pytest.fixture(scope="module")
def exl2(request, small_folder, tmp_path_factory):
    given = request.config.getoption("--gpu-model")
    if given:
        return Model(Path(given), logits_on_the_cpu(given))
    pair = write_exl2(small_folder, tmp_path_factory.mktemp("exl2"))
    return Model(pair.folder, stock_logits(pair.twin))


@pytest.fixture(scope="module")
def gptq(small_folder, tmp_path_factory):
    pair = write_gptq(small_folder, tmp_path_factory.mktemp("gptq"), act_order=True)
    return Model(pair.folder, stock_logits(pair.twin))


def recurrent(case, folder):
    hybrids.make_hybrid(folder, case.weights)
    return Model(hybrids.write_gguf(folder) if case.backend == "llama_cpp" else folder, stock_logits(folder))


@pytest.fixture(scope="module", params=CASES)
def loaded(request, tmp_path_factory):
    case = request.param
    if case.way == "recurrent":
        model = recurrent(case, tmp_path_factory.mktemp(case.weights))
    else:
        model = request.getfixturevalue(case.weights)
    slots = 1 if case.way == "single" else 3
    options = LoadOptions(max_seq_len=400, slots=slots, chunk_size=64, cache_mode=case.cache_mode, progress=False)
    with ExitStack() as stack:
        if case.backend == "exllamav2":
            stack.enter_context(gpu_or_emulation(flash=True))
            cuda.import_exllamav2()
            if case.way == "paged" and cuda.flash_attention_problem():
                pytest.skip("flash-attn does not run here")
            if case.way == "turns":
                stack.enter_context(mock.patch.dict("os.environ", EXLLAMA_NO_FLASH_ATTN="1"))
        backend = load_backend(model.path, case.backend, options)
        stack.callback(backend.unload)
        assert (type(backend).__name__ == "PagedBackend") == (case.way == "paged")
        tokens = backend.tokenizer.encode(english_text()[:20_000])
        texts = [tokens[:LENGTH], tokens[:270] + tokens[900:930], tokens[1001 : 1001 + LENGTH]]
        is_float32 = case.backend == "transformers" and not HAS_GPU
        tolerance = 1e-4 if is_float32 else TOLERANCE[case.cache_mode or "fp16"]
        yield Subject(backend, texts, [model.reference(text) for text in texts], tolerance)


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
    slot, _ = subject.read(0, 253)
    for length in range(254, 260):
        subject.check(feed(subject.backend, slot, subject.texts[0][:length]), 0, length)


def test_a_prompt_of_one_token(subject):
    slot, _ = subject.read(0, 1)
    subject.check(feed(subject.backend, slot, subject.texts[0][:4], 3), 0, 4)


def test_a_rewind_evaluates_nothing_twice(subject):
    slot, _ = subject.read(0, 268)
    for length in range(269, 274):
        feed(subject.backend, slot, subject.texts[0][:length])
    before = subject.backend.evaluated_tokens
    subject.backend.rewind(slot, 270)
    subject.check(feed(subject.backend, slot, subject.texts[1][:273], 3), 1, 273)
    assert subject.backend.evaluated_tokens - before == 3


def test_a_rewind_into_a_pass_of_several_tokens(subject):
    slot, _ = subject.read(0, 266)
    feed(subject.backend, slot, subject.texts[0][:275], 9)
    assert subject.backend.rewind(slot, 270) == subject.reach(270, 266)
    subject.check(feed(subject.backend, slot, subject.texts[1][:273], 3), 1, 273)


def test_a_prefix_is_reused(subject):
    again, parted = subject.reach(LENGTH - 1, LENGTH - 16), subject.reach(270, 0)
    for text, cached in ((0, 0), (0, again), (1, parted), (2, 0)):
        slot, found = subject.read(text)
        subject.cache.release(slot)
        assert found == cached


def test_slots_share_passes_and_prefixes_and_stay_apart(subject):
    backend, texts = subject.backend, subject.texts
    if backend.shape.active_slots == 1:
        pytest.skip("one slot")
    first, (second, cached) = subject.read(0, 280)[0], subject.read(1, 275)
    third = subject.cache.acquire(texts[2])
    assert cached == subject.reach(270, 280 - 16)
    for size in (1, 1, 4):
        feeds = [
            Feed(third, texts[2][len(third.tokens) :][:9], 0 if size == 1 else 1),
            Feed(second, texts[1][len(second.tokens) :][:size], size),
            Feed(first, texts[0][len(first.tokens) :][:1], 1),
        ]
        for text, (slot, _, _), rows in zip((2, 1, 0), feeds, backend.forward(feeds), strict=True):
            subject.check(rows, text, len(slot.tokens))
        backend.rewind(second, len(second.tokens) - 1)


def test_prompts_of_one_length_end_in_the_same_pass(subject):
    backend, chosen = subject.backend, (0, 2)[: subject.backend.shape.active_slots]
    feeds = [Feed(subject.cache.acquire(subject.texts[text]), subject.texts[text][:7], 1) for text in chosen]
    for text, rows in zip(chosen, backend.forward(feeds), strict=True):
        subject.check(rows, text, 7)


def test_rows_outlive_later_passes(subject):
    slot = subject.cache.acquire(subject.texts[0][:9])
    rows = feed(subject.backend, slot, subject.texts[0][:9])
    feed(subject.backend, slot, subject.texts[0][:20], 2)
    subject.check(rows, 0, 9)


def test_the_tokenizer_gives_back_exact_bytes(subject):
    text = "Plain,  spaced\n\tand 龍 ❤️ café"
    assert subject.backend.tokenizer.decode(subject.backend.tokenizer.encode(text)).lstrip(" ") == text


def test_the_engine_runs_on_it(subject):
    bans = {"banned_strings": ["e", "th"], "regex_bans": ["[a-z]{3}"]}  # a lone character is masked, not rewound
    with mock.patch.object(subject.backend, "unload"), engine_on(subject.backend, draft=4) as engine:
        run = Run(engine, "The story begins", seed=1, max_tokens=24, min_tokens=24, **bans)
        assert run.usage.rewinds > 0 and run.usage.completion_tokens == 24 and not oracle.is_banned(run.text, bans)
        assert json.loads(
            Run(engine, "Yes?", response_format={"type": "json_object", "schema": {"enum": [[1]]}}).text
        ) == [1]
