"""The prompts are those of each family's model card."""

import pytest

from exl_antislop import AntislopError
from tests.scripted import Babbles, Policy, ScriptedTokenizer, backend_of
from tests.server.test_openai import client_of

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]


class Fills(Policy):
    """Writes a middle, and then the last of its markers, which is no EOS."""

    def __init__(self, markers):
        self.words = [name.encode() for name in ("a + b", *markers)]

    def scores(self, tokens):
        return {self.id(self.words[-1] if tokens[-1] == self.id("a + b") else "a + b"): 0.0}


def read_by(engine):
    backend = backend_of(engine)
    return backend.tokenizer.decode(backend.caches[0]).removesuffix("a + b")


@pytest.mark.parametrize(
    ("markers", "prompt"),
    [
        (QWEN, "<s><|fim_prefix|>return <|fim_suffix|>\n}<|fim_middle|>"),
        (
            ["<｜fim▁begin｜>", "<｜fim▁end｜>", "<｜fim▁hole｜>"],
            "<s><｜fim▁begin｜>return <｜fim▁hole｜>\n}<｜fim▁end｜>",
        ),
        ([" <PRE>", " <SUF>", " <MID>", " <EOT>"], "<s> <PRE>return  <SUF>\n} <MID>"),
        (["[PREFIX]", "[SUFFIX]"], "<s>[SUFFIX]\n}[PREFIX]return "),
    ],
)
def test_a_familys_prompt_and_the_end_of_its_middle(serve, markers, prompt):
    server = serve(Fills(markers))
    with client_of(server) as client:
        (choice,) = client.completions.create(model="any", prompt="return ", suffix="\n}", max_tokens=9).choices
    assert (choice.text, choice.finish_reason, read_by(server.engine)) == ("a + b", "stop", prompt)


def test_a_suffix_gets_no_space_from_a_tokenizer_that_adds_one(make_engine, monkeypatch):
    encode = ScriptedTokenizer._encode
    monkeypatch.setattr(ScriptedTokenizer, "_encode", lambda self, text: encode(self, text and f" {text}"))
    engine = make_engine(Fills(QWEN))
    engine.generate("f(", suffix=")")
    assert read_by(engine).endswith("<|fim_suffix|>)<|fim_middle|>")


def test_trimming_keeps_the_markers_and_the_text_next_to_the_gap(make_engine):
    engine = make_engine(Fills(QWEN))
    engine.generate("0123456789", suffix="abcdefghij", truncation_length=12)
    assert read_by(engine) == "<s><|fim_prefix|>456789<|fim_suffix|>ab<|fim_middle|>"


def test_a_suffix_that_cannot_be_honoured_is_refused(make_engine):
    with pytest.raises(AntislopError, match="this one has none"):
        make_engine(Babbles(["a"])).generate("x", suffix="y")
    with pytest.raises(AntislopError, match="a prompt that is text"):
        make_engine(Fills(QWEN)).generate(messages=[{"role": "user", "content": "x"}], suffix="y")
