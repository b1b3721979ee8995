"""The public Slop Score of github.com/sam-paech/slop-score, computed from a copy of that project. Its code is not run.

As on its leaderboard, sentence patterns are found without a part-of-speech tagger.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from ..errors import InvalidFile
from ..files import naming_the_file, parse_json, read_text

_WEIGHTS = (60, 15, 25)
_MARGIN = 0.1  # a rate is scaled to the leaderboard's range, widened by this share at each end
_METRICS = ("slop_list_matches_per_1k_words", "slop_trigram_matches_per_1k_words", "not_x_but_y_per_1k_chars")
_WORD = r"[a-z]+(?:'[a-z]+)?"
_APOSTROPHES = str.maketrans(dict.fromkeys("‘’‚‛′ʼ＇`", "'"))
_PLAIN_MARKS = str.maketrans("“”‘’—–", "\"\"''--")
_SECONDS_A_PATTERN = 120


class Rates(NamedTuple):
    """Listed words and listed trigrams in 1,000 words, and "not X, but Y" in 1,000 characters."""

    words: float
    trigrams: float
    contrasts: float


class PublicScore:
    """`human` is the leaderboard's own measurement of human writing."""

    def __init__(self, folder: Path) -> None:
        self._words = _listed(folder / "data/slop_list.json")
        self._trigrams = _listed(folder / "data/slop_list_trigrams.json")
        self._patterns = _patterns_in(folder / "js/regexes-stage1.js")
        self._leaderboard = _leaderboard(folder / "data/leaderboard_results.json")
        self.human = self._leaderboard.get("human-baseline")

    def rates(self, texts: Sequence[str]) -> Rates:
        """The three rates of these texts together."""
        text = "\n\n".join(texts)
        runs = (run.strip("'") for run in regex.findall(r"[a-z']+", text.lower().translate(_APOSTROPHES)))
        words = [run for run in runs if regex.fullmatch(_WORD, run)]
        trigrams = map(" ".join, zip(words, words[1:], words[2:], strict=False))
        return Rates(
            1000 * sum(word in self._words for word in words) / max(len(words), 1),
            1000 * sum(trigram in self._trigrams for trigram in trigrams) / max(len(words), 1),
            1000 * self._contrasts(text.translate(_PLAIN_MARKS)) / max(len(text), 1),
        )

    def score(self, rates: Rates) -> float:
        """From 0 to 100, and lower is better."""
        total = 0.0
        for weight, rate, known in zip(_WEIGHTS, rates, zip(*self._leaderboard.values(), strict=True), strict=True):
            width = (max(known) - min(known)) or 1.0
            total += weight * min(1, max(0, (rate - min(known) + _MARGIN * width) / ((1 + 2 * _MARGIN) * width)))
        return total

    def _contrasts(self, text: str) -> int:
        """Matches that share a sentence count once."""
        ends = [mark.end() for mark in regex.finditer(r"[.!?]", text)]
        spans = []
        for pattern in self._patterns:
            try:
                found = list(pattern.finditer(text, timeout=_SECONDS_A_PATTERN))
            except TimeoutError:
                raise InvalidFile("slop-score's patterns take too long on this text") from None
            spans += [(bisect_right(ends, match.start()), bisect_left(ends, match.end())) for match in found]
        count, counted = 0, -1
        for first, last in sorted(spans):
            count += first > counted
            counted = max(counted, last)
        return count


def _listed(path: Path) -> set[str]:
    """A JSON list of one-item lists. An entry counts up to its first character that no word has."""
    with naming_the_file(path):
        match parse_json(read_text(path)):
            case list(entries) if all(isinstance(entry, list) for entry in entries):
                found = (regex.search(rf"{_WORD}(?:\s+{_WORD})*", str(entry[0]).lower()) for entry in entries if entry)
                return {phrase[0] for phrase in found if phrase}
        raise InvalidFile("expected a list of one-item lists")


def _leaderboard(path: Path) -> dict[str, Rates]:
    with naming_the_file(path):
        board = parse_json(read_text(path))
        try:
            metrics = {row["model"]: row["metrics"] for row in board["results"]}
            rows = {model: Rates(*(float(own[name]) for name in _METRICS)) for model, own in metrics.items()}
        except (KeyError, TypeError, ValueError):
            rows = {}
        if not rows:
            raise InvalidFile("this is not slop-score's leaderboard")
        return rows


def _patterns_in(path: Path) -> list[regex.Pattern[str]]:
    """The file sets constants, and then joins template strings into each `new RegExp(…, 'gi')`."""
    with naming_the_file(path):
        script = read_text(path)
        constants = dict(regex.findall(r'(?m)^const (\w+) = "?(.*?)"?;', script))
        patterns = []
        for call in regex.finditer(r"new RegExp\(((?:\s*`[^`]*`\s*\+?)+),\s*'gi'", script):
            source = "".join(regex.findall(r"`([^`]*)`", call[1]))
            try:
                source = regex.sub(r"\$\{(\w+)\}", lambda name: constants[name[1]], source)
                patterns.append(regex.compile(source.replace("\\\\", "\\"), regex.IGNORECASE | regex.ASCII))
            except (KeyError, regex.error) as error:
                raise InvalidFile(f"a pattern cannot be read: {error}") from None
        if not patterns or len(patterns) != script.count("new RegExp("):
            raise InvalidFile("its patterns are not written in the way that is known here")
        return patterns
