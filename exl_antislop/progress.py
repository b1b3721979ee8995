"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

Report = Callable[[float, float], None]  # takes the amount done and the total

# Also hears every report made in this context. That is how a server tells its client how a load is going.
progress_listener: ContextVar[Report | None] = ContextVar("progress_listener", default=None)


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Report]:
    """Yields a function that takes the amount done and the total."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not wanted or not console.is_terminal
    ) as bar:
        task = bar.add_task(escape(label), total=None)
        listener = progress_listener.get()

        def report(done: float, total: float) -> None:
            bar.update(task, completed=done, total=total)
            if listener:
                listener(done, total)

        yield report
