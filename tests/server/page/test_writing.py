import json
import re

import pytest
from playwright.sync_api import expect

from exl_antislop import load_regex_list, load_slop_list
from tests.browser import downloaded
from tests.scripted import Answers, Wants
from tests.server.page.steps import (
    MARKUP,
    PHONE,
    choose,
    in_every_browser,
    in_one_go,
    is_in_view,
    story,
    type_into,
    until_idle,
    visit,
)
from tests.server.test_websocket import ENDLESS

DELVES = ("We· delve· deep", "We· dig· deep")


def write(page, bans=""):
    page.fill("#bans", bans)
    page.click("#generate")
    until_idle(page)


def pasted(page):
    page.fill("#stops", "")
    page.press("#stops", "Control+V")
    return page.input_value("#stops")


@in_every_browser
def test_held_rewound_and_released_text_appear_and_stay_text(page, serve):
    server = serve(Wants("It was· a· testament· to· us", f"It was· {MARKUP}"), {"pause": 0.1})
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    visit(page, server)
    page.fill("#bans", "a testament to")
    page.check("#compare")
    page.press("#prompt", "Control+Enter")
    until_idle(page)
    expect(page.locator("#plain .text")).to_have_text("It was a testament to us")
    expect(story(page)).to_have_text(f"It was {MARKUP}")
    expect(page.locator("#banned .stats")).to_contain_text("1 rewind · 3 tokens")
    struck = page.locator("#banned del:visible")
    expect(struck).to_have_attribute("data-text", " a testament to us")
    expect(struck).to_have_attribute("title", "Ban: a testament to")

    page.click("#copy-plain")
    assert pasted(page) == "It was a testament to us"

    page.click("#replay")
    page.wait_for_selector("#banned .text[data-held^=' a']")
    expect(struck).to_have_count(1)
    page.uncheck("#shows-rewinds")
    expect(struck).to_have_count(0)
    assert all(url.startswith(server.http) for url in requested)


@pytest.mark.parametrize(
    ("ban", "label", "tooltip"),
    [("delve", "", "Ban: delve"), ("delving", "", "Ban: delving"), (r"/del\w+/", r"del\w+", r"Ban: del\w+")],
)
def test_a_rewind_has_a_label_only_if_it_says_more_than_the_struck_text(page, serve, ban, label, tooltip):
    visit(page, serve(Wants(*DELVES)))
    write(page, ban)
    struck = page.locator("#banned del:visible")
    assert (struck.get_attribute("data-rule"), struck.get_attribute("title")) == (label, tooltip)


@in_every_browser
def test_only_released_text_is_copied_or_saved(page, serve):
    visit(page, serve(Wants(*DELVES)))
    write(page, "delve")
    expect(page.locator("#banned del:visible")).to_have_count(1)
    story(page).press("Control+A")
    page.keyboard.press("Control+C")
    assert pasted(page) == "We dig deep"
    page.locator("#bans").select_text()
    page.keyboard.press("Control+C")
    page.click("#copy")
    assert pasted(page) == "We dig deep"
    assert downloaded(page, "#save-story").read_text() == "We dig deep"


def test_the_prompt_the_bans_and_the_story_survive_a_reload(page, serve):
    visit(page, serve(Wants(*DELVES)))
    assert "Elara, 0." in page.input_value("#bans")
    write(page, "delve")
    type_into(page, "#temperature", "0.3")
    page.fill("#prompt", MARKUP)
    page.reload()
    expect(page.locator("#prompt")).to_have_value(MARKUP)
    expect(page.locator("#bans")).to_have_value("delve")
    expect(page.locator("#temperature")).to_have_value("0.3")
    expect(story(page)).to_have_text("We dig deep")
    expect(page.locator("#banned del:visible")).to_have_count(1)


def test_bans_are_read_as_a_list_file_is(page, serve):
    visit(page, serve(Wants(*DELVES)))
    for number, bans in enumerate(
        ['"delve"', "delve,0", r"/DELV\w+/i", "- Delve", "delve = 0", "delving", '["delve",]'], 1
    ):
        write(page, bans)
        expect(page.locator("#draft-number")).to_have_text(f"Draft {number} of {number}")
        expect(story(page)).to_have_text("We dig deep")


def test_bans_that_cannot_be_used_get_a_message(page, serve):
    visit(page, serve(Wants(*DELVES)))
    write(page)
    for bans, message in [(r"delv\w+", "plain phrases"), ("[1, 2]", "token ids"), ("ok\n/(/", "line 2")]:
        page.fill("#bans", bans)
        expect(page.locator("#ban-problems")).to_contain_text(message)
    page.click("#generate")
    expect(page.locator("#notice")).to_contain_text("line 2")
    expect(page.locator("#draft-number")).to_have_text("Draft 1 of 1")


