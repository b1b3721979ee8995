"""The engine's own time for each token, on recorded real logits padded to a 128k vocabulary."""

import itertools
import statistics
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from exl_antislop import AntislopError, Done
from exl_antislop.backends.base import Backend, CacheShape, Feed, Slot
from exl_antislop.engine.job import Job, Outcome
from exl_antislop.engine.scheduler import Scheduler
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.request.prepare import prepare_request
from exl_antislop.generation.request.settings import parse_settings
from exl_antislop.logits import HostLogits, Logits, Values
from exl_antislop.text.phrase_list import phrase_list
from exl_antislop.tokenizers.loading import load_tokenizer

from .common import PROMPTS, TOKENS, Lists, Row, interleaved, ratio_row, timed
from .models import fetch

VOCABULARY = 128 * 1024
ROUNDS = 11
WATCHED = {
    "regex_bans": [r"(?i)not [^.!?]{3,60} but", r"(?i)\beach \w+ a\b", r"(?i)\bevery \w+ a\b", r"\b(\w+) \1 \1\b"],
    "stop": ["\nUser:", "::END TEXT", "<|im_start|>user", "\n\n\n\n\n\n"],
}


class Replay(Backend):
    """Serves recorded rows, and clocks all the time that is spent outside it."""

    name = "replay"

    def __init__(self, rows: Values) -> None:
        super().__init__("replay", load_tokenizer(fetch(), VOCABULARY), CacheShape(10_000, 256))
        self.tokenizer.size = VOCABULARY
        self._rows, self._left = rows, 0.0
        self.gaps: list[tuple[int, float]] = []  # (position, seconds since the last pass)

    def unload(self) -> None:
        """There is nothing to free."""

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        position = len(feeds[0].slot.tokens)
        if position:
            self.gaps.append((position, time.perf_counter() - self._left))
        row = HostLogits(self._rows[position % len(self._rows)].copy())  # fresh, as a model's would be
        self._left = time.perf_counter()
        return [row]

    def _truncate(self, slot: Slot) -> None:
        """The position alone picks the row."""

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        """The position alone picks the row."""


