"""Finds a work's names and coined terms by how they are written. The word lists are model-written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import regex
import wordfreq

from ..languages import Language

_EVERYDAY = 3e-6  # a loanword or a noun that is commoner than this is no name
_HONORIFIC = r"さん|くん|ちゃん|さま|様|殿|氏|先輩|先生|君"
_ADDRESSED = regex.compile(
    rf"(?<![\p{{Han}}\p{{Katakana}}ーおご])(\p{{Han}}{{1,4}}?|\p{{Katakana}}[\p{{Katakana}}ー]+)(?:{_HONORIFIC})"
    r"|(?<!\p{Hangul})(\p{Hangul}{2,3}) ?(?:씨|님)"
)
_NOT_NAMES = {*"皆母父兄姉娘奥婆爺客神王姫嬢坊赤貴同模仕多様諸彼主暴一何上旦", "息子", "旦那", "店員", "先生", "選手"}
_NOT_NAMES |= {"선생", "사장", "아저", "아가", "부모", "하느", "어머", "아버", "교수", "선배"}
_KATAKANA = regex.compile(r"\p{Katakana}[\p{Katakana}ー]+")
_SOUND = regex.compile(r"(.{1,3})\1|[ッァィゥェォ]$")
_QUOTED = regex.compile(r"[「『《【“]([^\s「」『』《》【】“”、。！？!?…]{2,10})[」』》】”](?=\w)")
_CAPITALISED = regex.compile(r"(?<=[\p{Ll},] )\p{Lu}\p{Ll}{2,}(?:[ -]\p{Lu}\p{Ll}+)*")


class Candidate(NamedTuple):
    """A term, how many of the work's texts have it, and the first of those."""

    source: str
    texts: int
    example: str


def find_terms(texts: Sequence[str], language: Language) -> list[Candidate]:
    """Those that are addressed or quoted as names are, and the rare ones that recur. The commonest comes first."""
    lower_case = {word for text in texts for word in regex.findall(r"(?<!\p{L})\p{Ll}+", text)}
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    sure = set()
    for text in dict.fromkeys(texts):
        found = dict(_terms_in(text, language, lower_case))
        counts.update(found.keys())
        sure |= {term for term, is_sure in found.items() if is_sure}
        for term in found:
            examples.setdefault(term, text)
    return [Candidate(term, count, examples[term]) for term, count in counts.most_common() if count > 1 or term in sure]


def _terms_in(text: str, language: Language, lower_case: set[str]) -> Iterator[tuple[str, bool]]:
    """Each with whether one occurrence is enough."""
    frequencies = _frequencies(language.primary)
    for word in _KATAKANA.findall(text):
        if len(word) > 2 and frequencies.get(word, 0) < _EVERYDAY and not _SOUND.search(word):
            yield word, False
    for name in _CAPITALISED.findall(text):
        is_a_noun = language.primary == "de" and frequencies.get(name.casefold(), 0) >= _EVERYDAY
        if name.lower() not in lower_case and not is_a_noun:
            yield name, False
    for term in _QUOTED.findall(text):
        yield term, True
    for found in _ADDRESSED.finditer(text):
        if (name := found[1] or found[2]) not in _NOT_NAMES:
            yield name, True


@cache
def _frequencies(code: str) -> dict[str, float]:
    known = code in ("ja", "de")  # katakana and German's capitals are for ordinary words too
    return dict(wordfreq.get_frequency_dict(code, "small")) if known else {}
