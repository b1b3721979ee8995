"""Correcting a translated chapter: Undo and Restore, the typesetting controls, and what is shown meanwhile."""

import io
import json

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests.browser import downloaded
from tests.server.page.steps import (
    CAT,
    DOG,
    PHONE,
    RAIN,
    box,
    choose,
    drag,
    expect_image,
    expect_translations,
    in_every_browser,
    in_one_go,
    line,
    ocr,
    open_files,
    png,
    saved_json,
    status,
    translate_all,
)


def region(polygon, translation, status="edited", source=CAT):
    return {"polygon": polygon, "source": source, "translation": translation, "status": status}


def work(*pages, **notes):
    saved = [{"image": f"{number}.png", "regions": regions} for number, regions in enumerate(pages, 1)]
    return json.dumps({"version": 1, **notes, "pages": saved})


def open_a_bubble(page, status="edited"):
    """A column of text, 24 by 100 pixels, in the middle of a round bubble that is 160 across."""
    pytest.importorskip("rapidocr")
    image, data = Image.new("L", (400, 400), 120), io.BytesIO()
    draw = ImageDraw.Draw(image)
    draw.ellipse((120, 120, 280, 280), "white", "black", 3)
    for top in range(154, 240, 24):
        draw.rectangle((192, top, 208, top + 16), outline="black", width=2)
    image.save(data, "PNG")
    column = [[188, 150], [212, 150], [212, 250], [188, 250]]
    open_files(page, {"work.json": work([region(column, "Hi", status)]), "1.png": data.getvalue()}, 1)


def show_lettered(page):
    page.get_by_label("Lettered", exact=True).check()
    expect(page.locator("#sheet .lettered")).to_be_visible()


@in_every_browser
def test_undo_and_restore_pass_through_every_state_of_merged_and_split_lines(page, server):
    open_files(page, {"work.json": work([region(box(0), "One."), region(box(1), "Two.", source=DOG)])}, 1)
    line(page, 1, "translation").focus()
    page.click("#line-merge")
    expect_translations(page, "One. Two.")
    line(page, 1, "translation").press("End")
    page.keyboard.type(" So.")
    page.click("#line-split")
    expect_translations(page, "One.", "Two. So.")
    line(page, 2, "translation").fill("Last.")
    states = [["One.", "Two."], ["One. Two."], ["One. Two. So."], ["One.", "Two. So."], ["One.", "Last."]]
    for keys, order in [("Alt+Z", states[-2::-1]), ("Alt+Shift+Z", states[1:])]:
        for texts in order:
            page.press("#undo", keys)
            expect_translations(page, *texts)
    page.click("#undo")
    line(page, 1, "translation").fill("New.")
    expect(page.locator("#restore")).to_be_disabled()


@in_every_browser
def test_typing_straight_after_a_turn_of_the_page_or_an_undo_goes_into_the_text_that_it_brings(page, server):
    open_files(page, {"work.json": work([region(box(0), "One.")], [region(box(0), "Two.")])}, 2)
    line(page, 1, "translation").press("End")
    in_one_go(page, 'press("PageDown", "altKey"); type(" More.")')
    expect(page.locator("#page")).to_have_js_property("selectedIndex", 1)
    expect_translations(page, "Two. More.")
    in_one_go(page, 'press("z", "altKey"); type(" Less.")')
    expect_translations(page, "Two. Less.")


def test_undo_goes_to_the_page_that_it_changes_and_covers_nothing(page, server):
    open_files(page, {"work.json": work([region(box(0), "One.")], [region(box(0), "Two.")])}, 2)
    line(page, 1, "translation").fill("First.")
    page.keyboard.press("Alt+PageDown")
    expect_translations(page, "Two.")
    line(page, 1, "translation").fill("Second.")
    for button, index, text in [("undo", 1, "Two."), ("undo", 0, "One."), ("restore", 0, "First.")]:
        page.click(f"#{button}")
        expect_translations(page, text)
        expect(page.locator("#page")).to_have_js_property("selectedIndex", index)
    expect(page.locator("#last-undo")).to_have_text("Restored: typing.")
    expect(page.locator("#notice")).to_have_text("×")  # its hidden button
    line(page, 1, "translation").fill("Again.")
    expect(page.locator("#last-undo")).to_be_empty()


