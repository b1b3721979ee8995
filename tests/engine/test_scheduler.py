import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from exl_antislop import AntislopError, Done, Released
from exl_antislop.engine.job import Job
from tests.scripted import (
    FIRST_BYTE,
    Babbles,
    CheckpointBackend,
    Run,
    ScriptedBackend,
    Wants,
    backend_of,
    endless,
    engine_on,
    gated,
    wait_until,
)

WORDS = ["a", "b", " ", "c", "ab ", "\n"]


def requests():
    for seed in range(24):
        bans = [{}, {"slop_phrases": {"ab c": 0, "a": 0.97}}, {"regex_bans": "b ?c", "stop": "\n\n\n"}][seed % 3]
        yield {"prompt": "shared opening, " * 5 + "xy"[seed % 2] * seed, "seed": seed, "max_tokens": 70, **bans}


SCORED = {"prompt": "score me", "seed": 1, "max_tokens": 40, "banned_strings": "ab c", "prompt_logprobs": True}


@cache
def plain_runs(memory):
    """Each of `requests`, and then SCORED, alone on a new engine."""
    runs = []
    for request in [*requests(), SCORED]:
        with engine_on(ScriptedBackend(Babbles(WORDS, spread=4, memory=memory))) as engine:
            runs.append(Run(engine, **request))
    return runs


@pytest.mark.parametrize("memory", [2, 1000])
@pytest.mark.parametrize(
    "options", [{"slots": 5}, {"spare": 3}, {"draft": 6}, {"slots": 3, "spare": 2, "draft": 4, "chunk_size": 16}]
)
def test_batched_cached_and_drafted_runs_equal_plain_ones(make_engine, options, memory):
    policy = Babbles(WORDS, spread=4, memory=memory)
    plain = [run.events for run in plain_runs(memory)[:-1]]
    engine = make_engine(policy, **options)
    with ThreadPoolExecutor(8) as pool:
        assert [run.events for run in pool.map(lambda request: Run(engine, **request), requests())] == plain


@pytest.mark.parametrize("draft", [0, 4])
@pytest.mark.parametrize("options", [{}, {"slots": 3, "spare": 2, "chunk_size": 4}])
def test_a_backend_that_rewinds_only_to_checkpoints_is_fed_the_gap(options, draft):
    policy = Babbles(WORDS, spread=4)  # its logits depend on every token in the cache
    some, plain = [*requests(), SCORED], plain_runs(policy.memory)
    with engine_on(CheckpointBackend(policy, **options), draft) as engine, ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda request: Run(engine, **request), some))
    assert [run.events for run in runs] == [run.events for run in plain]
    assert plain[-1].usage.discarded_tokens > plain[-1].usage.rewinds
    assert [entry.token for entry in runs[-1].done.prompt_logprobs] == [FIRST_BYTE + byte for byte in b"score me"]


def test_a_prefix_is_reused_up_to_its_last_checkpoint():
    with engine_on(CheckpointBackend(Wants("ok"))) as engine:
        assert [Run(engine, "a" * 30).usage.cached_tokens for _ in range(2)] == [0, 28]


def test_a_cleared_prefix_cache_gives_nothing(make_engine):
    engine = make_engine(Wants("ok"), spare=1)
    Run(engine, "a" * 30)
    engine.clear_prefix_cache()
    assert [Run(engine, "a" * 30).usage.cached_tokens for _ in range(2)] == [0, 30]


def test_drafts_save_passes_on_repetitive_text_and_back_off_elsewhere(make_engine):
    copying, rambling = make_engine(Babbles(WORDS, memory=1), draft=8), make_engine(Babbles(WORDS, spread=0), draft=8)
    Run(copying, temperature=0, max_tokens=400)
    Run(rambling, seed=0, max_tokens=400)
    assert backend_of(copying).passes < 70
    assert backend_of(rambling).evaluated_tokens < 400 * 1.3


def test_conversations_keep_their_prefixes_while_there_is_room(make_engine):
    engine = make_engine(Wants("ok"), spare=1)
    cached = [Run(engine, letter * 100).usage.cached_tokens for letter in "ababca"]
    assert cached == [0, 1, 100, 100, 1, 1]


