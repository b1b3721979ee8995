"""A draft model changes how many passes a request takes, and nothing else."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import islice, product
from unittest import mock

import pytest

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine, limits
from exl_antislop.backends.registry import load_draft_backend
from exl_antislop.engine.speculative.depth import DepthTuner
from exl_antislop.generation.loop import Generation
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import quantised_copy
from tests.backends import hybrids
from tests.backends.reference import needs_llama_cpp
from tests.backends.test_checkpoints import MIB, Recurrent
from tests.families import FAMILIES, TOOLS, backend_that_says
from tests.scripted import (
    BOS,
    Babbles,
    CheckpointBackend,
    Policy,
    Run,
    ScriptedBackend,
    ScriptedTokenizer,
    Wants,
    engine_on,
)

WORDS = ["a", "b", " ", "c", "ab ", "\n", " ca", '"', "<think>", "</think>", "`"]


class Imitates(Policy):
    """Another policy's logits, with noise."""

    def __init__(self, policy, noise):
        self.words, self.policy, self.noise = policy.words, policy, noise

    def scores(self, tokens):
        rng = random.Random(str(tokens))
        return {token: score + rng.gauss(0, self.noise) for token, score in self.policy.scores(tokens).items()}


@pytest.fixture
def any_depth(monkeypatch):
    """Every depth gets its turn, whatever the clock says."""
    rng = random.Random(0)
    monkeypatch.setattr(DepthTuner, "best_depth", lambda _: rng.choice([0, 1, 2, 4, 6, 6, 6]))


@pytest.fixture
def full_depth(monkeypatch):
    monkeypatch.setattr(DepthTuner, "best_depth", lambda _: 6)


def random_request(seed):
    rng = random.Random(seed)
    options = [
        {"slop_phrases": {"ab c": 0, "a": 0.97, "b ca": 0.9, "ab": 0.99}},
        {"regex_bans": "b ?c"},
        {"banned_strings": ["aa", "c\n"]},
        {"stop": ["\n\n\n", "cc b"]},
        {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "penalty_range": 5},
        {"dry_multiplier": 0.8},
        {"mirostat_mode": 2},
        {"logprobs": 2},
        {"regex_bans": ["a.{9}b", "b.{9}[^b]"], "banned_tokens": [0]},  # long holds, and dead ends
        {"split_reasoning": True, "reasoning_budget": 9},
        rng.choice([{"grammar": 'root ::= ([abc]+ " "){9}'}, {"response_format": STRING}]),
    ]
    request = {"prompt": "an opening, " * rng.randint(1, 5), "seed": seed, "max_tokens": rng.randint(1, 60)}
    for option in rng.sample(options, rng.randint(0, 5)):
        request |= option
    return request


STRING = {"type": "json_schema", "json_schema": {"schema": {"type": "string"}}}


def outcome(engine, request):
    events = []
    try:
        for event in engine.stream(**request):
            events.append(event)
    except AntislopError as error:
        return events, str(error)
    done = events.pop()
    return events, (done.text, done.finish_reason, done.usage.discarded_tokens)


@pytest.mark.parametrize(
    ("large", "small", "options"),
    [
        (ScriptedBackend, ScriptedBackend, {}),
        (ScriptedBackend, ScriptedBackend, {"spare": 2}),
        (ScriptedBackend, ScriptedBackend, {"slots": 3, "spare": 2, "chunk_size": 16}),
        (CheckpointBackend, CheckpointBackend, {"slots": 2, "spare": 2, "chunk_size": 4}),
        (Recurrent, partial(Recurrent, state_bytes=1024 * MIB), {"slots": 2, "spare": 2, "chunk_size": 16}),
    ],
)
def test_every_event_is_the_same_with_a_draft_model(make_engine, any_depth, monkeypatch, large, small, options):
    monkeypatch.setattr(limits, "HELD_BYTES", 40_000)  # so that some rewinds go to logits that were dropped
    policy, requests = Babbles(WORDS, spread=3, eos=0), list(map(random_request, range(120)))
    plain = make_engine(policy)
    expected = [outcome(plain, request) for request in requests]
    assert sum(isinstance(ending, tuple) and ending[2] > 0 for _, ending in expected) > 40  # ended, after rewinds
    draft = small(Imitates(policy, 0.5), **options, max_seq_len=80)  # some requests outgrow it
    with engine_on(large(policy, **options), 6, draft) as engine, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda request: outcome(engine, request), requests)) == expected
        assert draft.passes > 1000
    assert draft.unloaded


