"""A draft model before the default one: what it does to the cost of rewinds."""

import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import transformers

from exl_antislop import Engine
from exl_antislop.models.inspection import read_config
from exl_antislop.models.resolve import quantised_copy
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.quantize.writing import write_exl2

from .common import Lists, Row, interleaved, ratio_row, story
from .models import TEST_MODEL, fetch
from .stories import Measured, measure, summary

_STORIES = 5


def run(lists: Lists) -> Iterator[Row]:
    """Three engines on the same large model: with no draft, a good one, and a useless one of the same size."""
    load = partial(Engine.load, device="cpu", progress=False)
    long, longest = lists.first(8_000), lists.first(50_000)
    with (
        tempfile.TemporaryDirectory() as scratch,
        load() as alone,
        load(draft_model=quantised_copy(TEST_MODEL, 6, progress=False)) as helped,
        load(draft_model=_untrained_twin(Path(scratch))) as hindered,
    ):
        sides = {
            "no bans": partial(_write, alone, None),
            "long": partial(_write, alone, long),
            "long, drafted": partial(_write, helped, long),
            "longest, drafted": partial(_write, helped, longest),
            "useless": partial(_write, hindered, None),
        }
        runs = interleaved(sides, _STORIES)

    same = sum(one.done.text == other.done.text for one, other in zip(runs["long"], runs["long, drafted"], strict=True))
    for phrases, side in (("8,000", runs["long, drafted"]), ("50,000", runs["longest, drafted"])):
        usages = [run.done.usage for run in side]
        delivered = sum(usage.completion_tokens for usage in usages)
        undrafted = delivered + sum(usage.discarded_tokens - usage.rewinds for usage in usages)
        yield Row(
            f"Passes of the large model for each delivered token, {phrases} phrases",
            f"**{sum(usage.model_passes for usage in usages) / delivered:.2f}**",
            f"{undrafted / delivered:.2f} without a draft",
        )
    seconds = {name: [run.seconds for run in side] for name, side in runs.items()}
    yield ratio_row(
        "Tokens/s with a draft model and 8,000 phrases ÷ with neither",
        seconds["no bans"],
        seconds["long, drafted"],
        f"{summary(runs['long, drafted'])}, against {summary(runs['no bans'])}",
    )
    yield ratio_row(
        "Speed with a draft model ÷ without, 8,000 phrases on both sides",
        seconds["long"],
        seconds["long, drafted"],
        f"{same} of {_STORIES} texts identical",
    )
    yield ratio_row(
        "Speed with a useless draft model ÷ without", seconds["no bans"], seconds["useless"], summary(runs["useless"])
    )


def _write(engine: Engine, phrases: Mapping[str, float] | None, number: int) -> Measured:
    engine.generate("A", max_tokens=0, slop_phrases=phrases)  # compiling the list is not what is timed
    return measure(engine, slop_phrases=phrases, **story(number))


def _untrained_twin(scratch: Path) -> Path:
    """The small model with random weights, as EXL2."""
    source = fetch(TEST_MODEL)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(source))
    model.save_pretrained(scratch / "plain")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(scratch / "plain")
    write_exl2(Weights.open(scratch / "plain", read_config(scratch / "plain")), scratch, 6, progress=False)
    return scratch
