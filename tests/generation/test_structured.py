import json

import jsonschema
import pytest

from exl_antislop import AntislopError
from tests.scripted import EOS, FIRST_BYTE, Babbles, Policy, Run

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "tags": {"type": "array", "maxItems": 2, "items": {"enum": [1, 2]}},
    },
    "required": ["name", "tags"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "thing", "schema": SCHEMA}}


class Spells(Babbles):
    """Prefers its words, and can spell anything."""

    def scores(self, tokens):
        return {FIRST_BYTE + byte: -6.0 for byte in range(128)} | super().scores(tokens) | {EOS: 0.0}


def test_a_schema_and_bans_hold_together(make_engine):
    engine, rewinds = make_engine(Spells(["del", "ve", " ", '"', "a", '",'], spread=1)), 0
    for seed in range(60):
        run = Run(engine, seed=seed, response_format=FORMAT, banned_strings=["delve", "aa"], regex_bans="ve ?ve")
        jsonschema.validate(json.loads(run.text), SCHEMA)
        assert run.reason == "stop" and "delve" not in run.text.lower() and "aa" not in run.text.lower()
        rewinds += run.usage.rewinds
    assert rewinds > 10


def test_a_gbnf_grammar_rolls_back_with_a_ban(make_engine):
    engine = make_engine(Spells(["x"]))
    settings = {"grammar": 'root ::= ("yes" | "no" | "maybe") "!"', "slop_phrases": ["maybe"]}
    assert {Run(engine, seed=seed, **settings).text for seed in range(30)} == {"yes!", "no!"}


class Means(Policy):
    """Writes `text` as if nobody had told it about escaping."""

    def __init__(self, text):
        self.text = text.encode()

    def scores(self, tokens):
        said = bytes(token - FIRST_BYTE for token in tokens[3:]).replace(b"\\", b"")
        wanted = FIRST_BYTE + self.text[len(said)] if len(said) < len(self.text) else EOS
        return {FIRST_BYTE + byte: -50.0 for byte in b'"},'} | {wanted: 0.0}


@pytest.mark.parametrize("settings", [{"enforce_json": True}, {"response_format": {"type": "json_object"}}])
def test_a_quote_that_was_meant_to_be_inside_a_string_is_escaped(make_engine, settings):
    run = Run(make_engine(Means('{"a": ["He said "hi"!", "x"], "b": "y"}')), **settings)
    assert json.loads(run.text) == {"a": ['He said "hi"!', "x"], "b": "y"}
    assert run.matches == ["unescaped quote"] * 2


def test_a_quote_is_not_escaped_where_the_schema_has_no_room(make_engine):
    schema = {"type": "object", "properties": {"a": {"enum": ["x"]}}, "required": ["a"], "additionalProperties": False}
    run = Run(make_engine(Means('{"a": "x"y')), response_format={"type": "json_object", "schema": schema})
    assert (run.text, run.rewound) == ('{"a": "x"}', [])


@pytest.mark.parametrize("schema", [{"type": "nonsense"}, {"$ref": "#/missing"}, {"not": {"type": "array"}}])
def test_a_schema_that_cannot_be_enforced_is_refused(make_engine, schema):
    with pytest.raises(AntislopError, match="cannot be used"):
        make_engine(Spells(["x"])).stream("x", response_format={"type": "json_object", "schema": schema})


ONES = {"type": "object", "additionalProperties": {"const": 1}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"enum": [1, 2, "a"]}, "uniqueItems": True, "minItems": 2},
        {
            "$defs": {"set": {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 2}},
            "type": "array",
            "items": {"anyOf": [{"$ref": "#/$defs/set"}]},
            "minItems": 3,
            "maxItems": 3,
        },
        ONES | {"propertyNames": {"type": "string"}},
        ONES | {"propertyNames": {"enum": ["x", "y"]}},
        ONES | {"propertyNames": {"pattern": "^a{1,2}$"}},
        ONES | {"propertyNames": {"minLength": 2, "maxLength": 2}},
        {"type": "string", "format": "path", "maxLength": 3},
    ],
)
def test_the_keywords_of_zod_and_pydantic_hold(make_engine, schema):
    engine = make_engine(Spells(["1", "true", '"']))
    for seed in range(8):
        run = Run(engine, seed=seed, response_format={"type": "json_object", "schema": schema}, max_tokens=400)
        jsonschema.validate(json.loads(run.text), schema)


SUMS = r"""
# Sums, a line each
root ::= (sum "=" ws term "\n")+
sum  ::= term ([-+] term)*
term ::= [a-z] [a-z0-9]* ws | [0-9]+ ws
       | "(" ws sum ")" ws
ws   ::= [ \t\n]*
"""


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        ('root ::= w " " root | w "s."\nw ::= [a-z]+', "big cats."),
        ('root ::= w "s."\nw ::= [a-z]+', "cats."),
        (SUMS, "a=2\n"),
        (SUMS, "(a+1) =b\n\nc=2\n"),
        ('root ::= "\\u00e9" [^\\]a-c]{1, 2} . ("x" |) empty\nempty ::=', "é-/\n"),
    ],
)
def test_gbnf_means_what_it_does_in_llama_cpp(make_engine, grammar, text):
    run = Run(make_engine(Means(text)), grammar=grammar, temperature=0, max_tokens=40)
    assert (run.text, run.reason) == (text, "stop")


@pytest.mark.parametrize(
    ("grammar", "complaint"),
    [("a ::= b", "'root'"), ("root ::= b", "'b'"), ('root ::= "a"\n"b', "line 2"), ("root ::= (", "bracket")],
)
def test_a_broken_grammar_is_explained(make_engine, grammar, complaint):
    with pytest.raises(AntislopError, match=complaint):
        make_engine(Spells(["x"])).stream("x", grammar=grammar)


@pytest.mark.parametrize("string", [r"So.\ndelve in", r"delve\nin", r"delve \t in"])
def test_an_escape_hides_no_slop_phrase(make_engine, string):
    class Says(Means):
        def scores(self, tokens):
            said = bytes(token - FIRST_BYTE for token in tokens[3:])
            follows = self.text.startswith(said) and said != self.text
            others = {FIRST_BYTE + byte: -50.0 for byte in b'"]'} | {EOS: -9.0}
            return others | ({FIRST_BYTE + self.text[len(said)]: 0.0} if follows else {})

    run = Run(make_engine(Says(f'["{string}"]')), enforce_json=True, slop_phrases=["delve in"], max_tokens=30)
    assert run.matches == ["delve in"] and "delve" not in run.text
