import threading

from playwright.sync_api import expect

from tests.scripted import Wants
from tests.server.harness import Server
from tests.server.page.steps import (
    CAT,
    DOG,
    choose,
    in_every_browser,
    ocr,
    open_files,
    status,
    story,
    until_idle,
    visit,
)


def test_the_page_asks_for_the_key_until_it_is_right(page, serve):
    page.goto(serve(Wants("ok"), api_key="a&b").http)
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    for key, message in [("ａ＆ｂ", "full-width"), ("é", "only ASCII"), ("wrong", "That API key is wrong.")]:
        page.keyboard.insert_text(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.keyboard.type("a&b\n")
    expect(page.locator("#model")).to_contain_text("scripted-model")
    page.reload()
    page.click("#generate")
    expect(story(page)).to_have_text("ok")


@in_every_browser
def test_the_page_reconnects_to_a_restarted_server(page, serve, make_engine):
    first = serve(Wants("first"))
    visit(page, first)
    first.stop()
    expect(page.locator("#model")).to_have_text("Not connected")
    choose(page, "#files", {"p1.txt": ""})
    expect(page.locator("#notice")).to_contain_text("not connected")
    page.fill("#prompt", "Typed meanwhile")
    second = Server(make_engine(Wants("second")), api_key="new")
    second.port = first.port
    with second:
        expect(page.locator("#key")).to_be_visible()
        expect(page.locator("#prompt")).to_be_focused()  # else the next words would be typed as the key
        page.fill("#key", "new")
        page.press("#key", "Enter")
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#notice p")).to_have_count(0)
        page.click("#generate")
        expect(story(page)).to_have_text("second")
    expect(page.locator("#prompt")).to_have_value("Typed meanwhile")


@in_every_browser
def test_stop_frees_the_page_while_the_server_is_frozen(page, serve):
    server, thawed = serve(Wants("ok")), threading.Event()
    visit(page, server)
    server.loop.call_soon_threadsafe(thawed.wait, 60)
    try:
        for bans in (None, "not read yet"):
            if bans:
                page.fill("#bans", bans)
            page.click("#generate")
            page.click("#stop")
            expect(page.locator("#generate")).to_be_enabled()
            expect(page.locator("#banned .stats")).not_to_contain_text("Writing")
    finally:
        thawed.set()

    page.click("#translate-tab")
    open_files(page, {"p1.txt": ocr(CAT)}, 1)
    thawed = threading.Event()
    server.loop.call_soon_threadsafe(thawed.wait, 60)
    try:
        page.fill("#lines .source", DOG)
        page.click("#translate-all")
        page.click("#stop-run")
        expect(status(page)).to_contain_text("Stopped.")
    finally:
        thawed.set()


def test_a_second_tab_takes_the_work_over(page, serve):
    server = serve(Wants("ok"))
    visit(page, server)
    other = page.context.new_page()
    visit(other, server)
    other.fill("#prompt", "From the other tab")
    expect(page.locator("#elsewhere")).to_be_visible()
    page.bring_to_front()
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_have_value("From the other tab")
    expect(other.locator("#elsewhere")).to_be_visible()
    expect(page.locator("#change-model")).to_be_hidden()


def test_a_browser_without_storage_says_so_and_still_writes(page, serve):
    page.add_init_script("IDBFactory.prototype.open = () => { throw new DOMException('', 'SecurityError'); }")
    visit(page, serve(Wants("ok")))
    page.click("#generate")
    expect(story(page)).to_have_text("ok")
    expect(page.locator("#notice")).to_contain_text("cannot keep your work")


def test_models_are_switched_with_the_admin_key(page, start, zoo):
    visit(page, start("--models-dir", "models", "--model", "models/one", "--admin-key", "secret"))
    page.press("#change-model", "Enter")
    page.keyboard.type("wrong\n")
    expect(page.locator("#model-problem")).to_contain_text("not this server's")
    page.keyboard.type("secret\n")
    expect(page.locator("#model-names option")).to_have_text(["one", "broken", "two"])
    page.select_option("#model-names", "broken")
    page.click("#load-model")
    expect(page.locator("#model-problem")).to_contain_text("its weights are cut short")
    page.click("#unload-model")
    expect(page.locator("#model")).to_have_text("No model is loaded")

    zoo.may_load.clear()
    page.select_option("#model-names", "two")
    page.click("#load-model")
    expect(page.locator("#model-progress")).to_have_js_property("value", 50)
    zoo.may_load.set()
    expect(page.locator("#model")).to_contain_text("two · scripted")
    page.click("#generate")
    until_idle(page)
    expect(story(page)).to_have_text("two")
