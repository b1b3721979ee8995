"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from exl_antislop import Engine

from .ticket import Ticket

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One server's counters."""

    def __init__(self, engine: Engine) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        for name, meaning, read in (
            ("antislop_queued", "Generations that wait for a slot.", lambda: engine.status().waiting),
            ("antislop_running", "Slots in use.", lambda: engine.status().running),
            ("antislop_healthy", "1 while the model answers.", lambda: engine.status().healthy),
        ):
            Gauge(name, meaning, registry=registry).set_function(read)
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