@pytest.mark.parametrize(("spare", "passes"), [(0, 3), (2, 2)])
def test_one_pass_checks_a_cliche_and_its_replacement(full_depth, spare, passes):
    policy = Wants("A· rich· tapestry· of", "A· fine· rug·.")
    with engine_on(ScriptedBackend(policy, spare=spare), 6, ScriptedBackend(policy)) as engine:
        run = Run(engine, slop_phrases={"rich tapestry": 0})
    assert (run.text, run.rewound) == ("A fine rug.", [" rich tapestry of"])
    assert run.usage.model_passes == passes  # the first one reads the prompt


def test_without_a_draft_each_token_takes_a_pass(make_engine):
    assert Run(make_engine(Wants("a·b·c")), "x" * 300).usage.model_passes == 2 + 3  # two chunks, and EOS is a token


def test_a_fault_in_the_draft_model_ends_only_the_requests_that_run(full_depth):
    policy = Wants("a·b·c·d")
    draft = ScriptedBackend(policy)
    faults = [RuntimeError("the GPU fell off")]

    def fail_once(_feeds):
        if faults:
            raise faults.pop()

    draft.before_pass = fail_once
    with engine_on(ScriptedBackend(policy), 6, draft) as engine:
        with pytest.raises(AntislopError, match="the GPU fell off"):
            Run(engine)
        assert Run(engine).text == "abcd"


def test_a_fault_in_guessing_costs_only_the_guess(full_depth, monkeypatch):
    fork = Generation.fork

    def faulty_fork(generation):
        other = fork(generation)
        other.advance = lambda logits: 1 / 0
        return other

    monkeypatch.setattr(Generation, "fork", faulty_fork)
    policy = Wants("a·b·c·d")
    with engine_on(ScriptedBackend(policy), 6, ScriptedBackend(policy)) as engine:
        assert Run(engine).text == "abcd"


@pytest.mark.parametrize("lingering", ["draft", "large"])
def test_each_model_is_reset_after_a_fault_even_if_the_other_cannot_be(full_depth, lingering):
    policy = Babbles(["a", "b", "c"])
    models = {"draft": ScriptedBackend(policy), "large": ScriptedBackend(policy)}
    large, fails_again = models["large"], []

    def fail_half_way(feeds):
        if large.passes == 4 and not fails_again:
            large.caches[0] += feeds[0].tokens
            fails_again.append(models[lingering])
            raise RuntimeError("out of memory")
        fail_if_asked(large)

    def fail_if_asked(model):
        if model in fails_again:
            fails_again[0] = None
            raise RuntimeError("still out of memory")

    large.before_pass, models["draft"].before_pass = fail_half_way, lambda _: fail_if_asked(models["draft"])
    with engine_on(large, 6, models["draft"]) as engine:
        with pytest.raises(AntislopError, match="ran out of memory"):
            Run(engine, max_tokens=99)
        assert all(not cache for model in models.values() for cache in model.caches)
        assert Run(engine, max_tokens=9).reason == "length"


@pytest.mark.parametrize("name", ["Hermes", "gpt-oss", "Gemma 4"])
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_thoughts_and_calls_are_the_same_with_a_draft_model(any_depth, name, tool_choice):
    family = FAMILIES[name]
    reply = family.thought + family.calls
    replies = [reply, reply.replace("São Paulo", "Rome")]
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, "tool_choice": tool_choice, "seed": 0}
    request |= {"split_reasoning": True, "slop_phrases": ["são"], "slop_exempt": "reasoning", "max_tokens": 300}
    saying = partial(backend_that_says, template=family.template, controls=family.controls, spare=2)
    with engine_on(saying(replies)) as plain:
        expected = outcome(plain, request)
    assert "{'city': 'Rome', 'days': 2}" in str(expected)
    with engine_on(saying(replies), 6, saying([each.replace("2", "3") for each in replies])) as engine:
        assert outcome(engine, request) == expected


def test_a_branch_that_wins_keeps_a_recurrent_models_checkpoints(monkeypatch):
    """One guess is a cliché's last token, and the next its replacement. The hold reaches back past both."""
    monkeypatch.setattr(DepthTuner, "best_depth", lambda _: 2)
    evaluated = []
    for padding in range(3):  # so that a pass starts at each token
        start = "·".join("a" * (90 + padding))
        policy = Wants(f"{start}·<·b·b·b·b·x", f"{start}·<·b·b·b·b·c·c·c·>", f"{start}·.")
        large = Recurrent(policy, spare=2)
        with engine_on(large, 6, ScriptedBackend(policy)) as engine:
            assert Run(engine, regex_bans=["x$", "<[bcx]+>"]).text.endswith("a.")
        evaluated.append(large.evaluated_tokens)
    assert max(evaluated) < 130  # reading the reply again would make it 200


