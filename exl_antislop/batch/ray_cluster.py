"""Runs rows on a Ray cluster, with one engine for each worker."""

import logging
import queue
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import AntislopError, first_line, import_extra
from .workers import ROWS_PER_SLOT, Result, Worker, Workers

_RESTARTS = 5


class Placement(NamedTuple):
    """How many workers to start, and the GPUs for each. None leaves it to the cluster's size."""

    workers: int | None
    gpus_each: float | None


@contextmanager
def ray_workers(
    address: str, wanted: Placement, load_options: Mapping[str, Any], defaults: Mapping[str, object]
) -> Iterator[Workers]:
    """Engines on the cluster at `address`. A worker that dies is restarted, and its rows are run again."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise AntislopError(f"cannot reach the Ray cluster at {address}: {first_line(error)}") from None
    try:
        count, gpus_each = _fit(wanted, ray.cluster_resources(), len(ray.nodes()))
        rows_each = ROWS_PER_SLOT * (load_options.get("slots") or 1)
        actor_class = ray.remote(
            num_cpus=1,
            num_gpus=gpus_each,
            scheduling_strategy="SPREAD",
            max_concurrency=rows_each,
            max_restarts=_RESTARTS,
            max_task_retries=_RESTARTS,
        )(Worker)
        actors = [actor_class.remote({**load_options, "progress": False}, defaults) for _ in range(count)]
        # An actor's index is in this queue once for each row that it has room for.
        openings: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in list(range(count)) * rows_each:
            openings.put(index)

        @contextmanager
        def explaining_failures() -> Iterator[None]:
            try:
                yield
            except ray.exceptions.RayError as error:
                raise AntislopError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from None

        def run(row: Mapping[str, object]) -> Result:
            index = openings.get()
            try:
                with explaining_failures():
                    return dict(ray.get(actors[index].run.remote(row)))
            finally:
                openings.put(index)

        with explaining_failures():
            ray.get([actor.slots.remote() for actor in actors])  # each answers once its model has loaded
        yield Workers(run, count * rows_each)
    finally:
        ray.shutdown()


def _fit(wanted: Placement, cluster: Mapping[str, float], nodes: int) -> tuple[int, float]:
    """A worker for each GPU, or else for each machine. Asking for more than there is would wait for ever."""
    gpus, cores = cluster.get("GPU", 0), cluster.get("CPU", 0)
    count, gpus_each = wanted
    if gpus_each is None:
        gpus_each = min(gpus, 1)
    if count is None:
        count = max(1, int(gpus // gpus_each) if gpus_each else nodes)
    if count * gpus_each > gpus or count > cores:
        raise AntislopError(f"{count} workers with {gpus_each:g} GPUs each do not fit {cores:g} CPUs and {gpus:g} GPUs")
    return count, gpus_each
