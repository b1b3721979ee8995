"""JSON schema and hard bans together, at a high temperature."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jsonschema

from exl_antislop import Done, Engine

from .common import PROMPTS, Lists, Row
from .models import fetch
from .stories import count_phrases

REQUESTS = 50
SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "hero": {"type": "string"},
        "summary": {"type": "string"},
        "happy_ending": {"type": "boolean"},
    },
    "required": ["title", "hero", "summary", "happy_ending"],
    "additionalProperties": False,
}


def run(lists: Lists) -> Iterator[Row]:
    """The bans are the five commonest two-word phrases of the same requests without bans."""
    with Engine.load(fetch(), slots=8, progress=False) as engine, ThreadPoolExecutor(8) as pool:

        def ask(seed: int, banned: list[str]) -> Done:
            task = f"{PROMPTS[seed % 10]} Reply in JSON: a title, the hero, a one-line summary and happy_ending."
            settings: dict[str, Any] = {
                "temperature": 1.2,
                "min_p": 0.1,
                "max_tokens": 300,
                "seed": seed,
                "slop_phrases": banned,
            }
            return engine.generate(
                messages=[{"role": "user", "content": task}],
                response_format={"type": "json_object", "schema": SCHEMA},
                **settings,
            )

        free = _values(list(pool.map(lambda seed: ask(seed, []), range(REQUESTS))))
        pairs = Counter(pair for text in free for pair in re.findall(r"\b(?=([a-z]+ [a-z]{4,})\b)", text.lower()))
        banned = [pair for pair, _ in pairs.most_common(5)]
        finished = _values(list(pool.map(lambda seed: ask(seed, banned), range(REQUESTS))))
    before, after = (sum(count_phrases(text, dict.fromkeys(banned, 0.0)) for text in side) for side in (free, finished))
    detail = f"all valid; five banned phrases occur {after} times, against {before} without bans"
    yield Row(
        "Schema requests that finish with `stop`, temperature 1.2, min-p 0.1",
        f"**{len(finished)} of {REQUESTS}**",
        detail,
    )


def _values(results: list[Done]) -> list[str]:
    """The strings in each finished reply. One that does not fit the schema raises."""
    replies = [json.loads(done.text) for done in results if done.finish_reason == "stop"]
    for reply in replies:
        jsonschema.validate(reply, SCHEMA)
    return [" | ".join(map(str, reply.values())) for reply in replies]
