"""Headless Chromium and Firefox, if the machine has them. CI insists."""

import os
import shutil
import struct
import tempfile
import uuid
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.scripted import wait_until

_PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
BROWSERS = tuple(_PROGRAMS)
_QUIET = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_ONE_PROCESS = {"fission.autostart": False, "dom.ipc.processCount": 1, "dom.ipc.processPrelaunch.enabled": False}
_KEEP_FOCUS = {"browser.download.alwaysOpenPanel": False, "browser.download.panel.shown": True}
_FORGET_EARLIER_TABS = """if (location.protocol === "http:" && localStorage.tab !== "THIS_TAB") {
  localStorage.tab = "THIS_TAB";
  indexedDB.deleteDatabase("exl-antislop");
}"""


@contextmanager
def window_of(name):
    """While it is open, the thread has an event loop, so `asyncio.run` cannot be used in it."""
    program = next(filter(None, map(shutil.which, _PROGRAMS[name])), None)
    if not program and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    from playwright.sync_api import sync_playwright

    # The channel drives a stock Firefox, by WebDriver BiDi.
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": _ONE_PROCESS | _KEEP_FOCUS}
    options = {"args": _QUIET} if name == "chromium" else firefox
    with tempfile.TemporaryDirectory() as downloads, sync_playwright() as playwright:
        browser = playwright[name].launch(executable_path=program, downloads_path=downloads, **options)
        window = browser.new_context()
        window.downloads = Path(downloads)
        window.new_page()  # it keeps the window open, which costs a second to open again
        yield window


@contextmanager
def page_in(window):
    """A new tab, which fails if a script on it raised an error. It finds nothing that an earlier one stored."""
    page, errors = window.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.add_init_script(_FORGET_EARLIER_TABS.replace("THIS_TAB", uuid.uuid4().hex))
    try:
        yield page
    finally:
        for tab in window.pages[1:]:
            tab.close()
    assert not errors


def downloaded(page, button):
    """The file that a button saves, under the name that the page gives it."""
    folder = page.context.downloads
    for earlier in folder.iterdir():
        earlier.unlink()
    if page.context.browser.browser_type.name == "chromium":
        with page.expect_download() as download:
            page.click(button)
        return download.value.path().rename(folder / download.value.suggested_filename)

    def is_whole():
        """Playwright hears of no blob's download from Firefox, which fills a .part file beside an empty one."""
        with suppress(FileNotFoundError):
            files = list(folder.iterdir())
            return len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size > 0

    page.click(button)
    wait_until(is_whole)
    return next(folder.iterdir())


def open_page():
    with window_of("chromium") as window, page_in(window) as page:
        yield page


def blank_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), (b"\0" + b"\xdd" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")
