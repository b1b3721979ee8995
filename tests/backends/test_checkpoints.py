"""Which checkpoints a recurrent model keeps, on a scripted backend whose state is all that it has read."""

from typing import NamedTuple

import pytest

from exl_antislop.backends.checkpoints import CheckpointingBackend
from tests.scripted import Babbles, Run, ScriptedBackend, Wants, engine_on

MIB = 2**20


class State(NamedTuple):
    tokens: tuple
    nbytes: int


class Recurrent(CheckpointingBackend, ScriptedBackend):
    def __init__(self, policy, state_bytes=MIB, **options):
        super().__init__(policy, **options)
        self.state_bytes, self.saved_at, self.most_kept = state_bytes, [], 0
        self.before_pass = self.count

    def count(self, feeds):
        for kept in self.checkpoints.values():
            self.most_kept = max(self.most_kept, len(kept.for_rewinds) + len(kept.bookmarks))

    def _save(self, slot):
        self.saved_at.append(len(slot.tokens))
        return State(tuple(self.caches[slot.index]), self.state_bytes)

    def _restore(self, slot, length, state):
        self.caches[slot.index] = list(state.tokens)

    def _clear(self, slot):
        self.caches[slot.index] = []

    def _duplicate(self, source, target):
        self.caches[target.index] = list(self.caches[source.index])


@pytest.mark.parametrize("draft", [0, 4])
@pytest.mark.parametrize("state_bytes", [MIB, 1024 * MIB])
def test_the_text_is_a_plain_models_and_rewinds_cost_no_more_while_there_is_room(draft, state_bytes):
    policy = Babbles(["a", "b", "c", " ", "ab", "d"])
    plain, recurrent = ScriptedBackend(policy), Recurrent(policy, state_bytes)
    settings = {"banned_strings": ["abca", "bb", "c a"], "regex_bans": ["a[bc ]{3,6}a"], "max_tokens": 80}
    with engine_on(plain) as expected, engine_on(recurrent, draft) as engine:
        for seed in range(6):
            prompt = chr(ord("A") + seed) * 40
            run = Run(engine, prompt, seed=seed, add_bos_token=False, **settings)
            assert (
                run.usage.rewinds and run.text == Run(expected, prompt, seed=seed, add_bos_token=False, **settings).text
            )
    if state_bytes == MIB and not draft:
        assert recurrent.evaluated_tokens == plain.evaluated_tokens


def test_with_nothing_to_rewind_only_the_prompt_gets_a_checkpoint():
    backend = Recurrent(Babbles(["a", "b"]))
    with engine_on(backend) as engine:
        Run(engine, "x" * 99, max_tokens=50)
    assert backend.saved_at == [100 - 16]


@pytest.mark.parametrize(("state_bytes", "room"), [(32 * MIB, 8), (1024 * MIB, 3)])
def test_a_long_hold_keeps_within_256_mib_or_three_checkpoints(state_bytes, room):
    backend = Recurrent(Wants("·".join(["<", *"a" * 60, ">"]), "fine"), state_bytes)
    with engine_on(backend) as engine:
        assert Run(engine, regex_bans=["<a*>"]).text == "fine"
    assert backend.most_kept == room
    assert backend.evaluated_tokens == 3 + 61 + 1  # the prompt, the tokens taken back, and the one that replaced them


def test_a_chats_next_turn_goes_on_from_near_the_last_prompts_end():
    backend = Recurrent(Wants("Yes·."))
    history, lengths = "System: " + "Be brief. " * 20, []
    with engine_on(backend) as engine:
        for turn in range(6):
            history += f"\nUser: Is it day number {turn} today?\nAssistant: "
            usage = Run(engine, history + "<think>").usage  # the history has no thoughts
            assert usage.cached_tokens == (lengths[-1] - 16 if lengths else 0)
            assert Run(engine, history + "<think>").usage.cached_tokens == usage.prompt_tokens - 16  # regenerated
            lengths.append(usage.prompt_tokens)
            history += "Yes."
    assert backend.most_kept == 3


@pytest.mark.parametrize("spare", [0, 2])
def test_prompts_that_share_their_start_get_a_checkpoint_where_they_part(spare):
    with engine_on(Recurrent(Wants("Yes"), spare=spare)) as engine:
        cached = [Run(engine, "x" * 99 + letter * 60).usage.cached_tokens for letter in "abcdef"]
    assert cached == [0, 0, 100, 100, 100, 100]
