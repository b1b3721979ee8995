"""Ten stories with the real model: what bans cost, what they do, and our speed against transformers.generate."""

import multiprocessing
import re
import statistics
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import transformers

from exl_antislop import Done, Engine, Held

from .common import PROMPTS, TOKENS, Lists, Row, interleaved, ratio_row, story, timed
from .models import fetch


class Measured(NamedTuple):
    """One request, with the counts that the backend kept."""

    seconds: float
    done: Done
    passes: int
    evaluated: int
    held: int


def measure(engine: Engine, **settings: Any) -> Measured:
    """Run a request from a cold cache."""
    engine.clear_prefix_cache()
    before = engine.status()
    seconds, events = timed(lambda: list(engine.stream(**settings)))
    held = sum(len(engine.tokenize(event.text)) for event in events if isinstance(event, Held))
    assert isinstance(events[-1], Done)
    after = engine.status()
    return Measured(
        seconds, events[-1], after.passes - before.passes, after.evaluated_tokens - before.evaluated_tokens, held
    )


def summary(runs: list[Measured]) -> str:
    """Speed, and the count that explains it."""
    passes = sum(run.passes for run in runs) / sum(run.done.usage.completion_tokens for run in runs)
    return f"{_speed(runs):.1f} tokens/s, {passes:.2f} passes a token"


def _speed(runs: list[Measured]) -> float:
    return statistics.median(run.done.usage.completion_tokens / run.seconds for run in runs)


def run(lists: Lists) -> Iterator[Row]:
    """The baseline has a process of its own, so that the two sides' thread pools do not meet."""
    banned = {"no bans": None, "517 phrases": lists.standard, "8,000 phrases": lists.first(8_000)}
    spawn = multiprocessing.get_context("spawn")
    with Engine.load(fetch(), device="cpu", progress=False) as engine, ProcessPoolExecutor(1, spawn) as other:

        def ours(phrases: Mapping[str, float] | None, number: int) -> Measured:
            return measure(engine, slop_phrases=phrases, **story(number))

        sides: dict[str, Callable[[int], Any]] = {name: partial(ours, phrases) for name, phrases in banned.items()}
        runs: dict[str, list[Any]] = interleaved(
            sides | {"theirs": lambda number: other.submit(_theirs, number).result()}, len(PROMPTS)
        )
    plain: list[Measured] = runs["no bans"]
    for name in ("517 phrases", "8,000 phrases"):
        detail = f"{summary(runs[name])}, against {_speed(plain):.1f} tokens/s"
        yield ratio_row(f"Tokens/s with {name} ÷ with no bans", _seconds(plain), _seconds(runs[name]), detail)
    detail = f"{summary(plain)}, against {TOKENS / statistics.median(runs['theirs']):.1f} tokens/s"
    yield ratio_row("Tokens/s ÷ transformers.generate", runs["theirs"], _seconds(plain), detail)
    yield from _counts(runs["517 phrases"], plain, lists.standard)


def _seconds(runs: list[Measured]) -> list[float]:
    return [run.seconds for run in runs]


def _counts(listed: list[Measured], plain: list[Measured], phrases: Mapping[str, float]) -> Iterator[Row]:
    """What the 517 phrases did. These figures do not depend on the machine's speed."""
    with_list = sum(count_phrases(run.done.text, phrases) for run in listed)
    without = sum(count_phrases(run.done.text, phrases) for run in plain)
    usages = [run.done.usage for run in listed]
    yield Row(
        "Listed phrases in ten stories, with the 517 and without",
        f"**{with_list}** against {without}",
        f"{sum(usage.rewinds for usage in usages)} rewinds",
    )
    held = sum(run.held for run in listed) / sum(run.passes for run in listed)
    yield Row("Tokens held, on average over all steps", f"**{held:.2f}**", "517 phrases")
    prompt = sum(usage.prompt_tokens for usage in usages)
    delivered = sum(usage.completion_tokens for usage in usages)
    discarded = sum(usage.discarded_tokens for usage in usages)
    yield Row(
        "Tokens that the model evaluated for those stories",
        f"{sum(run.evaluated for run in listed):,}",
        f"{prompt:,} prompt + {delivered:,} delivered + {discarded:,} discarded = {prompt + delivered + discarded:,}",
    )


def count_phrases(text: str, phrases: Mapping[str, float]) -> int:
    """Whole-word occurrences, counted without the engine's matcher."""
    plain = " ".join(text.lower().replace("’", "'").split())
    edged = (
        (r"\b" * phrase[0].isalnum(), re.escape(phrase.lower()), r"\b" * phrase[-1].isalnum()) for phrase in phrases
    )
    return sum(len(re.findall("".join(parts), plain)) for parts in edged)


@cache
def _stock() -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(fetch(), dtype=torch.float32)
    model.generate(torch.tensor([[1, 2, 3]]), max_new_tokens=3)
    return model, transformers.AutoTokenizer.from_pretrained(fetch())


def _theirs(number: int) -> float:
    model, tokenizer = _stock()
    inputs = tokenizer.apply_chat_template(
        story(number)["messages"], add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    torch.manual_seed(number)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return timed(lambda: model.generate(**inputs, do_sample=True, temperature=1.0, min_p=0.1, top_k=0, **lengths))[0]
