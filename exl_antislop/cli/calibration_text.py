"""The text on which `quantize` calibrates: what the model writes itself, or the user's file."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..engine.engine import Engine
from ..errors import InvalidFile
from ..progress import progress_bar
from ..tokenizers.base import Tokenizer

SEQUENCE = 512  # tokens
_LONGEST_REPLY = 256
_MOST_OF_PROMPT = 96  # a long system prompt would be the same in every chat
_SLOTS = 16
_CHARACTERS_IN_TOKEN = 32  # more than any real text has on average
# Model-written. A line that starts with > is a user's message, and any other is the opening of a document.
_SEEDS = Path(__file__).with_name("calibration_seeds.txt")


def write_own_text(model: Path, tokens: int, device: str | None) -> list[list[int]]:
    """Sequences with about that many tokens, of chats and documents that the model in this folder writes."""
    seeds = _SEEDS.read_text("utf-8").splitlines()
    options: dict[str, Any] = {
        "slots": _SLOTS,
        "max_seq_len": 2 * SEQUENCE,
        "prefix_cache": 0,
        "device": device,
        "progress": False,
    }
    stream: list[int] = []
    with (
        ThreadPoolExecutor(_SLOTS) as pool,
        Engine.load(model, backend="native", **options) as engine,
        progress_bar("Writing text to calibrate on") as report,
    ):
        tokenizer, numbers = engine.tokenizer, itertools.count()

        def document(number: int) -> list[int]:
            prompt = seeds[number % len(seeds)].replace("\\n", "\n")
            if prompt.startswith(">") and tokenizer.chat_template:
                prompt = tokenizer.render_chat([{"role": "user", "content": prompt.removeprefix("> ")}])
            done = engine.generate(prompt, max_tokens=_LONGEST_REPLY, seed=number, temperature=1, min_p=0.01)
            ending = sorted(tokenizer.eos_ids)[:1] if done.finish_reason == "stop" else []
            return tokenizer.encode(prompt, add_bos=True)[-_MOST_OF_PROMPT:] + tokenizer.encode(done.text) + ending

        while (missing := tokens + -tokens % SEQUENCE - len(stream)) > 0:
            for written in pool.map(document, itertools.islice(numbers, -(-missing // _LONGEST_REPLY))):
                stream += written
                report(len(stream), tokens)
    return [_sequence(stream[start:], tokenizer) for start in range(0, tokens, SEQUENCE)]


def passages_of(text: str, tokens: int, tokenizer: Tokenizer) -> list[list[int]]:
    """Sequences with about that many tokens, evenly spread over a text, or all of a shorter one."""
    count, passages, rest = -(-tokens // SEQUENCE), [], []
    for number in range(count):
        part = text[len(text) * number // count : len(text) * (number + 1) // count]
        rest += tokenizer.encode(part[: SEQUENCE * _CHARACTERS_IN_TOKEN])
        if len(rest) >= SEQUENCE:
            passages.append(_sequence(rest, tokenizer))
            rest = rest[SEQUENCE : 2 * SEQUENCE - 1] if len(passages) <= number else []
    if not passages:
        raise InvalidFile(f"the calibration text has {len(rest)} tokens, and needs at least {SEQUENCE}")
    return passages


def _sequence(tokens: list[int], tokenizer: Tokenizer) -> list[int]:
    start = tokenizer.encode("", add_bos=True)
    return (tokens if tokens[:1] == start else start + tokens)[:SEQUENCE]
