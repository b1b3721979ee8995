"""Where rows run: on a local engine, or on one engine for each Ray worker."""

import logging
import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

from ..engine.engine import Engine
from ..errors import AntislopError, first_line, import_extra
from ..generation.settings import over_defaults

Result = dict[str, Any]


class Workers(NamedTuple):
    """`run` blocks for one row. `width` of them keep every slot busy."""

    run: Callable[[Mapping[str, Any]], Result]
    width: int


def error_result(error: AntislopError) -> Result:
    """What the output says of a row that failed."""
    return {"error": {"code": error.code, "message": str(error)}}


class Worker:
    """One engine, and the settings that all rows share."""

    def __init__(self, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._defaults, self._engine = defaults, Engine.load(**arguments)

    def run(self, row: Mapping[str, Any]) -> Result:
        """A row's result, or its error. The model's own faults stop the run, and leave the row for the next."""
        try:
            done = self._engine.generate(**over_defaults(row, self._defaults))
        except AntislopError as error:
            if error.code in ("closed", "out_of_memory", "backend_error"):
                raise
            return error_result(error)
        if done.finish_reason == "cancelled":
            raise AntislopError("the engine is closed", "closed")
        return {"text": done.text, "finish_reason": done.finish_reason, "usage": asdict(done.usage)}

    def ready(self) -> None:
        """Returns once the model has loaded."""

    def close(self) -> None:
        """Cancel the running rows, and free the model."""
        self._engine.close()


@contextmanager
def local_workers(arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[Workers]:
    """One engine in this process."""
    with closing(Worker(arguments, defaults)) as worker:
        yield Workers(worker.run, 2 * (arguments.get("slots") or 1))  # a row waits ready behind each slot


@contextmanager
def ray_workers(
    address: str, count: int | None, gpus: float | None, arguments: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Iterator[Workers]:
    """`count` engines on a cluster. A worker that dies is restarted, and its rows are run again."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise AntislopError(f"cannot reach the Ray cluster at {address}: {first_line(error)}") from None
    try:
        count, resources = _placement(ray.cluster_resources(), len(ray.nodes()), count, gpus)
        width = 2 * (arguments.get("slots") or 1)
        kind = ray.remote(max_restarts=5, max_task_retries=5, max_concurrency=width, **resources)(Worker)
        workers = [kind.remote({**arguments, "progress": False}, defaults) for _ in range(count)]
        free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for worker in workers * width:
            free.put(worker)

        def wait(call: Any) -> Any:
            try:
                return ray.get(call)
            except ray.exceptions.RayError as error:
                raise AntislopError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from None

        def run(row: Mapping[str, Any]) -> Result:
            worker = free.get()
            try:
                return dict(wait(worker.run.remote(row)))
            finally:
                free.put(worker)

        wait([worker.ready.remote() for worker in workers])
        yield Workers(run, count * width)
    finally:
        ray.shutdown()


def _placement(cluster: Mapping[str, float], nodes: int, count: int | None, gpus: float | None) -> tuple[int, Result]:
    """A worker for each card, or else for each machine. Asking for more than there is would wait for ever."""
    cards, cores = cluster.get("GPU", 0), cluster.get("CPU", 0)
    gpus = min(cards, 1) if gpus is None else gpus
    count = count or (int(cards // gpus) if gpus else nodes) or 1
    if count * gpus > cards or count > cores:
        raise AntislopError(f"{count} workers with {gpus:g} GPUs each do not fit {cores:g} CPUs and {cards:g} GPUs")
    return count, {"num_gpus": gpus, "num_cpus": 1, "scheduling_strategy": "SPREAD"}
