"""Judges a model's answer for one region."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

import regex

from ..text.characters import UNSPACED_CHARACTER
from .glossary import Pair
from .languages import Language

Fault = Literal["empty", "refused", "echo", "truncated"]

_UNSPACED = regex.compile(UNSPACED_CHARACTER)
_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
# Narrow on purpose: "I'm sorry, I can't help you" is a perfectly good line in a comic.
_REFUSAL = regex.compile(
    r"\bas an ai\b|\bai (language model|assistant)\b"
    r"|\bi(?: a|['’])?m? ?(can['’]?t|cannot|won['’]t|unable to|not able to) "
    r"(translate|assist with|comply with|fulfil|(provide|give) (you )?(a|the|this) translation"
    r"|help with (that|this) request)",
    regex.IGNORECASE,
)


def needs_translation(text: str) -> bool:
    """False for punctuation and numbers. A lengthening mark alone is punctuation too."""
    return any(character.isalpha() and character not in "ーｰ" for character in text)


def letters(text: str) -> int:
    """A length that is comparable between scripts: a CJK character says about as much as three letters."""
    return len(text) + 2 * len(_WIDE.findall(text))


def fault(
    source: str, answer: str, was_cut: bool, source_language: Language, target_language: Language
) -> Fault | None:
    """The status for an answer that cannot stand, or None for one that can."""
    if not any(map(str.isalnum, answer)):
        return "empty"
    if _REFUSAL.search(answer) and not _REFUSAL.search(source):
        return "refused"
    is_untranslated = _comparable(answer) == _comparable(source) or _wrong_script(answer, target_language)
    if is_untranslated and source_language != target_language:
        return "echo"
    return "truncated" if was_cut else None


def copies_example(source: str, answer: str, examples: Sequence[Pair]) -> bool:
    """Whether the answer is a worked example's, and the source does not hold that example."""
    return any(
        _comparable(answer) == _comparable(example.target) and _comparable(example.source) not in _comparable(source)
        for example in examples
    )


def _comparable(text: str) -> str:
    """Only the letters and digits, in one case and one width."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _wrong_script(answer: str, target: Language) -> bool:
    """Whether the answer is mostly Japanese, Chinese or Thai, and the target is known to be none of them."""
    spaced_target = bool(target.sample) and not _UNSPACED.search("".join(target.sample))
    return spaced_target and 2 * len(_UNSPACED.findall(answer)) > len(_comparable(answer))
