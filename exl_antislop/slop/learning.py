"""A list that grows over rounds of writing, each under the list so far."""

from collections.abc import Mapping, Sequence
from functools import partial

import wordfreq

from .. import limits
from ..text.english import base_of
from ..text.forms import has_forms
from ..text.phrase_list import MatchMode, PhraseList
from .build import HumanText, build_list, weight_for
from .corpus import Document

_LOWEST_WEIGHT = weight_for(1e6)
# A word that people use stays mildly banned, so that it is still spared where it is the right one.
_LOWEST_WEIGHT_OF_A_COMMON_WORD = weight_for(limits.MILD_BAN / 2)
_COMMON = 1e-6  # of all words


class Learner:
    """Starts from `weights`. Give `learn` each round's stories, and write the next under `phrases`."""

    def __init__(self, weights: Mapping[str, float], match: MatchMode, human: HumanText | None, language: str) -> None:
        self._given = weights
        self._learned: dict[str, float] = {}
        self._match = match
        self._language = language
        self._stories: list[Document] = []
        # Only a human corpus can tell a habit from chance in two stories.
        self._build = partial(
            build_list,
            human=human,
            language=language,
            min_documents=2 if human and match == "forms" else None,
            size=limits.PHRASES,
            in_forms=match == "forms",
        )

    @property
    def phrases(self) -> PhraseList:
        """For the next round. It is gentle, so that what is still overused shows."""
        return self._list(power=1)

    @property
    def final_phrases(self) -> PhraseList:
        """For use. Dividing a phrase's odds divides its rate by only about the square root, so this does it twice."""
        return self._list(power=2)

    def learn(self, stories: Sequence[Document]) -> None:
        """Lower what these stories still overuse, and add what shows only when all the rounds are counted together."""
        listed = {self._forms_of(phrase): phrase for phrase in (*self._given, *self._learned)}
        for spelling, weight in self._build(stories):
            phrase = listed.setdefault(self._forms_of(spelling), spelling)
            self._learned[phrase] = round(self._learned.get(phrase, 1.0) * weight, 4)
        self._stories += stories
        if len(self._stories) > len(stories):
            pooled = self._build(self._stories)
            self._learned |= {phrase: weight for phrase, weight in pooled if self._forms_of(phrase) not in listed}

    def _list(self, power: int) -> PhraseList:
        """The worst first, since a score counts only a list's first entries."""
        weights = dict(self._given)
        for phrase, weight in self._learned.items():
            given = weights.get(phrase, 1.0)
            weights[phrase] = min(given, max(round(given * weight**power, 4), self._lowest_weight(phrase)))
        return PhraseList(tuple(sorted(weights.items(), key=lambda entry: entry[1])), self._match)

    def _forms_of(self, phrase: str) -> str:
        """The same for all spellings that match alike."""
        return " ".join(map(base_of, phrase.split())) if self._match == "forms" and has_forms(phrase) else phrase

    def _lowest_weight(self, phrase: str) -> float:
        is_common_word = " " not in phrase and wordfreq.word_frequency(phrase, self._language) >= _COMMON
        return _LOWEST_WEIGHT_OF_A_COMMON_WORD if is_common_word else _LOWEST_WEIGHT
