"""Work that the engine saves: cached prefixes and drafts."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from exl_antislop import Engine

from .common import PROMPTS, Lists, Row, interleaved, ratio_row, story, timed
from .models import english_text, fetch
from .stories import Measured, measure, summary


def run(lists: Lists) -> Iterator[Row]:
    """Each shortcut against the same engine without it."""
    load = partial(Engine.load, fetch(), device="cpu", progress=False)
    with load() as engine, load(draft=8) as drafting:
        tokens, cold, warm = engine.tokenize(english_text()[:60_000]), [], []
        for start in range(0, 7_000, 1_000):
            prefix = tokens[start : start + 1_000]
            cold.append(
                measure(engine, prompt=prefix + engine.tokenize("\nWhat does this describe?"), max_tokens=1).seconds
            )
            warm.append(
                timed(partial(engine.generate, prefix + engine.tokenize("\nSum this up in a line."), max_tokens=1))[0]
            )
        detail = f"{statistics.median(warm) * 1000:.0f} ms against {statistics.median(cold) * 1000:,.0f} ms"
        yield ratio_row("Time to the first token, cold ÷ with a cached 1,000-token prefix", cold, warm, detail)

        def generate(requests: list[dict[str, Any]], draft: int, number: int) -> Measured:
            return measure(drafting if draft else engine, **requests[number])

        requests = list(map(story, range(len(PROMPTS))))
        for task in ("free prose", "copying a story"):
            runs = interleaved({str(draft): partial(generate, requests, draft) for draft in (0, 8)}, len(PROMPTS))
            plain, drafted = runs.values()
            same = sum(a.done.text == b.done.text for a, b in zip(plain, drafted, strict=True))
            slower, faster = ([run.seconds for run in side] for side in (plain, drafted))
            yield ratio_row(
                f"Tokens/s with --draft 8 ÷ without, {task}",
                slower,
                faster,
                f"{summary(drafted)}; {same} of 10 texts identical",
            )
            requests = [_copying(number, run.done.text) for number, run in enumerate(plain)]


def _copying(number: int, text: str) -> dict[str, Any]:
    prompt = f"Draft:\n{text}\n\nThe same text, with its spelling checked:\n{' '.join(text.split(' ')[:6])}"
    return story(number) | {"messages": None, "prompt": prompt}
