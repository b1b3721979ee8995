from playwright.sync_api import expect

from tests.scripted import Wants
from tests.server.harness import Server
from tests.server.page.steps import story, until_idle, visit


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


def test_the_page_reconnects_to_a_restarted_server(page, serve, make_engine):
    first = serve(Wants("first"))
    visit(page, first)
    first.stop()
    expect(page.locator("#model")).to_have_text("Not connected")
    page.fill("#prompt", "Typed meanwhile")
    second = Server(make_engine(Wants("second")))
    second.port = first.port
    with second:
        expect(page.locator("#offline")).to_be_hidden()
        page.click("#generate")
        expect(story(page)).to_have_text("second")
    expect(page.locator("#prompt")).to_have_value("Typed meanwhile")


def test_a_second_tab_takes_the_work_over(page, serve):
    server = serve(Wants("ok"))
    visit(page, server)
    other = page.context.new_page()
    visit(other, server)
    other.fill("#prompt", "From the other tab")
    expect(page.locator("#elsewhere")).to_be_visible()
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