def submit(engine, finished, name, client, **settings):
    def deliver(outcomes):
        if isinstance(outcomes[-1], (Done, AntislopError)):
            finished.put((name, outcomes[-1]))

    job = Job(engine.prepare({"prompt": "> ", "max_tokens": 3, **settings}), deliver, client)
    engine._scheduler.submit(job)
    return job


def test_clients_take_turns(make_engine):
    engine, finished = make_engine(Babbles(WORDS)), queue.SimpleQueue()
    gate = gated(engine)
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        submit(engine, finished, name, name[0])
    gate.set()
    assert [finished.get()[0] for _ in range(6)] == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_a_long_prompt_is_read_in_chunks_and_stalls_nobody(make_engine):
    engine, finished = make_engine(Babbles(WORDS), slots=2, chunk_size=64), queue.SimpleQueue()
    gate = gated(engine)
    submit(engine, finished, "long", "a", prompt="x" * 1500)
    submit(engine, finished, "short", "b", max_tokens=20)
    gate.set()
    assert [finished.get()[0] for _ in range(2)] == ["short", "long"]


def test_cancelling_ends_a_waiting_job_at_once_and_a_running_one_within_a_step(make_engine):
    engine, finished = make_engine(Wants("a· testament· to")), queue.SimpleQueue()
    gate, scheduler = gated(engine), engine._scheduler
    running = submit(engine, finished, "running", "a", slop_phrases="a testament to")
    waiting = submit(engine, finished, "waiting", "a")
    wait_until(lambda: engine.status().running)
    scheduler.cancel(waiting)
    assert finished.get(timeout=30)[0] == "waiting"
    scheduler.cancel(running)
    gate.set()
    done = finished.get()[1]
    assert (done.finish_reason, done.text) == ("cancelled", "")  # what was held is dropped
    assert backend_of(engine).passes <= 1


def test_closing_a_stream_frees_the_model(make_engine):
    policy, options = endless()
    engine = make_engine(policy, **options)
    events = engine.stream("x")
    next(events)
    events.close()
    assert Run(engine, max_tokens=1).reason == "length"  # there is only one slot


@pytest.mark.parametrize(
    ("fault", "code"), [(RuntimeError("CUDA out of memory"), "out_of_memory"), (KeyError(1), "backend_error")]
)
def test_a_fault_ends_its_requests_and_leaves_a_clean_cache(make_engine, fault, code):
    engine = make_engine(Babbles(WORDS))
    expected, backend = Run(engine, seed=1, max_tokens=9).text, backend_of(engine)

    def fail_once(feeds):
        backend.before_pass = lambda feeds: None
        backend.caches[0].append(77)  # a pass that fails leaves half its work behind
        raise fault

    backend.before_pass = fail_once
    with pytest.raises(AntislopError) as caught:
        Run(engine)
    assert caught.value.code == code and engine.status().healthy
    assert Run(engine, seed=1, max_tokens=9).text == expected


def test_one_requests_error_leaves_the_batch_running(make_engine):
    engine, finished = make_engine(Wants("a·b"), slots=2), queue.SimpleQueue()
    gate = gated(engine)
    submit(engine, finished, "stuck", "a", banned_strings="b")
    submit(engine, finished, "fine", "b")
    gate.set()
    outcomes = dict(finished.get() for _ in range(2))
    assert (outcomes["stuck"].code, outcomes["fine"].text) == ("ban_exhausted", "ab")


def test_a_closed_engine_cancels_its_requests_and_takes_no_more(make_engine):
    policy, options = endless()
    with make_engine(policy, **options) as engine:
        events = engine.stream("x")
        next(events)
    assert list(events)[-1].finish_reason == "cancelled" and backend_of(engine).unloaded
    with pytest.raises(AntislopError, match="closed"):
        engine.generate("x")


async def test_the_async_stream_equals_the_blocking_one(make_engine):
    engine = make_engine(Babbles(WORDS), slots=2)

    async def text(seed):
        return "".join([e.text async for e in engine.astream("x", seed=seed, max_tokens=30) if isinstance(e, Released)])

    assert await asyncio.gather(*map(text, range(4))) == [
        engine.generate("x", seed=n, max_tokens=30).text for n in range(4)
    ]
