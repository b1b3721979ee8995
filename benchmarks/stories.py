"""Ten stories with the real model: speed against transformers.generate, and what the bans did."""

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
    speed = statistics.median(run.done.usage.completion_tokens / run.seconds for run in runs)
    passes = sum(run.passes for run in runs) / sum(run.done.usage.completion_tokens for run in runs)
    return f"{speed:.1f} tokens/s, {passes:.2f} passes a token"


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
    baseline = f"against {TOKENS / statistics.median(runs['theirs']):.1f} tokens/s"
    for name in banned:
        measure_name = f"Delivered tokens/s with {name} ÷ transformers.generate with none"
        yield ratio_row(
            measure_name, runs["theirs"], [run.seconds for run in runs[name]], f"{summary(runs[name])}, {baseline}"
        )

    listed = runs["517 phrases"]
    counts = [sum(count_phrases(run.done.text, lists.standard) for run in side) for side in (listed, runs["no bans"])]
    usage = {
        name: sum(getattr(run.done.usage, f"{name}_tokens") for run in listed)
        for name in ("prompt", "completion", "discarded")
    }
    rewinds = sum(run.done.usage.rewinds for run in listed)
    yield Row(
        "Listed phrases in ten stories, with the 517 and without",
        f"**{counts[0]}** against {counts[1]}",
        f"{rewinds} rewinds",
    )
    yield Row(
        "Tokens held, on average over all steps",
        f"**{sum(r.held for r in listed) / sum(r.passes for r in listed):.2f}**",
        "517 phrases",
    )
    parts = "{prompt:,} prompt + {completion:,} delivered + {discarded:,} discarded".format(**usage)
    yield Row(
        "Tokens that the model evaluated for those stories",
        f"{sum(run.evaluated for run in listed):,}",
        f"{parts} = {sum(usage.values()):,}",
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
