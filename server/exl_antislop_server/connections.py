"""Keeps connections that never send a request from using up the server's file descriptors."""

import asyncio
import logging
import sys
from weakref import WeakSet

from .limits import CONNECTIONS

logger = logging.getLogger("exl_antislop")

ACCEPTED_AT_ONCE = 100  # by one port, before any of them is counted
_OTHER_DESCRIPTORS = 512  # for those, and for models' files


def allowed_connections() -> int:
    """Raise the process's limit on open files to what CONNECTIONS needs. Returns how many it then has room for."""
    if sys.platform == "win32":  # it has no such limit
        return CONNECTIONS
    import resource

    needed = CONNECTIONS + _OTHER_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        needed = min(needed, hard)
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return max(needed - _OTHER_DESCRIPTORS, needed // 4)


class Connections:
    """The connections of both ports. One is silent until the headers of its next request have arrived."""

    def __init__(self, limit: int, patience: float) -> None:
        self._limit = limit
        self._patience = patience
        self._open: WeakSet[asyncio.BaseTransport] = WeakSet()
        self._silent: dict[asyncio.BaseTransport, asyncio.TimerHandle] = {}  # the oldest comes first
        self._was_full = False

    def opened(self, transport: asyncio.BaseTransport) -> None:
        """Count a new connection. Past the limit, the one that has been silent longest is closed: perhaps this one."""
        self._open.add(transport)
        self.expect_request(transport)
        if len(self._open) > self._limit:  # an upgraded connection does not report its end
            self._open = WeakSet(other for other in self._open if not other.is_closing())
        if len(self._open) > self._limit:
            if not self._was_full:
                logger.warning("%d connections are open, so silent ones are being closed", self._limit)
            self._was_full = True
            self._close(next(iter(self._silent)))
        elif len(self._open) < self._limit // 2:
            self._was_full = False

    def expect_request(self, transport: asyncio.BaseTransport) -> None:
        """Close the connection unless a request arrives in time. Single bytes do not put that off."""
        self.stop_expecting(transport)
        self._silent[transport] = asyncio.get_running_loop().call_later(self._patience, self._close, transport)

    def stop_expecting(self, transport: asyncio.BaseTransport) -> None:
        """A request has arrived, or the connection has ended."""
        timer = self._silent.pop(transport, None)
        if timer:
            timer.cancel()

    def _close(self, transport: asyncio.BaseTransport) -> None:
        self.stop_expecting(transport)
        self._open.discard(transport)
        transport.close()