@pytest.mark.parametrize("is_chat", [True, False])
def test_the_model_continues_from_an_edit(page, serve, is_chat):
    visit(page, serve(Answers(lambda prompt: " and slept." if prompt.endswith("She ran home") else "She walked.")))
    page.set_checked("#chat", is_chat)
    write(page)
    page.keyboard.press("Control+E")
    page.keyboard.press("Control+A")
    page.keyboard.type("She ran home ")
    page.keyboard.press("Control+Shift+Enter")
    expect(story(page)).to_have_text("She ran home and slept.")


@in_every_browser
def test_continuing_cannot_complete_a_ban_and_both_texts_go_on_from_their_own_ends(page, serve):
    class Tells(Wants):
        def scores(self, tokens):
            prompt, said = self.split(tokens)
            if not prompt.endswith("Once upon") or said:
                return super().scores(tokens)
            return {self.id(" a time"): 0.0, self.id(" a hill"): -50.0}

    visit(page, serve(Tells("Once· upon· a time", "Once· upon· a hill")))
    type_into(page, "#tokens", "2")
    page.check("#compare")
    write(page, "once upon a time")
    page.click("#continue")
    expect(story(page)).to_have_text("Once upon a hill")
    expect(page.locator("#plain .text")).to_have_text("Once upon a time")
    expect(page.locator("#plain .stats")).to_contain_text(re.compile(r"\d tokens, \d in the last turn"))


def test_a_rewind_keeps_its_place_through_an_edit(page, serve):
    visit(page, serve(Wants(*DELVES)))
    write(page, "delve")
    page.click("#edit")
    page.fill("#editor", "Then We dig deep")
    page.click("#edit")
    expect(page.locator("#banned .text > span")).to_have_text(["Then We", " dig deep"])


def test_trying_again_redoes_the_last_turn_and_keeps_the_old_draft(page, serve):
    policy = Answers(lambda prompt: " it rained.")
    visit(page, serve(policy))
    page.click("#edit")
    page.keyboard.type("At dawn")
    page.click("#continue")
    until_idle(page)
    policy.answer = lambda prompt: " it snowed." if prompt.endswith("At dawn") else "?"
    page.keyboard.press("Alt+Enter")
    expect(story(page)).to_have_text("At dawn it snowed.")
    until_idle(page)
    page.keyboard.press("Alt+PageUp")
    expect(story(page)).to_have_text("At dawn it rained.")


@in_every_browser
def test_a_draft_keeps_its_prompt_its_text_with_no_bans_and_what_an_edit_wiped_out(page, serve):
    policy = Answers(lambda prompt: "" if prompt.endswith(".") else "A story of cats." if "cats" in prompt else "Dogs.")
    visit(page, serve(policy))
    page.fill("#prompt", "cats")
    page.check("#compare")
    write(page)
    page.uncheck("#compare")
    page.click("#continue")
    expect(page.locator("#notice")).to_contain_text("has finished")
    expect(page.locator("#plain .text")).to_have_text("A story of cats.")
    page.fill("#prompt", "dogs")
    write(page)
    expect(story(page)).to_have_text("Dogs.")
    page.click("#older")
    page.click("#again")
    expect(page.locator("#draft-number")).to_have_text("Draft 3 of 3")
    until_idle(page)
    expect(story(page)).to_have_text("A story of cats.")
    page.click("#edit")
    page.fill("#editor", "x")
    page.reload()
    page.click("#older")
    expect(story(page)).to_have_text("A story of cats.")
    page.click("#edit")
    page.fill("#editor", "")
    page.fill("#prompt", "dogs")
    write(page)
    expect(page.locator("#draft-number")).to_have_text("Draft 5 of 5")
    for number in (4, 3):
        page.click("#older")
        expect(page.locator("#draft-number")).to_have_text(f"Draft {number} of 5")
    expect(story(page)).to_have_text("A story of cats.")


class Rephrases(Wants):
    """Tells its story, or the end of it if the prompt has the start."""

    def __init__(self):
        super().__init__("We· delve· deep· down", "We· dig· deep· down", " delve· deep· down", " go· down")

    def scores(self, tokens):
        prompt, said = self.split(tokens)
        scores = super().scores(tokens)
        if prompt.endswith("We") and not said:
            del scores[self.id("We")]
        return scores


@pytest.mark.parametrize("by_keyboard", [False, True])
@in_every_browser
def test_a_selected_phrase_is_banned_and_the_story_goes_on_from_there(page, serve, by_keyboard):
    visit(page, serve(Rephrases()))
    write(page, "tapestry")
    page.click("#again")
    expect(page.locator("#draft-number")).to_have_text("Draft 2 of 2")
    until_idle(page)
    page.click("#older")
    expect(page.locator("#draft-number")).to_have_text("Draft 1 of 2")
    if by_keyboard:  # "elve de", in the editor
        for keys in ["Control+E", *["ArrowLeft"] * 7, *["Shift+ArrowLeft"] * 7]:
            page.keyboard.press(keys)
        expect(page.locator("#ban")).to_be_enabled()
        page.keyboard.press("Control+B")
    else:
        words = page.locator("#banned .text > span")
        words.evaluate("({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 4, firstChild, 11)")
        page.click("#ban")
    expect(page.locator("#bans")).to_have_value("tapestry\ndelve deep")
    expect(story(page)).to_have_text("We go down")
    expect(page.locator("#notice")).to_contain_text("The old text is in draft 1.")
    until_idle(page)
    page.click("#older")
    expect(story(page)).to_have_text("We delve deep down")


