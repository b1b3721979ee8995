"""Runs rows on an engine in this process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

from ..engine.engine import Engine
from ..errors import AntislopError, ErrorCode
from ..generation.events import other_parts
from ..generation.request.settings import over_defaults

Result = dict[str, object]

ROWS_PER_SLOT = 2  # one row waits ready behind each that runs
_FAULTS_OF_THE_MODEL: tuple[ErrorCode, ...] = ("closed", "out_of_memory", "backend_error")


class Workers(NamedTuple):
    """`run` blocks for one row. `width` calls at once keep every slot busy."""

    run: Callable[[Mapping[str, object]], Result]
    width: int


def error_result(error: AntislopError) -> Result:
    """What the output says of a row that failed."""
    return {"error": error.details()}


class Worker:
    """One engine, loaded with `load_options`, and the settings that all rows share."""

    def __init__(self, load_options: Mapping[str, Any], defaults: Mapping[str, object]) -> None:
        self._engine = Engine.load(**load_options)
        self._defaults = defaults

    def run(self, row: Mapping[str, object]) -> Result:
        """A row's result, or its error. The model's own faults stop the run, and leave the row for the next."""
        try:
            done = self._engine.generate(**over_defaults(row, self._defaults))
        except AntislopError as error:
            if error.code in _FAULTS_OF_THE_MODEL:
                raise
            return error_result(error)
        if done.finish_reason == "cancelled":
            raise AntislopError("the engine is closed", "closed")
        result: dict[str, object] = {
            "text": done.text,
            "finish_reason": done.finish_reason,
            "usage": asdict(done.usage),
        }
        return result | other_parts(done)

    def slots(self) -> int:
        """How many rows the engine runs at once."""
        return self._engine.slots

    def close(self) -> None:
        """Cancel the running rows, and free the model."""
        self._engine.close()


@contextmanager
def local_workers(load_options: Mapping[str, Any], defaults: Mapping[str, object]) -> Iterator[Workers]:
    """One engine in this process."""
    with closing(Worker(load_options, defaults)) as worker:
        yield Workers(worker.run, ROWS_PER_SLOT * worker.slots())
