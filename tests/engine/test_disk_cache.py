"""Prefixes on disk. The scripted model's logits depend on all that its cache holds, so a wrong restore shows."""

import logging
import os
import random

import numpy as np
import pytest

from exl_antislop import Engine
from exl_antislop.engine.disk_cache import CacheFolder
from tests.scripted import Babbles, CheckpointBackend, ScriptedBackend

POLICY = Babbles(list("abc "), spread=4)
CHAT = "Once there was a chat. " * 20


class Saving(ScriptedBackend):
    fingerprint = "weights"

    def save_prefix(self, slot, length):
        return {"cache": np.array(self.caches[slot.index][:length], np.int64)}

    def restore_prefix(self, slot, tokens, arrays):
        assert not self.caches[slot.index]
        slot.tokens, self.caches[slot.index] = list(tokens), arrays["cache"].tolist()


class SavingCheckpoints(Saving, CheckpointBackend):
    pass


@pytest.fixture
def start(tmp_path):
    def start(fingerprint="weights", max_bytes=2**20, kind=Saving, **shape):
        backend = kind(POLICY, **shape)
        backend.fingerprint = fingerprint
        return Engine(lambda: backend, cache_folder=CacheFolder(tmp_path, max_bytes))

    return start


def cached(engine, prompt=CHAT):
    """How much of the prompt was reused. The reply must be that of an engine that has cached nothing."""
    done = engine.generate(prompt, seed=1, max_tokens=8)
    with Engine(lambda: ScriptedBackend(POLICY)) as fresh:
        assert done.text == fresh.generate(prompt, seed=1, max_tokens=8).text
    return done.usage.cached_tokens


def files_in(folder):
    return sorted(folder.glob("*/*"))


def test_a_chat_resumes_after_a_restart_also_if_it_was_edited(start, tmp_path):
    for prompt, expected in ((CHAT, 0), (CHAT, len(CHAT)), (CHAT + "More.", len(CHAT) + 1), (CHAT[:200] + "!", 201)):
        with start() as engine:
            assert cached(engine, prompt) == expected
    (file,) = files_in(tmp_path)
    assert os.name == "nt" or [path.stat().st_mode & 0o077 for path in (file, file.parent)] == [0, 0]


def test_a_backend_with_checkpoints_goes_on_from_the_last_that_fits(start):
    for prompt, expected in ((CHAT, 0), (CHAT[:200] + "!", 196)):
        with start(kind=SavingCheckpoints) as engine:
            assert cached(engine, prompt) == expected


def test_chats_that_take_turns_at_one_slot_come_back_from_disk(start):
    with start() as engine:
        assert [cached(engine, letter * 300) for letter in "xyxy"] == [0, 1, 300, 300]


def test_a_growing_chat_is_saved_before_any_shutdown_but_seldom_and_keeps_one_file(start, tmp_path, monkeypatch):
    lengths, save_prefix = [], Saving.save_prefix
    monkeypatch.setattr(Saving, "save_prefix", lambda *given: lengths.append(given[2]) or save_prefix(*given))
    with start() as engine:
        for length in range(100, 2001, 100):
            engine.generate("x" * length, max_tokens=1)
        assert lengths[-1] > 1400
    assert lengths[-1] == 2001 and sum(lengths) < 5 * 2001 and len(files_in(tmp_path)) == 1


async def test_a_file_serves_only_its_own_weights_and_owner_and_a_context_that_holds_it(start, tmp_path):
    async def cached_for(owner, prompt=CHAT, **options):
        with start(**options) as engine:
            generation = engine.prepare({"prompt": prompt, "max_tokens": 1})
            return [event async for event in engine.astream_prepared(generation, owner=owner)][-1].usage.cached_tokens

    assert [await cached_for("a"), await cached_for("b"), await cached_for("a", fingerprint="other")] == [0, 0, 0]
    assert [await cached_for("a"), await cached_for("a", CHAT[:200], max_seq_len=300)] == [len(CHAT), 0]


def test_a_damaged_file_is_ignored_and_replaced(start, tmp_path):
    with start() as engine:
        cached(engine)
    (file,), rng = files_in(tmp_path), random.Random(0)
    whole = file.read_bytes()
    places = [*range(0, 240, 7), *rng.sample(range(len(whole)), 20)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at in places]
    for damaged in (b"", whole[:100], whole[:-1], whole + b"0", *flipped):
        file.write_bytes(damaged)
        with start() as engine:
            assert cached(engine) == 0
        assert file.read_bytes() == whole


def test_the_folder_keeps_within_its_size_and_other_files_are_left_alone(start, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "model.safetensors").write_bytes(bytes(99_999))
    for age, letter in enumerate("xyxz"):
        with start(max_bytes=9000) as engine:  # two fit
            cached(engine, letter * 300)
        for path in files_in(tmp_path):  # a file system's clock may tick more slowly than this
            os.utime(path, (age, min(path.stat().st_mtime, age)))
    assert len(files_in(tmp_path)) == 3
    with start() as engine:
        assert [cached(engine, letter * 300) for letter in "xzy"] == [300, 300, 1]


def test_a_disk_that_fails_or_a_backend_that_cannot_save_costs_only_a_warning(start, monkeypatch, caplog):
    def no_room(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("exl_antislop.engine.disk_cache.save_file", no_room)
    for fingerprint, warning in (("weights", "No space left"), (None, "--cache-dir is not used")):
        with caplog.at_level(logging.WARNING), start(fingerprint) as engine:
            assert [cached(engine), cached(engine)] == [0, len(CHAT)]
        assert warning in caplog.text