@pytest.mark.parametrize(
    "script",
    [
        'select(4, 11); press("b", "ctrlKey")',
        'select(4, 11); press("e", "ctrlKey"); press("b", "ctrlKey")',
        'press("e", "ctrlKey"); editor.setSelectionRange(4, 11); press("b", "ctrlKey")',
    ],
    ids=["story", "story, then editor", "editor"],
)
@in_every_browser
def test_the_ban_is_of_what_is_selected_when_its_key_is_pressed(page, serve, script):
    visit(page, serve(Rephrases()))
    write(page)
    words = 'document.querySelector("#banned .text > span").firstChild'
    select = f"const select = (start, end) => getSelection().setBaseAndExtent({words}, start, {words}, end)"
    page.evaluate(f"() => {{ {select}; select(10, 11); }}")
    expect(page.locator("#ban")).to_be_enabled()
    in_one_go(page, f"{select}; {script}")
    expect(story(page)).to_have_text("We go down")
    expect(page.locator("#bans")).to_have_value("delve deep")


@in_every_browser
def test_typing_straight_after_turning_to_another_draft_goes_into_its_text(page, serve):
    policy = Answers(lambda prompt: "Cats.")
    visit(page, serve(policy))
    write(page)
    policy.answer = lambda prompt: "Dogs."
    page.click("#again")
    expect(story(page)).to_have_text("Dogs.")
    until_idle(page)
    page.click("#edit")
    in_one_go(page, 'press("PageUp", "altKey"); type(" Purr.")')
    expect(page.locator("#draft-number")).to_have_text("Draft 1 of 2")
    expect(page.locator("#editor")).to_have_value("Cats. Purr.")


@in_every_browser
def test_lists_go_in_and_come_out_as_the_command_line_reads_them(page, serve):
    visit(page, serve(Wants(*DELVES)))
    page.fill("#bans", "own\ndelve = 0,5\n/a/b+/i")
    choose(page, "#phrase-files", {"box.txt": "moonlit = 0.25"})
    expect(page.locator("#ban-count")).to_have_text("3 phrases, 1 regex")
    table = f'phrase;weight\ncafé;0,5\n"/1, or 2/";0\n"{MARKUP.replace(chr(34), chr(34) * 2)}";0\n'
    choose(page, "#phrase-files", {"list.csv": table.encode("utf-16")})
    expect(page.locator("#ban-count")).to_have_text("6 phrases, 1 regex")
    choose(page, "#regex-files", {"patterns.txt": r"not \w+, but"})
    expect(page.locator("#ban-count")).to_have_text("6 phrases, 2 regexes")
    phrases = load_slop_list(downloaded(page, "#export-phrases"))
    assert dict(phrases) == {"own": 0, "delve": 0.5, "moonlit": 0.25, "café": 0.5, "/1, or 2/": 0, MARKUP: 0}
    assert load_regex_list(downloaded(page, "#export-regexes")) == ["(?i)a/b+", r"not \w+, but"]

    before = page.input_value("#bans")
    choose(page, "#phrase-files", {f"{MARKUP}.json": json.dumps([["word", 7.5]])})
    expect(page.locator("#notice")).to_contain_text(f"{MARKUP}.json: the weight of 'word'")
    assert page.input_value("#bans") == before


def test_a_thought_is_folded_and_is_no_part_of_the_story(page, serve):
    visit(page, serve(Answers(lambda prompt: f"<think>{MARKUP}</think>The end.")))
    write(page)
    expect(story(page)).to_have_text("The end.")
    thought = page.locator("#banned .thought p")
    expect(thought).to_be_hidden()
    page.press("#banned summary", "Enter")
    expect(thought).to_be_visible()
    expect(thought).to_have_text(MARKUP)


@in_every_browser
def test_escape_stops_and_a_lost_server_keeps_the_text(page, serve):
    server = serve(*ENDLESS)
    visit(page, server)
    type_into(page, "#tokens", "90000")
    page.set_viewport_size(PHONE)
    page.check("#compare")
    page.click("#generate")
    expect(story(page)).to_contain_text("a")
    assert is_in_view(page, page.locator("#stop"))
    page.keyboard.press("Escape")
    expect(page.locator("#banned .stats")).to_contain_text("stopped")
    so_far = story(page).text_content().rstrip()
    page.click("#continue")
    expect(page.locator("#banned .stats")).to_have_text("Writing…")
    server.stop()
    expect(page.get_by_role("alert")).to_have_text("The connection to the server was lost.")
    assert story(page).text_content().startswith(so_far)