def test_wrong_guesses_in_a_long_hold_cost_a_recurrent_model_little(full_depth):
    policy = Babbles(["a", "b", "c"])
    large = Recurrent(policy, state_bytes=1024 * MIB)
    with engine_on(large, 6, ScriptedBackend(Imitates(policy, 1))) as engine:
        Run(engine, regex_bans=["[abc]+!"], regex_window=512, max_tokens=200, seed=0)
    assert large.evaluated_tokens < 200 * 5


def test_faults_and_cancellations_anywhere_leave_other_requests_as_they_were(make_engine, any_depth, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 40_000)
    policy, requests = Babbles(WORDS, spread=3, eos=0), list(map(random_request, range(60)))
    plain = make_engine(policy)
    options = {"slots": 3, "spare": 2, "chunk_size": 16}
    large, small = Recurrent(policy, **options), Recurrent(Imitates(policy, 0.5), **options)
    rng, faults = random.Random(0), []

    def now_and_then_failing(method):
        def call(*arguments):
            result = method(*arguments)
            if rng.random() < 0.003:
                faults.append(method)
                raise RuntimeError("the GPU fell off")
            return result

        return call

    def patiently(request):
        with closing(engine.stream(**request)) as events, suppress(AntislopError):
            list(islice(events, request["seed"] % 7))
        while "the GPU fell off" in (result := outcome(engine, request))[1]:
            pass
        return result

    for backend, name in product((large, small), ("_forward", "_save", "_restore", "_duplicate")):
        setattr(backend, name, now_and_then_failing(getattr(backend, name)))
    with engine_on(large, 6, small) as engine, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(patiently, requests)) == [outcome(plain, request) for request in requests]
    assert len(faults) > 3


def test_a_failed_rewind_in_a_winning_branch_is_the_backends_fault_and_loses_no_slot(monkeypatch):
    monkeypatch.setattr(DepthTuner, "best_depth", lambda _: 4)
    policy = Wants("a·x·!", "a·b·c·d")
    large = Recurrent(policy, spare=2)
    with engine_on(large, 6, ScriptedBackend(Wants("a·x·!", "a·b·d·c"))) as engine:
        with (
            mock.patch.object(large, "_restore", side_effect=RuntimeError("no")),
            pytest.raises(AntislopError) as fault,
        ):
            Run(engine, banned_strings=["x!"])
        idle = engine._scheduler._prefix_cache._idle
        assert (sorted(slot.index for slot in idle), fault.value.code) == ([0, 1, 2], "backend_error")
        assert Run(engine, banned_strings=["x!"]).text == "abcd"


@needs_llama_cpp
def test_a_hybrid_gguf_model_writes_the_same_with_itself_as_its_draft(full_depth, tmp_path):
    model = hybrids.write_gguf(hybrids.make_hybrid(tmp_path / "hybrid", "qwen3_5_text"))
    options = {"max_seq_len": 256, "prefix_cache": 0, "threads": 1, "progress": False}
    request = {"seed": 1, "max_tokens": 60, "min_tokens": 60, "top_k": 8, "regex_bans": ["[a-m] [a-m]", "e[n-z]"]}
    with Engine.load(model, **options) as engine:
        plain = Run(engine, "The story begins", **request)
    with Engine.load(model, draft_model=model, **options) as engine:
        drafted = Run(engine, "The story begins", **request)
    assert drafted.events == plain.events and plain.usage.rewinds > 3
    assert drafted.usage.model_passes < 0.7 * plain.usage.model_passes


def depths_chosen(acceptance, draft_seconds, tuner=None, noise=0):
    """On a simulated machine whose large model takes a second a pass."""
    tuner, rng, depths, seconds, rows = tuner or DepthTuner(6), random.Random(0), [], 0, 0
    clock = random.Random(1)
    for _ in range(2000):
        depth, accepted = tuner.best_depth(), 0
        while accepted < depth and rng.random() < acceptance:
            accepted += 1
        tuner.record(depth, depth, accepted, (1 + depth * draft_seconds) * clock.lognormvariate(0, noise))
        depths.append(depth)
        seconds, rows = seconds + 1 + depth * draft_seconds, rows + 1 + accepted
    return depths, rows / seconds


