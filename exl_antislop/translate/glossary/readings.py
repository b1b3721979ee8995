"""How Japanese names are read. A small model makes up another name for kanji, and a dictionary knows."""

import threading
from functools import cache, lru_cache
from typing import Any

import regex

from ..languages import Language
from .terms import Term

_KANJI = regex.compile(r"\p{Han}")
_KANA_NAME = regex.compile(r"(?<=\p{L}[「『])\p{Hiragana}{3,6}(?=[」』][がをはのに])")  # as of a ship
_HIRAGANA_NAME = regex.compile(r"(?![おご])\p{Hiragana}{3,5}")  # おまわりさん is a policeman
_NOUNS = ("名詞,一般", "名詞,固有名詞")
_HONORIFIC = regex.compile("さん|ちゃん|くん|君|先輩")
_LONG_VOWEL = regex.compile(r"(?<=o)[ou](?!e)|(?<=u)u|-")
_one_at_a_time = threading.Lock()  # the analyser's cache is not made for threads


def names_in(text: str, source: Language, target: Language) -> list[Term]:
    """Personal names with their usual readings, in Latin letters. Other pairs of languages have none."""
    if source.primary != "ja" or target.script != "Latn":
        return []
    return list(dict.fromkeys(name for line in text.split("\n") for name in _names_in(line[:1000])))


@lru_cache(maxsize=4096)
def _names_in(line: str) -> tuple[Term, ...]:
    names = [Term(name, _romanised(name)) for name in _KANA_NAME.findall(line)]
    if _KANJI.search(line) or _HONORIFIC.search(line):
        with _one_at_a_time:
            words = list(_analyser().tokenize(line))
        # One kanji alone is more often a word, and as a given name it has many readings.
        names += [
            Term(word.surface, _romanised(word.reading))
            for word in words
            if word.part_of_speech.startswith("名詞,固有名詞,人名")
            and len(word.surface) > 1
            and _KANJI.search(word.surface)
            and word.reading != "*"
        ]
        names += [
            Term(word.surface, _romanised(word.surface))
            for before, word, after in zip([None, *words], words, [*words[1:], None], strict=False)
            if _is_a_name_in_hiragana(before, word, after)
        ]
    return tuple(names)


def _is_a_name_in_hiragana(before: Any, word: Any, after: Any) -> bool:
    """It is addressed, or follows a surname. Names in katakana are left to the model, since many are foreign."""
    if not (_HIRAGANA_NAME.fullmatch(word.surface) and word.part_of_speech.startswith(_NOUNS)):
        return False
    is_addressed = after is not None and _HONORIFIC.fullmatch(after.surface) is not None
    return is_addressed or (before is not None and before.part_of_speech.startswith("名詞,固有名詞,人名,姓"))


def _romanised(kana: str) -> str:
    """As a passport has it: Sato for さとう."""
    import jaconv

    return _LONG_VOWEL.sub("", jaconv.kana2alphabet(jaconv.kata2hira(kana))).capitalize()


@cache
def _analyser() -> Any:
    from janome.tokenizer import Tokenizer  # its dictionary is large, and only Japanese needs it

    return Tokenizer()
