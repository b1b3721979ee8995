"""What the starter list and patterns do to the writing of the default model."""

import os
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from exl_antislop import AntislopError, Done, Engine, Released, load_regex_list, load_slop_list
from exl_antislop.fields import Keywords
from exl_antislop.logits import HostLogits

from .common import Lists, Row, story
from .stories import count_phrases

STORIES = 20
SLOTS = 8
SOFT_WEIGHT = 0.9  # at the default strength, this divides a phrase's odds by 8

_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
_GUTENBERG_BODY = re.compile(r"\*\*\* ?START OF [^*]*\*\*\*(.*)\*\*\* ?END OF ", re.DOTALL)


class Story(NamedTuple):
    """One finished request."""

    done: Done
    tokens: list[int]
    mean_logprob: float

    @property
    def words(self) -> list[str]:
        """In lower case."""
        return _WORD.findall(self.done.text.lower())


def run(_: Lists) -> Iterator[Row]:
    """Every side has the same prompts and seeds. No figure depends on the machine's speed."""
    phrases, patterns = load_slop_list("builtin"), load_regex_list("builtin")
    with Engine.load(slots=SLOTS, max_seq_len=512, progress=False) as engine:
        yield from compare(engine, phrases, patterns)
    if folder := os.environ.get("PROSE"):
        yield false_alarms(Path(folder), patterns)


def compare(engine: Engine, phrases: Mapping[str, float], patterns: Sequence[str]) -> Iterator[Row]:
    """The rows that need the model."""
    sides: dict[str, Keywords] = {
        "No bans": {},
        "Hard bans": {"slop_phrases": phrases, "regex_bans": patterns},
        "Soft bans": {"slop_phrases": dict.fromkeys(phrases, SOFT_WEIGHT)},
        "Token banning": {"banned_tokens": _rarest_tokens(engine, phrases)},
    }
    with ThreadPoolExecutor(SLOTS) as pool:
        outcomes = {name: pool.map(partial(_write, engine, bans), range(STORIES)) for name, bans in sides.items()}
        stories = {name: [each for each in outcome if each] for name, outcome in outcomes.items()}
    plain = stories.pop("No bans")

    def row(measure: str, figure: Callable[[Sequence[Story]], str]) -> Row:
        soft, by_token = figure(stories["Soft bans"]), figure(stories["Token banning"])
        result = f"**{figure(stories['Hard bans'])}** against {figure(plain)}"
        return Row(f"{measure}, with hard bans and with none", result, f"soft bans {soft}; token banning {by_token}")

    yield row("Listed phrases", lambda side: str(sum(count_phrases(each.done.text, phrases) for each in side)))
    yield row("Patterns", lambda side: str(sum(_count_patterns(each.done.text, patterns) for each in side)))
    yield row("Failed requests", lambda side: str(STORIES - len(side)))
    yield row("Rewinds", lambda side: str(sum(each.done.usage.rewinds for each in side)))
    yield row("Mean log-probability of a token", lambda side: _mean([each.mean_logprob for each in side], 3))
    yield row("Distinct words in each 100", lambda side: _mean([_variety(each.words) for each in side], 1))
    yield row("Repeated word triples in each 100", lambda side: _mean([_repetition(each.words) for each in side], 1))
    for name, bans in (("phrases", {"slop_phrases": phrases}), ("patterns", {"regex_bans": patterns})):
        held = [count for each in stories["Hard bans"] for count in _held(engine, each, bans)]
        yield Row(f"Tokens held by the {name}, on average", f"**{statistics.fmean(held):.2f}**", f"{max(held)} at most")


def false_alarms(folder: Path, patterns: Sequence[str]) -> Row:
    """Every match in a folder of Project Gutenberg's books counts, although some are the very figure of speech."""
    books = sorted(folder.glob("*.txt"))
    texts = []
    for book in books:
        body = _GUTENBERG_BODY.search(book.read_text("utf-8"))
        if body is None:
            raise ValueError(f"{book} lacks Project Gutenberg's START and END lines")
        paragraphs = body[1].split("\n\n")
        texts += [" ".join(paragraph.split()) for paragraph in paragraphs]  # a model does not wrap its lines
    text = "\n\n".join(texts)
    matches, words = _count_patterns(text, patterns), len(_WORD.findall(text))
    return Row(
        "The patterns' false alarms for each 10,000 words of public-domain prose",
        f"**{10_000 * matches / words:.2f}**",
        f"{matches} in {words:,} words of {len(books)} books",
    )


def _write(engine: Engine, bans: Keywords, number: int) -> Story | None:
    try:
        *events, done = engine.stream(**story(number), **bans, logprobs=0)
    except AntislopError as error:
        if error.code not in ("ban_exhausted", "regex_timeout"):
            raise
        return None
    assert isinstance(done, Done)
    scores = [score for event in events if isinstance(event, Released) for score in event.logprobs]
    return Story(done, [score.token for score in scores], statistics.fmean(score.logprob for score in scores))


def _rarest_tokens(engine: Engine, phrases: Mapping[str, float]) -> list[int]:
    """The mildest token ban that breaks each phrase, inside a sentence and at its start. Later ids are rarer."""
    spellings = [" " + spelling for phrase in phrases for spelling in (phrase, phrase[0].upper() + phrase[1:])]
    spellings += [phrase[0].upper() + phrase[1:] for phrase in phrases]
    return sorted({max(engine.tokenize(spelling)) for spelling in spellings})


def _count_patterns(text: str, patterns: Sequence[str]) -> int:
    """By the regex package alone, on the whole text."""
    return len({match.start() for pattern in patterns for match in regex.finditer(pattern, text)})


def _held(engine: Engine, written: Story, bans: Keywords) -> Iterator[int]:
    """How many tokens `bans` hold after each step, when the story is fed through the loop again."""
    generation = engine.prepare({"prompt": "\n", "max_tokens": len(written.tokens), **bans})
    for token in written.tokens:
        row = np.full(engine.tokenizer.size, -np.inf, np.float32)
        row[token] = 0
        generation.advance(HostLogits(row))
        yield len(generation.tokens) - generation.settled


def _variety(words: Sequence[str]) -> float:
    """Over a window that slides, so that a story's length does not count."""
    return statistics.fmean(len(set(words[start : start + 100])) for start in range(max(1, len(words) - 99)))


def _repetition(words: Sequence[str]) -> float:
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return 100 * (1 - len(set(triples)) / len(triples))


def _mean(values: Sequence[float], digits: int) -> str:
    """With its standard error."""
    return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values) / len(values) ** 0.5:.{digits}f}"
