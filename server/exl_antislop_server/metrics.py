"""Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from .models.host import ModelHost
from .ticket import Ticket

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One server's counters."""

    def __init__(self, models: ModelHost) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(name, meaning, registry=registry).set_function(read)

        def queued() -> int:
            return models.engine.status().waiting if models.engine else 0

        def running() -> int:
            return models.engine.status().running if models.engine else 0

        gauge("antislop_queued", "Generations that wait for a slot.", queued)
        gauge("antislop_running", "Slots in use.", running)
        gauge("antislop_healthy", "1 while the model answers.", lambda: models.is_healthy)
        gauge("antislop_loaded", "1 while a model is in memory.", lambda: models.engine is not None)
        self._requests = Counter("antislop_requests", "Ended requests.", ["protocol", "outcome"], registry=registry)
        self._tokens = Counter("antislop_tokens", "Tokens, by kind.", ["kind"], registry=registry)
        self._rewinds = Counter("antislop_rewinds", "Rewinds.", registry=registry)
        self._first_text = Histogram(
            "antislop_time_to_first_text_seconds", "From arrival to released text.", buckets=_SECONDS, registry=registry
        )

    def record(self, protocol: str, ticket: Ticket) -> None:
        """Count an ended request."""
        usage = ticket.usage
        self._requests.labels(protocol, ticket.outcome).inc()
        self._rewinds.inc(usage.rewinds)
        self._tokens.labels("prompt").inc(usage.prompt_tokens)
        self._tokens.labels("cached").inc(usage.cached_tokens)
        self._tokens.labels("completion").inc(usage.completion_tokens)
        self._tokens.labels("discarded").inc(usage.discarded_tokens)
        if ticket.seconds_to_first_text is not None:
            self._first_text.observe(ticket.seconds_to_first_text)

    def render(self) -> bytes:
        """The text that Prometheus scrapes."""
        return generate_latest(self._registry)
