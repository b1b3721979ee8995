"""What a slop list does to real models' stories, by judges that it was not made from."""

import json
import os
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import regex

from exl_antislop import Done, Engine, Held, Released, load_regex_list, load_slop_list
from exl_antislop.fields import Keywords
from exl_antislop.files import to_json, write_atomically
from exl_antislop.models.resolve import quantised_copy
from exl_antislop.slop.public_score import PublicScore

from .common import Lists, Row, interleaved, ratio_row, story, timed
from .models import short_name
from .stories import count_phrases

MODELS = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM3-3B")
STORIES = 20
JUDGE_ENTRIES = 2000
SAMPLING: Keywords = {"min_p": 0.1, "min_tokens": 400, "max_tokens": 500, "reasoning_effort": "none"}

_OTHER_SIDES = {"patterns": "with the starter patterns too", "own": "with its own list"}
_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
_GUTENBERG_BODY = re.compile(r"\*\*\* ?START OF [^*]*\*\*\*(.*)\*\*\* ?END OF ", re.DOTALL)


class Story(NamedTuple):
    """One finished request."""

    prompt: str
    text: str
    tokens: int
    discarded_tokens: int
    mean_logprob: float
    mean_held_words: float

    @property
    def words(self) -> list[str]:
        """In lower case."""
        return _WORD.findall(self.text.lower())


def run(lists: Lists) -> Iterator[Row]:
    """Every side has the same prompts and seeds. No figure depends on the machine's speed."""
    if not (lists.are_real and "SLOP_SCORE" in os.environ):
        print("writing: skipped, since it needs --lists and SLOP_SCORE")
        return
    folder = Path(os.environ["SLOP_SCORE"])
    judge, public = lists.first(JUDGE_ENTRIES), PublicScore(folder)
    for model in MODELS:
        sides = {name: stories(model, name, bans, prompts(folder)) for name, bans in _sides(model).items()}
        yield from compare(short_name(model), sides, judge, public)
    if prose := os.environ.get("PROSE"):
        yield from human_rows(Path(prose), judge, public)


def speed(_: Lists) -> Iterator[Row]:
    """One story at a time, as a writer has it."""
    sides: dict[str, Keywords] = {"none": {}, "list": {"slop_phrases": load_slop_list("builtin")}}
    for model in MODELS:
        with Engine.load(quantised_copy(model, 6, False), slots=1, max_seq_len=1024, progress=False) as engine:
            seconds = interleaved({name: partial(_seconds, engine, bans) for name, bans in sides.items()}, rounds=5)
        detail = " against ".join(f"{1 / statistics.median(seconds[name]):.1f}" for name in ("list", "none"))
        measure = f"{short_name(model)}, tokens/s with the starter list ÷ without"
        yield ratio_row(measure, seconds["none"], seconds["list"], f"{detail} tokens/s")


def _seconds(engine: Engine, bans: Keywords, number: int) -> float:
    """For each token, with the prompt read before."""
    settings = story(number) | bans | {"reasoning_effort": "none"}
    one_token: Keywords = {"min_tokens": 0, "max_tokens": 1}
    engine.generate(**settings | one_token)
    seconds, done = timed(lambda: engine.generate(**settings))
    return seconds / done.usage.completion_tokens


def prompts(folder: Path) -> list[str]:
    """Some of slop-score's, which people wrote. Its first served to choose the starter list's rounds."""
    ideas = json.loads((folder / "data/prompts.json").read_bytes())[STORIES : 2 * STORIES]
    return [f"Write a story on this idea: {idea}" for idea in ideas]


def _sides(model: str) -> dict[str, Keywords]:
    starter: Keywords = {"slop_phrases": load_slop_list("builtin")}
    patterns: Keywords = {"regex_bans": load_regex_list("builtin")}
    sides: dict[str, Keywords] = {"none": {}, "starter": starter, "patterns": starter | patterns}
    if (folder := os.environ.get("OWN_LISTS")) and (own := Path(folder, Path(model).name, "list.json")).exists():
        sides["own"] = {"slop_phrases": load_slop_list(own), "match": "forms"}
    return sides


def stories(model: str, side: str, bans: Keywords, prompts: Sequence[str]) -> list[Story]:
    """If STORIES names a folder, they are kept there to be read, and those that it has are not written again."""
    saved = Path(os.environ["STORIES"], f"{Path(model).name}-{side}.json") if "STORIES" in os.environ else None
    if saved and saved.exists():
        return [Story(**fields) for fields in json.loads(saved.read_bytes())]
    with (
        Engine.load(quantised_copy(model, 6, False), slots=STORIES, max_seq_len=1024, progress=False) as engine,
        ThreadPoolExecutor(STORIES) as pool,
    ):
        written = list(pool.map(partial(_write, engine, bans), prompts, range(STORIES)))
    if saved:
        write_atomically(saved, to_json([each._asdict() for each in written], indent=2))
    return written


