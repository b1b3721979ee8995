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
    """A window. While it is open, the thread has an event loop, so `asyncio.run` cannot be used in it."""
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        window = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET).new_context()
        window.new_page()  # it keeps the window open, which costs a second to open again
        yield window


@contextmanager
def page_in(window):
    """A new tab, which fails if a script on it raised an error. What it stored is cleared afterwards."""
    page, errors, origins = window.new_page(), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("framenavigated", lambda frame: origins.add(frame.url.rstrip("/")))
    try:
        yield page
    finally:
        for tab in window.pages[1:]:
            tab.close()
        tools = window.new_cdp_session(window.pages[0])
        for origin in filter(lambda origin: origin.startswith("http"), origins):
            tools.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "indexeddb"})
    assert not errors


def open_page():
    with chromium() as window, page_in(window) as page:
        yield page


def blank_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), (b"\0" + b"\xdd" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")
