from pathlib import Path

from playwright.sync_api import expect

from tests.browser import blank_png
from tests.scripted import Answers, Wants
from tests.server.test_websocket import ENDLESS

MARKUP = '<img src=x onerror="window.broken=1">'
SAMPLE = Path(__file__).parents[2] / "examples" / "page.txt"


def visit(page, server):
    page.goto(server.http)
    expect(page.locator("#model")).to_contain_text("scripted-model")


def test_held_rewound_and_released_text_appear_and_stay_text(page, serve):
    server = serve(Wants("It was· a· testament· to· us", f"It was· {MARKUP}"), {"pause": 0.15})
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    visit(page, server)
    page.fill("#bans", "a testament to\n/zz+/\ndelve = 0.5")
    page.check("#compare")
    page.press("#prompt", "Control+Enter")
    page.wait_for_function("() => document.querySelector('#banned .held').textContent.startsWith(' a')")
    expect(page.locator("#plain .stats")).to_contain_text("0 rewinds · 6 tokens")
    assert page.locator("#plain .text").inner_text() == "It was a testament to us"
    assert page.locator("#banned .released").all_text_contents() == ["It was", f" {MARKUP}"]
    assert page.locator("#banned del, #banned .rule").all_text_contents() == [" a testament to us", "a testament to"]
    expect(page.locator("#banned .stats")).to_contain_text("tokens/s · 1 rewind ")

    page.click("#replay")
    expect(page.locator("#banned del")).to_have_count(0)
    expect(page.locator("#banned del")).to_have_count(1)
    assert page.evaluate("window.broken") is None and all(url.startswith(server.http) for url in requested)


def test_escape_cancels_and_a_lost_connection_is_announced(page, serve):
    server = serve(*ENDLESS)
    visit(page, server)
    page.fill("#tokens", "90000")
    page.click("#go")
    expect(page.locator("#banned .released").first).to_be_attached()
    page.keyboard.press("Escape")
    expect(page.locator("#banned .stats")).to_contain_text("cancelled")
    server.stop()
    expect(page.get_by_role("alert")).to_have_text("The connection to the server was lost.")


def test_the_page_asks_for_the_key(page, serve):
    page.goto(serve(Wants("ok"), api_key="a&b").http)
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    page.keyboard.type("a&b\n")
    expect(page.locator("#model")).to_contain_text("scripted-model")


def test_a_page_is_translated(page, serve, tmp_path):
    (tmp_path / "page.png").write_bytes(blank_png(620, 470))
    (tmp_path / "notes.txt").write_text("just some notes")
    visit(page, serve(Answers(lambda prompt: "<b>Hi</b>")))
    page.press("#write-tab", "ArrowRight")
    page.set_input_files("#files", tmp_path / "notes.txt")
    expect(page.locator("#translate-status")).to_contain_text("notes.txt: no known OCR format")
    page.set_input_files("#files", [SAMPLE, tmp_path / "page.png"])
    expect(page.locator(".region.waiting")).to_have_count(5)
    page.click("#translate-go")
    expect(page.locator("#translate-status")).to_contain_text("Done: 5 translated, 0 to check")
    assert page.locator(".region .words").all_text_contents() == ["<b>Hi</b>"] * 4 + ["……！？"]
    assert page.locator("#sheet img").evaluate("image => image.naturalWidth") == 620
