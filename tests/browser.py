"""Headless Chromium, if the machine has it. CI insists."""

import os
import shutil
import struct
import zlib
from contextlib import contextmanager

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_QUIET = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def chromium():
    """While this is open, the thread has an event loop, so `asyncio.run` cannot be used in it."""
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)


@contextmanager
def page_in(browser):
    """A page with storage of its own. It fails if a script on it raised an error."""
    with browser.new_context() as context:
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
    assert not errors


def open_page():
    with chromium() as browser, page_in(browser) as page:
        yield page


def blank_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), (b"\0" + b"\xdd" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")