def test_typing_during_a_run_is_undone_in_its_turn(page, server, hold_at):
    go_on = hold_at(DOG)
    open_files(page, {"p1.txt": ocr(CAT, DOG)}, 1)
    page.click("#translate-all")
    expect_translations(page, "There is a cat.", "")
    line(page, 1, "translation").fill("Mine.")
    go_on()
    expect(status(page)).to_have_text("1 of 1 page translated · 0 lines to check")
    for texts in [("Mine.", ""), ("There is a cat.", ""), ("", "")]:
        page.click("#undo")
        expect_translations(page, *texts)


def test_pages_and_terms_that_came_later_are_undone_first_and_come_back(page, server):
    open_files(page, {"p1.txt": ocr(CAT), "p2.txt": ocr(DOG), "p1.png": png(401)}, 2)
    page.click("#remove-page")
    open_files(page, {"p3.txt": ocr(RAIN), "p3.png": png(403), "terms.txt": "猫->cat"}, 2)
    page.click("#open-glossary")
    choose(page, "#glossary-file", {"more.txt": "犬->dog"})
    expect(page.locator("#term-count")).to_have_text("2")
    page.keyboard.press("Escape")
    for button, terms, titles in [
        ("undo", "1", ["1 · p2.txt", "2 · p3.png"]),
        ("undo", "", ["1 · p2.txt"]),
        ("undo", "", ["1 · p1.png", "2 · p2.txt"]),
        ("restore", "", ["1 · p2.txt"]),
        ("restore", "1", ["1 · p2.txt", "2 · p3.png"]),
    ]:
        page.click(f"#{button}")
        expect(page.locator("#term-count")).to_have_text(terms)
        expect(page.locator("#page option")).to_have_text(titles)
    page.select_option("#page", index=1)
    expect_image(page, 403)


def test_a_notice_goes_once_the_work_moves_on_and_spares_the_dock(page, server):
    page.set_viewport_size(PHONE)
    open_files(page, {"p1.txt": ocr(CAT), "p2.txt": ocr(DOG)}, 2)
    page.click("#remove-page")
    expect(line(page, 1, "source")).to_have_value(DOG)
    expect(page.locator("#sheet .region")).to_have_count(1)
    page.locator("#sheet .region").click()
    expect(page.locator("#notice-action")).to_be_visible()
    assert page.locator("#notice").bounding_box()["y"] < 100
    page.keyboard.type("Mine.")
    expect(page.locator("#dismiss")).to_be_hidden()
    page.click("#undock")

    page.click("#write-tab")
    page.click("#edit")
    page.fill("#editor", "A story.")
    page.click("#copy")
    expect(page.locator("#notice")).to_contain_text("Copied.")
    page.click("#prompt")
    expect(page.locator("#dismiss")).to_be_hidden()


@pytest.mark.parametrize("view", ["Lettered", "Overlay"])
def test_a_move_keeps_the_room_that_the_bubble_has(page, server, view):
    open_a_bubble(page)
    if view == "Lettered":
        show_lettered(page)
    page.locator(".region").click()
    drag(page, (200, 200), (210, 185))
    left, top, right, bottom = saved_json(page)["pages"][0]["regions"][0]["style"]["box"]
    assert [(left + right) / 2, (top + bottom) / 2] == pytest.approx([210, 185], abs=3)
    assert [right - left, bottom - top] == pytest.approx([104, 104], abs=10)  # a square in the circle, less a margin