def record() -> Values:
    """The logits of one story. The padding repeats values from the unlikelier half of each row."""
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(fetch(), dtype=torch.float32),
        load_tokenizer(fetch(), VOCABULARY),
    )
    prompt = torch.tensor([tokenizer.encode(tokenizer.render_chat([{"role": "user", "content": PROMPTS[0]}]))])
    torch.manual_seed(0)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    output = model.generate(
        prompt, do_sample=True, min_p=0.1, top_k=0, output_logits=True, return_dict_in_generate=True, **lengths
    )
    rows = torch.cat(output.logits).numpy()
    rows[:, sorted(tokenizer.control_ids)] = rows.min()  # the replay must not end
    tails = np.sort(rows)[:, np.random.default_rng(0).integers(0, rows.shape[1] // 2, VOCABULARY - rows.shape[1])]
    padded: Values = np.concatenate((rows, tails), 1)
    return padded


def run(lists: Lists) -> Iterator[Row]:
    """Against transformers' sampling step, and against itself with a longer list and a longer output."""
    rows = record()
    backend = Replay(rows)
    phrases = {str(count): lists.first(count) for count in (500, 8_000, 50_000)}
    unfinished = {f"{phrase}qz": weight for phrase, weight in phrases["50000"].items() if phrase not in phrases["500"]}
    phrases["quiet"] = phrase_list({**phrases["500"], **unfinished})
    with closing(Scheduler(lambda: backend)) as scheduler:

        def ours(size: str, seed: int, tokens: int = TOKENS, **cutoff: Any) -> list[tuple[int, float]]:
            backend.gaps = []
            _run_alone(
                scheduler,
                {
                    "prompt": [0],
                    "seed": seed,
                    "max_tokens": tokens,
                    "slop_phrases": phrases[size],
                    **WATCHED,
                    **cutoff,
                },
            )
            return backend.gaps

        for name, value, warper in (
            ("min_p", 0.1, transformers.MinPLogitsWarper),
            ("top_p", 0.9, transformers.TopPLogitsWarper),
        ):
            cutoff: dict[str, Any] = {name: value}
            sides: dict[str, Callable[[int], Any]] = {
                "ours": partial(ours, "8000", **cutoff),
                "theirs": partial(_theirs, rows, warper(value)),
            }
            runs = interleaved(sides, ROUNDS)
            mine = list(map(_a_token, runs["ours"]))
            detail = f"{_micro(mine)} against {_micro(runs['theirs'])}; {_passes(runs['ours'])}"
            measure = f"transformers' sampling step ÷ our whole step, {name.replace('_', '-')} {value}, 8,000 phrases"
            yield ratio_row(measure, runs["theirs"], mine, detail)

        runs = interleaved({size: partial(ours, size, min_p=0.1) for size in ("500", "50000", "quiet")}, ROUNDS)
        for measure, size, cost in (
            ("Our time a sampled token, 50,000 phrases ÷ 500", "50000", _a_draw),
            ("Our time a delivered token, 50,000 phrases ÷ 500", "50000", _a_token),
            ("The same, with the other 49,500 given an ending that never comes", "quiet", _a_token),
        ):
            small, large = (list(map(cost, runs[side])) for side in ("500", size))
            passes = f"{_passes(runs[size])} against {_passes(runs['500'])[:4]}"
            yield ratio_row(measure, large, small, f"{_micro(large)} against {_micro(small)}; {passes}")

        long_runs = [ours("8000", seed, 8_200, min_p=0.1) for seed in range(5)]
        early, late = (
            [_a_pass([gap for gap in gaps if abs(gap[0] - at) < 200]) for gaps in long_runs] for at in (200, 8_000)
        )
        yield ratio_row(
            "Our time a pass, at token 8,000 ÷ at token 200", late, early, f"{_micro(late)} against {_micro(early)}"
        )
        peaks = []
        for tokens in (TOKENS, 8_000):
            tracemalloc.start()
            ours("8000", 0, tokens, min_p=0.1)
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        yield Row(
            "Peak memory of a request, 8,000 tokens against 200",
            f"{peaks[1]:.1f} against {peaks[0]:.1f} MiB",
            "a held row is 0.5 MiB",
        )

    pairs = [[phrase, weight] for phrase, weight in phrases["50000"].items()]
    first = [timed(lambda n=n: phrase_list([*pairs, f"new{n}"]).matchers("word"))[0] for n in range(5)]  # type: ignore[misc]
    again = [timed(lambda: phrase_list([*pairs, "new4"]).matchers("word"))[0] for _ in range(5)]
    result = f"**{statistics.median(first):.2f} s** ({min(first):.2f}–{max(first):.2f})"
    yield Row(
        "Compiling 50,000 phrases",
        result,
        f"{statistics.median(again) * 1000:.0f} ms to recognise the same list when it is sent again",
    )


def _run_alone(scheduler: Scheduler, settings: dict[str, Any]) -> None:
    """Run through the scheduler with no reader, whose waking would be counted as the engine's time."""
    finished, last = threading.Event(), []

    def deliver(outcomes: Sequence[Outcome]) -> None:
        if isinstance(outcomes[-1], (Done, AntislopError)):
            last.append(outcomes[-1])
            finished.set()

    backend = scheduler.backend
    request = prepare_request(parse_settings(settings), backend.tokenizer, backend.shape.max_seq_len)
    scheduler.submit(Job(Generation(request, backend.tokenizer), deliver, None))
    finished.wait()
    if not isinstance(last[0], Done) or last[0].finish_reason != "length":
        raise RuntimeError(f"the replay ended early: {last[0]!r:.200}")


def _theirs(rows: Values, warper: Any, seed: int) -> float:
    torch.manual_seed(seed)
    seconds = 0.0
    for row in itertools.islice(rows, seed % 4, None, 4):
        scores = torch.from_numpy(row[None].copy())
        start = time.perf_counter()
        torch.multinomial(warper(None, scores).softmax(-1), 1)
        seconds += time.perf_counter() - start
    return seconds / (len(rows) / 4)


def _a_pass(gaps: list[tuple[int, float]]) -> float:
    return statistics.fmean(seconds for _, seconds in gaps)


def _a_draw(gaps: list[tuple[int, float]]) -> float:
    rewinds = sum(after <= before for (before, _), (after, _) in itertools.pairwise(gaps))
    return sum(seconds for _, seconds in gaps) / (len(gaps) + rewinds)


def _a_token(gaps: list[tuple[int, float]]) -> float:
    return sum(seconds for _, seconds in gaps) / (TOKENS - 1)


def _micro(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds) * 1e6:,.0f} µs"


def _passes(runs: list[list[tuple[int, float]]]) -> str:
    return f"{statistics.fmean(map(len, runs)) / (TOKENS - 1):.2f} passes a token"