@pytest.mark.parametrize(
    ("acceptance", "draft_seconds"), [(0, 0.15), (0.9, 1.0), (0.3, 0.1), (0.6, 0.15), (0.95, 0.05)]
)
def test_the_depth_follows_what_pays(acceptance, draft_seconds):
    best = max(sum(acceptance**k for k in range(depth + 1)) / (1 + depth * draft_seconds) for depth in range(7))
    depths, speed = depths_chosen(acceptance, draft_seconds)
    assert speed > 0.95 * best and any(depths[-500:])  # and a useless draft is still tried now and then


def test_a_noisy_clock_does_not_keep_a_useless_draft_at_work():
    depths, speed = depths_chosen(0, 0.15, noise=0.3)
    assert speed > 0.98 and depths.count(0) > 0.97 * len(depths)


def test_a_draft_that_becomes_useful_is_taken_up_again():
    tuner = DepthTuner(6)
    depths_chosen(0, 0.15, tuner)
    depths, _ = depths_chosen(0.9, 0.15, tuner)
    assert all(depths[500:])


@pytest.mark.parametrize(
    ("words", "message"), [(["a"], "261 tokens against 262"), (["a", "c"], "token 261 is 'c' to it")]
)
def test_a_draft_with_another_vocabulary_is_refused(words, message):
    large, small = ScriptedBackend(Babbles(["a", "b"])), ScriptedBackend(Babbles(words))
    with pytest.raises(AntislopError, match=f"another vocabulary: {message}"):
        engine_on(large, 4, small)
    assert large.unloaded and small.unloaded


@pytest.mark.parametrize(("large_padding", "small_padding"), [(3, 0), (0, 3), (5, 2)])
def test_vocabularies_may_differ_in_their_padding(full_depth, large_padding, small_padding):
    """As those of Qwen2.5's small and large GGUF files do."""
    policy = Wants("a·b·c·d·e")
    large, small = ScriptedBackend(policy), ScriptedBackend(policy)
    large.tokenizer = ScriptedTokenizer([*policy.words, *[b""] * large_padding])
    small.tokenizer = ScriptedTokenizer([*policy.words, *[b""] * small_padding])
    read_by_small = []
    small.before_pass = lambda feeds: read_by_small.extend(feeds[0].tokens)
    with engine_on(large, 6, small) as engine:
        run = Run(engine, [large.tokenizer.size - 1, BOS], grammar="root ::= [a-e]+", repetition_penalty=1.1)
    assert (run.text, run.usage.model_passes) == ("abcde", 2)
    assert max(read_by_small) < small.tokenizer.size


@pytest.mark.parametrize(("budget", "has_spares"), [(None, True), (0, False)])
def test_the_options_that_save_memory_reach_the_draft_model(small_folder, budget, has_spares):
    options = LoadOptions(chunk_size=16, prefix_cache=budget, device="cpu", progress=False)
    draft = load_draft_backend(small_folder, options)
    assert (draft.shape.chunk_size, draft.shape.spare_slots > 0) == (16, has_spares)
    draft.unload()


def test_the_flags_load_a_draft_model_with_a_shorter_context(command, small_folder, tmp_path):
    short = make_small_model(tmp_path / "short", max_position_embeddings=16)
    flags = ["generate", "--model", small_folder, "--max-seq-len", 99, "--seed", 1, "--max-tokens", 30, "Once"]
    assert command(*flags, "--draft-model", short).out == command(*flags).out != ""
    assert "a draft of 0" in command(*flags, "--draft-model", short, "--draft", 0).err


def test_real_weights_write_the_same_story_in_fewer_passes(full_depth):
    large, small = (quantised_copy("HuggingFaceTB/SmolLM2-135M-Instruct", bits, progress=False) for bits in (6, 4))
    request = {
        "seed": 2,
        "max_tokens": 160,
        "min_p": 0.1,
        "slop_phrases": {"the": 0.9, "was a": 0},
        "regex_bans": r"and \w+ed",
    }
    with Engine.load(large, device="cpu", progress=False) as engine:
        plain = Run(engine, "Once upon a time", **request)
    with Engine.load(large, draft_model=small, device="cpu", progress=False) as engine:
        drafted = Run(engine, "Once upon a time", **request)
    assert drafted.events == plain.events and plain.usage.rewinds > 3
    assert drafted.usage.model_passes < 0.7 * plain.usage.model_passes
