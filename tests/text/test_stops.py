import random

import pytest

from exl_antislop import AntislopError, StopBuffer, StopStatus
from tests import oracle


def test_text_is_held_only_while_it_could_become_a_stop():
    buffer = StopBuffer(["::END TEXT"])
    assert (buffer.feed("Hi.::"), buffer.held) == ("Hi.", "::")
    assert (buffer.feed("x:"), buffer.held, buffer.stopped) == ("::x", ":", False)
    assert (buffer.feed(":end text, and more"), buffer.stopped) == ("", True)
    assert buffer.feed("more") + buffer.flush() == ""


def test_flush_gives_back_what_was_no_stop():
    buffer = StopBuffer("END", case_sensitive=True)
    assert [buffer.feed("end EN"), buffer.flush(), buffer.feed("D E"), buffer.held] == ["end ", "EN", "D ", "E"]


@pytest.mark.parametrize(("text", "value"), [("Hi", 1), ("", 1), ("Hi ::en", 2), ("a ::END TEXT b", 3)])
def test_append_check_keeps_no_state(text, value):
    buffer = StopBuffer(["::END TEXT"])
    assert buffer.append_check(text) is buffer.append_check(text) is StopStatus(value)
    assert (buffer.held, buffer.stopped) == ("", False)


def test_a_stop_must_be_a_string():
    with pytest.raises(AntislopError, match="must be a string, got 7"):
        StopBuffer(["a", 7])


def test_any_chunking_agrees_with_the_oracle():
    for seed in range(3000):
        rng = random.Random(seed)
        stops = ["".join(rng.choices("abAßsİ", k=rng.randint(0, 4))) for _ in range(3)]
        sensitive, text, released = rng.random() < 0.5, "", ""
        buffer = StopBuffer(stops, sensitive)
        while len(text) < 14 and not buffer.stopped:
            chunk = "".join(rng.choices("abAßSsİ ", k=rng.randint(0, 4)))
            text, released = text + chunk, released + buffer.feed(chunk)
            stop = oracle.first_stop(text, stops, sensitive)
            assert buffer.stopped == (stop is not None), seed
            assert released == text[: oracle.stop_hold(text, stops, sensitive) if stop is None else stop], seed