@in_every_browser
def test_the_size_steps_from_the_automatic_one(page, server):
    open_a_bubble(page)
    show_lettered(page)
    page.locator(".region").click()
    expect(page.locator("#type-size")).to_have_value("14")  # 0.58 of the column's 24 pixels
    page.press("#type-size", "ArrowUp")
    expect(page.locator("#type-size")).to_have_value("15")
    assert saved_json(page)["pages"][0]["regions"][0]["style"] == {"size": 15}


def test_an_emptied_size_steps_from_the_automatic_one(page, server):
    open_a_bubble(page)
    show_lettered(page)
    page.locator(".region").click()
    page.fill("#type-size", "")
    page.press("#type-size", "ArrowDown")
    expect(page.locator("#type-size")).to_have_value("13")


def test_next_to_check_shows_the_whole_line(page, server):
    page.set_viewport_size({"width": 1200, "height": 740})
    open_files(page, {"work.json": work([region(box(0), "3", "numbers")] * 9)}, 1)
    for number in range(1, 10):
        page.click("#next-flag")
        expect(line(page, number, "translation")).to_be_focused()
        expect(line(page, number, "accept")).to_be_in_viewport(ratio=0.99)
        expect(page.locator("#line-split")).to_be_in_viewport(ratio=0.99)


def test_next_to_check_shows_the_whole_line_on_another_page(page, server):
    fine = [region(box(0), "Fine.")]
    open_files(page, {"work.json": work(fine, [*fine * 5, region(box(1), "3", "numbers"), *fine * 9])}, 2)
    page.set_viewport_size({"width": 1200, "height": 740})
    page.click("#next-flag")
    expect(line(page, 6, "accept")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#line-split")).to_be_in_viewport(ratio=0.99)


def test_artwork_is_flagged_once(page, server):
    open_a_bubble(page, "artwork")
    show_lettered(page)
    expect(line(page, 1, "status")).to_have_text("It may be artwork, so it is not lettered until you accept it")


def test_lettered_says_when_it_is_behind(page, server):
    open_a_bubble(page)
    page.evaluate("""() => {
      const [send, gate] = [fetch, new Promise((open) => (window.goOn = open))];
      window.fetch = (path, init) => Promise.resolve(path.endsWith("letter") && gate).then(() => send(path, init));
    }""")
    page.get_by_label("Lettered", exact=True).check()
    expect(page.get_by_text("Lettering…")).to_be_visible()
    page.evaluate("goOn()")
    expect(page.locator("#sheet .lettered")).to_be_visible()
    expect(page.get_by_text("Lettering…")).to_be_hidden()


@pytest.mark.parametrize(
    ("text", "halves", "count"),
    [("A cat. A dog.", ("A cat.", "A dog."), 0), ("A cat and a dog.", ("A cat and", "a dog."), 2)],
)
def test_a_split_in_mid_sentence_is_to_check(page, server, text, halves, count):
    open_files(page, {"work.json": work([region(box(0), text, source="cat, dogs")])}, 1)
    line(page, 1, "translation").focus()
    page.click("#line-split")
    expect_translations(page, *halves)
    expect(status(page)).to_have_text(f"1 of 1 page translated · {count} lines to check")


def test_saved_work_keeps_its_name_while_it_is_the_same_work(page, server):
    saved = work([region(box(0), "A cat.")], made_for={"from": "Japanese", "to": "English"})
    open_files(page, {"comic.en.png.json": saved, "1.png": png()}, 1)
    assert downloaded(page, "#save-json").name == "comic.en.png.json"
    open_files(page, {"other.json": saved.replace("1.png", "2.png")}, 2)
    assert downloaded(page, "#save-json").name == "1.en.json"

    page.click("#close-chapter")
    open_files(page, {"comic.en.png.json": saved, "1.png": png(), "2.txt": ocr(DOG)}, 2)
    page.fill("#to", "de")
    translate_all(page, "2 of 2 pages translated · 2 lines to check")
    assert downloaded(page, "#save-json").name == "1.de.json"
