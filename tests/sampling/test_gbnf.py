"""Recursive grammars, whose repetitions become lexemes where that is safe, against a regex engine that backtracks."""

import itertools
import random

import pytest
import regex

from exl_antislop.sampling.gbnf import gbnf_to_lark
from exl_antislop.sampling.grammar import Grammar, gbnf_source
from tests.scripted import EOS, FIRST_BYTE, ScriptedTokenizer

TOKENIZER = ScriptedTokenizer([])
LETTERS = "abéè"  # the last two start with the same byte
TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product(LETTERS, repeat=length)]
ATOMS = [*LETTERS, "ab", "[ab]", "[^a]", "[aé]", "[^é]"]
REPEATS = ["", "", "", "*", "+", "+", "?", "{2}", "{1,2}", "{0,3}", "{2,}"]


def random_choice(rng, names, depth):
    """Some alternatives, as GBNF and as a regex."""
    sequences = [
        [random_item(rng, names, depth) for _ in range(rng.choice([1, 1, 2]))] for _ in range(rng.randint(1, 2))
    ]
    return tuple("|".join(" ".join(item[side] for item in items) for items in sequences) for side in (0, 1))


def random_item(rng, names, depth):
    if depth and rng.random() < 0.3:
        gbnf, pattern = random_choice(rng, names, depth - 1)
    elif names and rng.random() < 0.4:
        gbnf, pattern = rng.choice(names)
    else:
        pattern = rng.choice(ATOMS)
        gbnf = pattern if pattern.startswith("[") else f'"{pattern}"'
    repeat = rng.choice(REPEATS)
    return f"({gbnf}){repeat}", f"(?:{pattern}){repeat}"


def accepts(start, text):
    grammar = start.copy()
    for byte in text.encode():
        if not grammar.allowed()[FIRST_BYTE + byte]:
            return False
        grammar.push(FIRST_BYTE + byte)
    return grammar.allowed()[EOS]


def test_random_recursive_grammars_take_exactly_their_texts():
    with_lexemes = 0
    for seed in range(70):
        rng = random.Random(seed)
        word = random_choice(rng, [], 0)
        body = random_choice(rng, [("word", word[1]), ("nested", "(?&nested)")], 1)
        opener, closer = rng.choices(LETTERS, k=2)
        gbnf = f'root ::= ({body[0]}) | nested\nnested ::= "{opener}" (root "{closer}")?\nword ::= {word[0]}'
        rules = f"(?P<root>{body[1]}|(?&nested))(?P<nested>{opener}(?:(?&root){closer})?)"
        oracle = regex.compile(f"(?x)(?(DEFINE){rules})(?&root)")
        grammar = Grammar([gbnf_source(gbnf)], TOKENIZER)
        assert [text for text in TEXTS if accepts(grammar, text)] == list(filter(oracle.fullmatch, TEXTS)), gbnf
        with_lexemes += "RULE_" in gbnf_to_lark(gbnf)
    assert with_lexemes >= 3


@pytest.mark.parametrize(
    "gbnf",
    [
        r'root ::= "[" (root ws)* "]" | "\"" ([^"\\] | "\\" ["n])* "\"" ws' + '\nws ::= (" " ws)?',
        'root ::= "<" (text | root)* ">"\ntext ::= [^<>]+',
        'root ::= "<" (root | [^<>]+)+ ">"',
    ],
)
def test_free_text_in_a_recursive_grammar_is_a_lexeme(gbnf):
    """The parser would otherwise run for every character of every token in the vocabulary."""
    assert [line[:5] for line in gbnf_to_lark(gbnf).splitlines() if "[^" in line] == ["RULE_"]
