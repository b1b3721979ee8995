"""What the native backend promises beyond the contract of every backend."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

from exl_antislop import Engine
from exl_antislop.backends.base import Feed
from exl_antislop.engine.prefix_cache import PrefixCache
from tests.backends.reference import feed, stock_model, values_of
from tests.exl2_folders import edit_config, make_family, write_exl2, write_exl3
from tests.runtime.twins import TEXT, open_backend

MIB = 2**20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("qwen2")
    return write_exl2(make_family(scratch / "plain", "qwen2"), scratch).folder


@pytest.mark.parametrize(
    ("family", "write", "cache_mode"),
    [("qwen2", write_exl2, "q8"), ("qwen3_5_moe", write_exl2, "fp16"), ("gemma4", write_exl3, "fp16")],
)
def test_a_rows_logits_depend_only_on_its_own_tokens(tmp_path, family, write, cache_mode):
    """Not on the pages that slots share, the other rows of the pass, the size of the chunks, or the threads."""
    folder, random = write(make_family(tmp_path / "plain", family), tmp_path).folder, np.random.default_rng(0)
    backend = open_backend(folder, cache_mode=cache_mode, slots=3, max_seq_len=400, chunk_size=16)
    alone = open_backend(folder, cache_mode=cache_mode, max_seq_len=400, chunk_size=400, threads=1)
    for _ in range(40):
        slot, other = random.choice(backend.slots[:3], 2, replace=False)
        if random.random() < 0.4:
            backend.copy(other, slot, int(random.integers(len(other.tokens) + 1)))
        for each in (slot, other):
            backend.rewind(each, int(random.integers(20, 300)))
        feeds = [
            Feed(each, random.integers(1000, size=random.choice([1, 3, 70])).tolist(), 1) for each in (slot, other)
        ]
        for fed, [row] in zip(feeds, backend.forward(feeds), strict=True):
            alone.rewind(alone.slots[0], 0)
            assert np.array_equal(values_of(row), values_of(feed(alone, alone.slots[0], fed.slot.tokens)[0]))


def test_drafts_and_slots_leave_seeded_text_as_it_is(folder):
    request = {"seed": 3, "max_tokens": 40, "min_tokens": 40, "regex_bans": "[a-z]{3}", "top_k": 2}
    prompt = "one two three " * 8
    with Engine.load(folder, progress=False) as engine:
        plain = engine.generate(prompt, **request)
        assert engine.backend == "native" and plain.usage.rewinds > 0 and not re.search("[a-z]{3}", plain.text)
    with Engine.load(folder, draft=8, slots=3, chunk_size=16, progress=False) as engine:
        other = engine.stream("Another request.", max_tokens=500, min_tokens=500)
        next(other)
        assert engine.generate(prompt, **request).text == plain.text
        again = engine.generate(prompt, **request)
        assert again.text == plain.text and again.usage.cached_tokens == plain.usage.prompt_tokens - 1


def test_idle_conversations_share_the_prefix_caches_memory(folder):
    """A token takes 512 bytes, so a MiB holds four conversations of 500, beside the slot's own."""
    backend = open_backend(folder, slots=1, max_seq_len=2048, prefix_cache=1)
    cache = PrefixCache(backend)
    for first in range(10):
        slot = cache.acquire([first] * 500)
        feed(backend, slot, [first] * 500)
        cache.release(slot)
    kept = sorted(slot.tokens[0] for slot in backend.slots if slot.tokens)
    assert kept in ([5, 6, 7, 8, 9], [6, 7, 8, 9])
    slot = cache.acquire([10] * 2048)
    feed(backend, slot, [10] * 2048)  # the idle ones cannot keep a request from its whole context


@pytest.mark.parametrize(
    ("free_mib", "options", "expected"),
    [
        (200, {}, (32_768, 4)),  # a full slot takes 16 MiB, and half of the free memory may be taken
        (100, {}, (16_384, 4)),
        (30, {}, (12_288, 2)),
        (20, {}, (12_288, 1)),
        (1, {}, (4096, 1)),
        (40, {"slots": 3}, (12_288, 3)),
        (70, {"max_seq_len": 32_768}, (32_768, 2)),
        (1, {"max_seq_len": -1}, (131_072, 1)),
        (100, {"cache_mode": "q8"}, (32_768, 4)),
    ],
)
def test_the_context_and_the_slots_fit_the_free_memory(folder, tmp_path, monkeypatch, free_mib, options, expected):
    long = edit_config(shutil.copytree(folder, tmp_path / "long"), max_position_embeddings=131_072)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=free_mib * MIB))
    shape = open_backend(long, **{"slots": None, "max_seq_len": None} | options).shape
    assert (shape.max_seq_len, shape.active_slots) == expected


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_saved_prefix_gives_the_same_logits_after_a_restart(tmp_path, family):
    folder = make_family(tmp_path, family)
    before, after = open_backend(folder), open_backend(folder, slots=1)
    [expected] = feed(before, before.slots[0], TEXT)
    saved = safetensors.numpy.save(before.save_prefix(before.slots[0], 144))
    after.restore_prefix(after.slots[1], TEXT[:144], safetensors.numpy.load(saved))
    assert np.array_equal(values_of(feed(after, after.slots[1], TEXT)[0]), values_of(expected))
    others = [open_backend(folder, **options).fingerprint for options in ({"cache_mode": "q8"}, {"rope_alpha": 2})]
    assert before.fingerprint == after.fingerprint not in others


@pytest.mark.parametrize("name", ["native", "transformers"])
def test_hidden_states_are_those_of_transformers(small_folder, name):
    backend = open_backend(small_folder, name)
    found = np.concatenate([backend.hidden_states(backend.slots[0], part) for part in (TEXT[:7], TEXT[7:])])
    expected = stock_model(small_folder).model(torch.tensor([TEXT])).last_hidden_state[0].detach().numpy()
    assert backend.slots[0].tokens == TEXT and np.abs(found - expected).max() < 0.02


def test_overwriting_a_loaded_models_files_changes_nothing(folder, tmp_path):
    copied = shutil.copytree(folder, tmp_path / "copy")
    backend = open_backend(copied)
    [before] = feed(backend, backend.slots[0], TEXT)
    (copied / "output.safetensors").write_bytes(b"cut")
    assert np.array_equal(values_of(feed(backend, backend.slots[1], TEXT)[0]), values_of(before))


def test_a_start_needs_no_torch_and_compiles_each_kernel_once(folder, tmp_path, monkeypatch):
    program = f"""
import sys
from exl_antislop import Engine
from exl_antislop.runtime.cpu import compiler

compiled, optimise = [], compiler.optimise
compiler.optimise = lambda *given: compiled.append(1) or optimise(*given)
compiler.cache_folder = lambda: __import__("pathlib").Path({str(tmp_path)!r})
with Engine.load({str(folder)!r}, device="cpu") as engine:
    text = engine.generate(messages=[dict(role="user", content="Hi")], max_tokens=5, temperature=0).text
print(len(compiled), sorted({{"torch", "transformers"}} & sys.modules.keys()), ascii(text))
"""

    def start():
        count, rest = subprocess.check_output([sys.executable, "-c", program], text=True).split(" ", 1)
        return int(count), rest

    compiled, result = start()
    assert compiled > 5 and result.startswith("[] ")
    damaged = min(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert start() == (1, result)