def compare(
    model: str, sides: Mapping[str, Sequence[Story]], judge: Mapping[str, float], public: PublicScore
) -> Iterator[Row]:
    """Each figure with the starter list and with none, and then the other sides'."""

    def row(measure: str, figure: Callable[[Sequence[Story]], str]) -> Row:
        others = "; ".join(f"{figure(sides[name])} {words}" for name, words in _OTHER_SIDES.items() if name in sides)
        return Row(f"{model}, {measure}", f"**{figure(sides['starter'])}** against {figure(sides['none'])}", others)

    yield row("the judge's phrases in 1,000 words", lambda side: f"{_rate(_texts(side), judge):.1f}")
    yield row("Slop Score", lambda side: f"{public.score(public.rates(_texts(side))):.1f}")
    yield row("log-probability of a token", lambda side: _mean([each.mean_logprob for each in side], 2))
    yield row("distinct words in 100", lambda side: _mean([_variety(each.words) for each in side], 1))
    yield row("repeated word triples in 100", lambda side: _mean([_repetition(each.words) for each in side], 1))
    yield row("tokens rewound in 100", lambda side: f"{_share_rewound(side):.1f}")
    yield row("words held back", lambda side: f"{statistics.fmean(each.mean_held_words for each in side):.2f}")


def human_rows(folder: Path, judge: Mapping[str, float], public: PublicScore) -> Iterator[Row]:
    """On a folder of Project Gutenberg's books. Every match of a pattern counts, although some are the very figure."""
    books = [_body_of(book) for book in sorted(folder.glob("*.txt"))]
    matches = sum(_count_patterns(book, load_regex_list("builtin")) for book in books)
    words = sum(len(_WORD.findall(book)) for book in books)
    detail = f"{words:,} words of {len(books)} books"
    yield Row("Human prose, the judge's phrases in 1,000 words", f"**{_rate(books, judge):.1f}**", detail)
    yield Row("Human prose, Slop Score", f"**{public.score(public.rates(books)):.1f}**")
    yield Row("Human prose, the starter patterns' matches in 10,000 words", f"**{10_000 * matches / words:.2f}**")


def _body_of(book: Path) -> str:
    body = _GUTENBERG_BODY.search(book.read_text("utf-8"))
    if body is None:
        raise ValueError(f"{book} lacks Project Gutenberg's START and END lines")
    return "\n\n".join(
        " ".join(paragraph.split()) for paragraph in body[1].split("\n\n")
    )  # a model does not wrap lines


def _write(engine: Engine, bans: Keywords, prompt: str, seed: int) -> Story:
    messages = [{"role": "user", "content": prompt}]
    *events, done = engine.stream(messages=messages, seed=seed, logprobs=0, **SAMPLING, **bans)
    assert isinstance(done, Done)
    logprobs = [score.logprob for event in events if isinstance(event, Released) for score in event.logprobs]
    held_words = sum(len(event.text.split()) for event in events if isinstance(event, Held))
    tokens, discarded = done.usage.completion_tokens, done.usage.discarded_tokens
    return Story(prompt, done.text, tokens, discarded, statistics.fmean(logprobs), held_words / done.usage.model_passes)


def _texts(side: Sequence[Story]) -> list[str]:
    return [each.text for each in side]


def _rate(texts: Sequence[str], judge: Mapping[str, float]) -> float:
    return 1000 * sum(count_phrases(text, judge) for text in texts) / sum(len(_WORD.findall(text)) for text in texts)


def _share_rewound(side: Sequence[Story]) -> float:
    return 100 * sum(each.discarded_tokens for each in side) / sum(each.tokens for each in side)


def _count_patterns(text: str, patterns: Sequence[str]) -> int:
    """By the regex package alone, on the whole text."""
    return len({match.start() for pattern in patterns for match in regex.finditer(pattern, text)})


def _variety(words: Sequence[str]) -> float:
    """Over a window that slides, so that a story's length does not count."""
    return statistics.fmean(len(set(words[start : start + 100])) for start in range(max(1, len(words) - 99)))


def _repetition(words: Sequence[str]) -> float:
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return 100 * (1 - len(set(triples)) / len(triples)) if triples else 100.0  # a story of no words is a loop


def _mean(values: Sequence[float], digits: int) -> str:
    """With its standard error."""
    return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values) / len(values) ** 0.5:.{digits}f}"
