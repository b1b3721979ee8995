"""A real server on free loopback ports, in a thread of the test process."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from unittest.mock import patch

from websockets.sync.client import connect

from exl_antislop_server.ban_lists import BanList, BanLists
from exl_antislop_server.config.options import Config
from exl_antislop_server.models.catalog import Catalog, ModelSpec
from exl_antislop_server.models.host import ModelHost
from exl_antislop_server.run import bind, serving
from exl_antislop_server.service import Service
from tests.scripted import backend_of


def without_giving_back_memory():
    """A full collection is slow in a process that has imported every test."""
    return patch("exl_antislop_server.models.host.give_back_memory", lambda: None)


class RunningService:
    def __init__(self, service):
        self.service, self.config = service, service.config
        self.port = 0  # any free one, unless a test sets it
        self._skipped = 0

    def __enter__(self):
        sockets = self.sockets = bind(self.config, 0, "--ws-port"), bind(self.config, self.port, "--port")
        self.ws_port, self.port = (listener.getsockname()[1] for listener in sockets)
        self.ws, self.http = f"ws://127.0.0.1:{self.ws_port}", f"http://127.0.0.1:{self.port}"
        ready = Future()

        async def main():
            self.loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            async with serving(self.service, *sockets):
                ready.set_result(None)
                await self._stop.wait()
                await self.service.drain(0, self._stop)

        self._thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
        self._thread.start()
        ready.result(20)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(30)
        assert not self._thread.is_alive()

    def skip_ahead(self, seconds):
        """Move the event loop's clock on, so that a time limit runs out without anyone waiting for it."""
        self._skipped += seconds
        self.loop.time = lambda: time.monotonic() + self._skipped
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self.loop).result(30)

    def connect(self, **options):
        return connect(self.ws, max_size=None, **options)


class Server(RunningService):
    """A server for one engine, which stays the caller's to close. `defaults` are the server's bans."""

    def __init__(self, engine, defaults=None, **config):
        self.engine, self.backend = engine, backend_of(engine)
        models = ModelHost(lambda: engine)
        with without_giving_back_memory():
            models.load_first(ModelSpec(None))
        lists = BanLists(BanList(lambda: defaults or {}), {})
        super().__init__(Service(Config(**config), models, Catalog(None, ModelSpec(None), {}), lists))


def receive(socket):
    return json.loads(socket.recv(timeout=30))


def exchange(socket, request, is_last=lambda frame: frame["event"] in ("done", "error")):
    """Send a request, and return its frames."""
    socket.send(request if isinstance(request, (str, bytes)) else json.dumps(request))
    frames = [receive(socket)]
    while not is_last(frames[-1]):
        frames.append(receive(socket))
    return frames
