"""Feeds a file's rows to the workers, and writes the results in input order.

Each row records the settings that it depends on, so that a resumed run cannot differ unseen.
"""

import hashlib
import json
import logging
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from pathlib import Path

from ..errors import InvalidFile, shown
from ..fields import Keywords
from ..files import check_writable
from ..generation.request.settings import Settings
from ..progress import progress_bar
from .inputs import InputRow, read_rows
from .journal import Journal, open_journal
from .workers import Result, Workers, error_result

# The load options that change what the model writes. The others say where and how fast it runs.
_MODEL_OPTIONS = (
    *("model", "revision", "chat_template", "lora", "lora_scale", "rope_scale", "rope_alpha"),
    *("dtype", "load_in_4bit", "load_in_8bit", "cache_mode"),
)
_LONGEST_VALUE = 200  # in characters of JSON. A longer one, such as a slop list, is recorded as a digest

logger = logging.getLogger("exl_antislop")

_ROW_SETTINGS = set(Settings.model_fields) - {"logprobs", "prompt_logprobs"}
_LEAD = 16  # rows run this many times the workers' width ahead of the writer, so that a long row leaves no slot idle


def run_settings(settings: Mapping[str, object], load_options: Mapping[str, object]) -> Keywords:
    """The record, as it reads back from JSON."""
    given = {**settings, **{name: load_options[name] for name in _MODEL_OPTIONS if name in load_options}}
    return {name: _recorded(value) for name, value in sorted(given.items())}


def differences(earlier: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """Each setting that has changed, in words."""

    def spelled(settings: Mapping[str, object], name: str) -> str:
        return json.dumps(settings[name], ensure_ascii=False) if name in settings else "unset"

    changed = sorted(name for name in {*earlier, *now} if earlier.get(name) != now.get(name))
    return [f"{name} was {spelled(earlier, name)} and is now {spelled(now, name)}" for name in changed]


def _recorded(value: object) -> object:
    text = json.dumps(dict(value) if isinstance(value, Mapping) else value, sort_keys=True)
    if len(text) <= _LONGEST_VALUE:
        return json.loads(text)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()[:16]


def run_batch(
    source: Path,
    target: Path,
    start_workers: Callable[[], AbstractContextManager[Workers]],
    *,
    seed: int,
    chat: bool,
    encoding: str | None,
    settings: Mapping[str, object],
    mix_settings: bool,
) -> Journal:
    """Run every row of `source` that `target` lacks. A row with no seed gets `seed` plus its number.

    `settings` are the run's record. Unless `mix_settings` is set, they must be those that `target` was made with.
    """
    inputs = read_rows(source, encoding)
    check_writable(target, [source])
    _warn_of_copied_fields(inputs)
    with open_journal(target, inputs, settings) as journal:
        changes = differences(journal.earlier_settings or settings, settings)
        if changes and not mix_settings:
            raise InvalidFile(
                f"{target} was made with other settings: {'; '.join(changes)}. "
                "Name another output file, or pass --mix-settings to go on with these"
            )
        waiting = [number for number in inputs if number not in journal.done]
        if not waiting:
            return journal
        with start_workers() as workers, progress_bar("Generating") as report:

            def run_row(number: int) -> Result:
                row = inputs[number]
                if row.problem is not None:
                    return error_result(row.problem)
                return workers.run({"seed": seed + number, **_settings_of(row, chat)})

            report(len(journal.done), len(inputs))
            with closing(_in_order(run_row, waiting, workers.width)) as results:
                for number, result in zip(waiting, results, strict=True):
                    journal.append(number, result)
                    report(len(journal.done), len(inputs))
        return journal


def _in_order(run_row: Callable[[int], Result], numbers: Sequence[int], width: int) -> Generator[Result, None, None]:
    """Run `width` rows at once. Closing the iterator drops those that have not started."""
    pool = ThreadPoolExecutor(width)
    running: deque[Future[Result]] = deque()
    try:
        for number in numbers:
            running.append(pool.submit(run_row, number))
            if len(running) == _LEAD * width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _warn_of_copied_fields(inputs: Mapping[int, InputRow]) -> None:
    names = {name for row in inputs.values() if isinstance(row.value, dict) for name in row.value}
    copied = names - _ROW_SETTINGS - {"id"}
    if copied:
        logger.warning("These fields are not batch settings, and are only copied: %s", shown(sorted(copied)))


def _settings_of(row: InputRow, chat: bool) -> dict[str, object]:
    fields: Mapping[str, object] = {"prompt": row.value} if isinstance(row.value, str) else row.value
    settings = {name: value for name, value in fields.items() if name in _ROW_SETTINGS and value is not None}
    if chat and "prompt" in settings and "messages" not in settings:
        settings["messages"] = [{"role": "user", "content": settings.pop("prompt")}]
    return settings
