"""The scripted tokenizer has a token a byte, so lengths can be worked out by hand."""

import random

import pytest

from exl_antislop import AntislopError
from tests.scripted import BOS, Wants, backend_of

SYSTEM = {"role": "system", "content": "You are the ferryman. " * 10}
WORDS = ["ferry", "river", "night", "coin", "the", "a", "slowly", "crossed", "said", "oar", "mist", "and"]


def varied_turns():
    rng = random.Random(0)
    while True:
        yield [" ".join(rng.choices(WORDS, k=rng.randint(*lengths))) for lengths in ((2, 12), (5, 25))]


def repeated_turns():
    while True:
        yield ["go on", "and the ferry crossed the river again, as slowly as before, in the same mist"]


def as_chat(history):
    return {"messages": [SYSTEM, *({"role": role, "content": text} for role, text in history)]}


def as_text(history):
    return {"prompt": SYSTEM["content"] + "".join(f"{role}: {text}\n" for role, text in history)}


def prompt_seen(engine):
    backend = backend_of(engine)
    return backend.tokenizer.decode(backend.caches[0])


@pytest.mark.parametrize(
    ("form", "turns", "kept_by_the_client"),
    [
        (as_chat, varied_turns, None),
        (as_text, varied_turns, None),
        (as_chat, repeated_turns, None),
        (as_text, repeated_turns, None),
        (as_chat, varied_turns, 121),  # a front end that believes in a context twice as large
        (as_text, varied_turns, 121),
    ],
)
def test_a_hundred_turns_past_the_context_mostly_reuse_the_cache(make_engine, form, turns, kept_by_the_client):
    engine = make_engine(Wants("ok"), max_seq_len=4096, chunk_size=4096)
    history, reused = [], []
    for question, answer in turns():
        history.append(("user", question))
        sent = history[-kept_by_the_client:] if kept_by_the_client else history
        done = engine.generate(**form(sent), truncation_length=8192, max_tokens=300)
        history.append(("assistant", answer))
        if done.warnings:
            assert 3796 // 2 - 200 <= done.usage.prompt_tokens <= 3796 and f"user: {question}\n" in prompt_seen(engine)
            reused.append(done.usage.cached_tokens > 0.75 * done.usage.prompt_tokens)
        if len(reused) == 100:
            break
    assert sum(reused) >= 80


def test_a_chat_keeps_its_system_message_and_whole_turns(make_engine):
    engine = make_engine(Wants("ok"))
    history = [("user", "a" * 50), ("assistant", "b"), ("tool", "c" * 50), ("assistant", "d"), ("user", "last")]
    whole = engine.generate(**as_chat(history), truncation_length=2000)
    trimmed = engine.generate(**as_chat(history), truncation_length=whole.usage.prompt_tokens - 1)
    assert prompt_seen(engine).startswith(f"<s>system: {SYSTEM['content']}\nuser: last\nassistant:")
    assert whole.warnings == () and "its oldest 4 messages" in trimmed.warnings[0]


def test_a_last_turn_that_cannot_fit_is_refused(make_engine):
    with pytest.raises(AntislopError, match="the context holds 2048"):
        make_engine(Wants("ok")).generate(**as_chat([("user", "a"), ("user", "b" * 3000)]), truncation_length=100)


@pytest.mark.parametrize("prompt", ["0123456789", [BOS, *(4 + byte for byte in b"0123456789")]])
def test_a_short_prompt_keeps_its_bos_and_all_that_fits(make_engine, prompt):
    engine = make_engine(Wants("ok"))
    engine.generate(prompt, truncation_length=4, max_tokens=1)
    assert prompt_seen(engine) == "<s>789"


@pytest.mark.parametrize("form", [as_text, as_chat])
def test_a_huge_prompt_is_refused_or_trimmed_without_being_tokenised_whole(make_engine, monkeypatch, form):
    engine, lengths = make_engine(Wants("ok")), []
    encode = engine.tokenizer._encode
    monkeypatch.setattr(engine.tokenizer, "_encode", lambda text: lengths.append(len(text)) or encode(text))
    request = form([("user", "語" * 1_900_000), ("user", "end")])
    with pytest.raises(AntislopError, match="more than 2048 tokens") as refusal:
        engine.generate(**request)
    assert refusal.value.code == "context_length_exceeded"
    assert engine.generate(**request, truncation_length=500).warnings and prompt_seen(engine).startswith("<s>")
    assert sum(lengths) < 100_000
