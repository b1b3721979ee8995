"""Feeds a file's rows to the workers, and writes the results in input order."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..errors import AntislopError, InvalidFile, InvalidRequest, shown
from ..files import check_writable, naming_the_file, numbered_lines, parse_json, read_text
from ..generation.settings import Settings
from ..progress import progress_bar
from .journal import Journal, open_journal
from .workers import Result, Workers, error_result

logger = logging.getLogger("exl_antislop")

_ROW_SETTINGS = set(Settings.model_fields) - {"logprobs", "prompt_logprobs"}


def run_batch(
    source: Path, target: Path, start_workers: Callable[[], AbstractContextManager[Workers]], seed: int, chat: bool
) -> Journal:
    """Run every row of `source` that `target` lacks. A row with no seed gets `seed` plus its number."""
    inputs, unreadable = _read_rows(source)
    check_writable(target, [source])
    columns = {name for row in inputs.values() if isinstance(row, dict) for name in row} - _ROW_SETTINGS - {"id"}
    if columns:
        logger.warning("These fields are not batch settings, and are only copied: %s", shown(sorted(columns)))

    def run(workers: Workers, number: int) -> Result:
        if number in unreadable:
            return error_result(unreadable[number])
        return workers.run({"seed": seed + number, **_settings_of(inputs[number], chat)})

    with open_journal(target, inputs) as journal:
        waiting = deque(number for number in inputs if number not in journal.done)
        if not waiting:
            return journal
        with start_workers() as workers, progress_bar("Generating") as report:
            pool = ThreadPoolExecutor(workers.width)
            running: deque[tuple[int, Future[Result]]] = deque()
            try:
                while waiting or running:
                    # Rows run well ahead of the writer, so that one long row leaves no slot idle.
                    while waiting and len(running) < 16 * workers.width:
                        running.append((waiting[0], pool.submit(run, workers, waiting.popleft())))
                    report(len(journal.done), len(inputs))
                    number, result = running.popleft()
                    journal.append(number, inputs[number], result.result())
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        return journal


def _read_rows(source: Path) -> tuple[dict[int, Any], dict[int, AntislopError]]:
    """Rows by number from 1, not counting blank lines, and what is wrong with those that are no request."""
    with naming_the_file(source):
        lines = [line for _, line in numbered_lines(read_text(source))]
        if lines and lines[0].strip() in ("[", "{"):
            raise InvalidFile("this is indented JSON; a batch needs JSON lines, with one object on each line")
    rows, problems = {}, {}
    for number, line in enumerate(lines, 1):
        try:
            rows[number] = parse_json(line, trailing_commas=True)
            parse_json(f"[{line}]", trailing_commas=True)  # the output holds it one level deeper, and must open again
            if not isinstance(rows[number], (dict, str)):
                raise InvalidRequest(f"a row must be an object or a string, got {shown(rows[number])}")
        except AntislopError as error:
            rows[number], problems[number] = line.strip(), error
    return rows, problems


def _settings_of(row: Mapping[str, Any] | str, chat: bool) -> dict[str, Any]:
    fields = {"prompt": row} if isinstance(row, str) else row
    settings = {name: value for name, value in fields.items() if name in _ROW_SETTINGS and value is not None}
    if chat and "prompt" in settings and "messages" not in settings:
        settings["messages"] = [{"role": "user", "content": settings.pop("prompt")}]
    return settings
