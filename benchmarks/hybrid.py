"""What rewinds cost a model with a recurrent state, in tokens evaluated."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from unittest import mock

from exl_antislop import Engine
from exl_antislop.backends import checkpoints
from exl_antislop.backends.base import Backend, Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.engine.prefix_cache import common_prefix_length
from exl_antislop.logits import Logits
from exl_antislop.models.options import LoadOptions

from .common import PROMPTS, Lists, Row, story
from .models import DELTA_NET, fetch, make_small_model
from .stories import Measured, measure

_OPTIONS = LoadOptions(device="cpu", prefix_cache=0, progress=False)

LogitsAfter = Callable[[tuple[int, ...]], Logits]


def run(lists: Lists) -> Iterator[Row]:
    """Each story is written by the plain model, and by the hybrid with all its room and with the least."""
    real = load_backend(fetch(), None, _OPTIONS)
    logits_after = _remembering(real)
    plain, roomy, cramped = list[Measured](), list[Measured](), list[Measured]()
    with tempfile.TemporaryDirectory() as scratch:
        llama = make_small_model(Path(scratch, "plain"), vocab_size=real.tokenizer.size)
        qwen = make_small_model(Path(scratch, "hybrid"), "qwen3_5_text", vocab_size=real.tokenizer.size, **DELTA_NET)
        with _stand_in(llama, real, logits_after) as transformer, _stand_in(qwen, real, logits_after) as hybrid:
            for number in range(len(PROMPTS)):
                settings = story(number) | {"slop_phrases": lists.standard}
                plain.append(measure(transformer, **settings))
                roomy.append(measure(hybrid, **settings))
                with mock.patch.object(checkpoints, "REWIND_BYTES", 0):
                    cramped.append(measure(hybrid, **settings))
    yield _row("Tokens evaluated with 517 phrases, hybrid ÷ plain", roomy, plain)
    yield _row("The same, with room for only three checkpoints", cramped, plain)


def _row(name: str, hybrid: list[Measured], plain: list[Measured]) -> Row:
    ours, theirs = (sum(run.evaluated for run in side) for side in (hybrid, plain))
    rewinds = sum(run.done.usage.rewinds for run in hybrid)
    same = sum(one.done.text == other.done.text for one, other in zip(hybrid, plain, strict=True))
    detail = f"{ours:,} against {theirs:,}; {rewinds} rewinds; {same} of {len(plain)} texts identical"
    return Row(name, f"**{ours / theirs:.3f}×**", detail)


def _remembering(real: Backend) -> LogitsAfter:
    """The real model's logits, computed once for all sides."""
    slot = real.slots[0]

    @lru_cache(maxsize=512)
    def logits_after(tokens: tuple[int, ...]) -> Logits:
        cached = real.rewind(slot, common_prefix_length(slot.tokens, tokens[:-1]))
        return real.forward([Feed(slot, list(tokens[cached:]), 1)])[0][0]

    return logits_after


def _stand_in(folder: Path, real: Backend, logits_after: LogitsAfter) -> Engine:
    """An engine on the folder's model, which makes every pass, but answers with the real model's logits."""
    backend = load_backend(folder, None, _OPTIONS)
    backend.tokenizer = real.tokenizer
    own_forward = backend.forward

    def forward(feeds: Sequence[Feed]) -> list[list[Logits]]:
        own_forward(feeds)
        return [[logits_after(tuple(feed.slot.tokens))] if feed.scored else [] for feed in feeds]

    backend.forward = forward  # type: ignore[method-assign]
    return Engine(lambda: backend)
