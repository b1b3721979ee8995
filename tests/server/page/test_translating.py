import io
import itertools
import json
import re
import shutil
import zipfile
from unittest.mock import Mock

import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFont
from playwright.sync_api import expect

from exl_antislop.ocr.pages import Region
from exl_antislop.ocr.recognising import Reading
from exl_antislop.translate import load_glossary
from exl_antislop.translate.segments import Segment
from tests.browser import blank_png, downloaded
from tests.server.page.steps import (
    CAT,
    DOG,
    MARKUP,
    MIKE,
    PHONE,
    RAIN,
    THANKS,
    UNANSWERED,
    Translates,
    box,
    cbz,
    choose,
    drag,
    expect_image,
    expect_translations,
    in_every_browser,
    is_in_view,
    line,
    ocr,
    open_files,
    png,
    press_on_line,
    saved_json,
    status,
    translate_all,
    type_into,
    volume,
)

ONE_DONE = "1 of 1 page translated · 0 lines to check"
TWO_DONE = "2 of 2 pages translated · 0 lines to check"
OVERFLOWING = """() => [...document.querySelectorAll("#sheet .words")].filter((words) => {
  const { offsetWidth, offsetHeight } = words.firstChild;
  const isTiny = parseFloat(getComputedStyle(words).fontSize) < 10;
  return isTiny || offsetWidth > words.clientWidth || offsetHeight > words.clientHeight;
}).length"""


def test_several_ocr_files_are_all_opened_and_translated(page, server, model):
    open_files(page, {"p10.txt": ocr(RAIN), "p2.txt": ocr(CAT, DOG), "p10.png": png(410), "p2.png": png(402)}, 2)
    translate_all(page, TWO_DONE)
    expect_image(page, 402)
    expect(page.locator("#sheet .words")).to_have_text(["There is a cat.", "The dog ran."])
    page.keyboard.press("Alt+PageDown")
    expect_image(page, 410)
    expect_translations(page, "It is raining.")
    assert "The dog ran." in model.prompts[-1]  # the page before is its context


@pytest.mark.parametrize("order", ["together", "images first", "text first", "archive"])
def test_each_page_of_a_volume_lies_over_its_own_image(page, server, order):
    text = {"vol.mokuro": volume({"vol/b.png": [CAT], "vol\\A.PNG": [DOG], "absent.png": [RAIN]})}
    images = {"a.png": png(401), "b.png": png(402), "cover.png": png(403)}
    drops = {
        "together": [(text | images, 4)],
        "images first": [(images, 3), (text, 4)],
        "text first": [(text, 3), (images, 4)],
        "archive": [(text | {"vol.cbz": cbz(images)}, 4)],
    }
    for files, pages in drops[order]:
        open_files(page, files, pages)
    titles = [title.partition(" · ")[2] for title in page.locator("#page option").all_text_contents()]
    for title, source, width in [("a.png", DOG, 401), ("b.png", CAT, 402), ("absent.png", RAIN, None)]:
        page.select_option("#page", index=titles.index(title))
        expect(line(page, 1, "source")).to_have_value(source)
        if width:
            expect_image(page, width)
    expect(page.locator("#sheet img:not(.lettered)")).to_have_count(0)


@in_every_browser
def test_translations_outlast_a_wrong_file_a_lost_server_and_a_reload(page, server):
    open_files(page, {"p1.txt": ocr(CAT), "p2.txt": ocr(DOG), "p1.png": png()}, 2)
    translate_all(page, TWO_DONE)
    page.click("#next-page")
    choose(page, "#files", {"notes.txt": "just some notes", "cut.png": png()[:90], f"{MARKUP}.jpg": b"no image"})
    expect(page.locator("#notice p")).to_contain_text(
        [f"{MARKUP}.jpg: this is not a PNG", "cut.png: this image is damaged", "notes.txt: no known OCR format"]
    )
    page.reload()
    expect_translations(page, "The dog ran.")
    expect(page.locator("#model")).to_contain_text("tokens")
    server.stop()
    expect(page.locator("#offline")).to_be_visible()
    page.click("#previous-page")
    expect_image(page, 400)
    line(page, 1, "translation").fill("A cat!")
    saved = saved_json(page)["pages"]
    assert [one["regions"][0]["translation"] for one in saved] == ["A cat!", "The dog ran."]


def test_a_file_dropped_during_a_run_joins_it_and_the_status_is_true(page, server, hold_at):
    go_on = hold_at(DOG)
    open_files(page, {"p1.txt": ocr(CAT, DOG)}, 1)
    translate_all(page, "Translating page 1… 0 of 1 page translated · 0 lines to check")
    dropped = page.evaluate_handle(
        "(text) => { const data = new DataTransfer(); data.items.add(new File([text], 'p2.txt')); return data; }",
        ocr(RAIN),
    )
    page.dispatch_event("#desk", "drop", {"dataTransfer": dropped})
    expect(status(page)).to_have_text("Translating page 1… 0 of 2 pages translated · 0 lines to check")
    expect(page.locator("#progress")).to_be_visible()
    go_on()
    expect(status(page)).to_have_text(TWO_DONE)


def test_the_next_page_is_read_while_one_is_translated(page, server, hold_at, monkeypatch):
    recogniser = Mock()
    recogniser().read_slice.side_effect = [Reading([Region(source, box(0))]) for source in (CAT, DOG)]
    monkeypatch.setattr("exl_antislop_server.workbench.images._recogniser_for", recogniser)
    page.select_option("#direction", "rtl")
    go_on = hold_at(CAT)
    open_files(page, {"1.png": png(401), "2.png": png(402)}, 2)
    page.click("#next-page")
    translate_all(page, "Translating page 1… 0 of 2 pages translated · 0 lines to check")
    expect(line(page, 1, "source")).to_have_value(DOG)
    recogniser.assert_called_with("ja", "rtl")
    go_on()
    expect(status(page)).to_have_text(TWO_DONE)


def test_a_stopped_run_goes_on_where_it_was(page, server, model, hold_at):
    go_on = hold_at(DOG)
    open_files(page, {"p1.txt": ocr(CAT, DOG), "p2.txt": ocr(RAIN)}, 2)
    page.keyboard.press("Control+Enter")
    expect_translations(page, "There is a cat.", "")
    page.keyboard.press("Escape")
    go_on()
    expect(status(page)).to_contain_text("Stopped.")
    expect(status(page)).not_to_contain_text("2 of 2")
    model.english[CAT] = "Asked for twice."
    translate_all(page, TWO_DONE)
    expect_translations(page, "There is a cat.", "The dog ran.")


def test_an_edit_during_a_run_is_not_overwritten(page, server, hold_at):
    go_on = hold_at(DOG)
    open_files(page, {"p1.txt": ocr(CAT, DOG)}, 1)
    page.click("#translate-all")
    expect_translations(page, "There is a cat.", "")
    line(page, 2, "translation").fill("Mine.")
    go_on()
    expect(status(page)).to_have_text(ONE_DONE)
    expect_translations(page, "There is a cat.", "Mine.")


def test_text_fits_after_a_run_in_a_hidden_tab(page, server, model, hold_at):
    model.english[DOG] = "The dog ran all the way home."
    go_on = hold_at(CAT)
    open_files(page, {"p1.txt": ocr(CAT, DOG), "p1.png": png()}, 1)
    page.click("#translate-all")
    page.click("#write-tab")
    go_on()
    page.wait_for_function("async () => !(await import('/page/core/state.js')).state.run")
    page.click("#translate-tab")
    expect(page.locator("#sheet .words")).to_have_text(["There is a cat.", "The dog ran all the way home."])
    assert page.evaluate(OVERFLOWING) == 0


def test_flagged_lines_are_stepped_through_and_corrected_by_keyboard(page, server):
    open_files(page, {"p1.txt": ocr(CAT, UNANSWERED), "p2.txt": ocr(DOG), "p3.txt": ocr(UNANSWERED)}, 3)
    translate_all(page, "3 of 3 pages translated · 2 lines to check")
    for keys, number, index in [("F8", 2, 0), ("F8", 1, 2), ("F8", 2, 0), ("Shift+F8", 1, 2)]:
        page.keyboard.press(keys)
        expect(page.locator("#page")).to_have_js_property("selectedIndex", index)
        expect(line(page, number, "translation")).to_be_focused()
    expect(line(page, 1, "status")).to_have_text("The model gave no answer")
    page.keyboard.insert_text(MARKUP)
    expect(page.locator("#sheet .region:not(.flagged) .words")).to_have_text([MARKUP])

    for keys in ("F8", "Shift+Tab", "Control+A"):
        page.keyboard.press(keys)
    page.keyboard.insert_text(THANKS)
    expect(line(page, 2, "status")).to_have_text("Waiting")
    page.keyboard.press("Control+Enter")
    expect_translations(page, "There is a cat.", "Thank you.")
    expect(status(page)).to_have_text("3 of 3 pages translated · 0 lines to check")


def test_redoing_takes_one_bubble_or_a_page_without_its_edits(page, server, model):
    open_files(page, {"p1.txt": ocr(CAT, DOG, UNANSWERED, UNANSWERED)}, 1)
    translate_all(page, "1 of 1 page translated · 2 lines to check")
    press_on_line(page, 3, "accept")
    press_on_line(page, 4, "original")
    line(page, 2, "translation").fill("Mine.")
    model.english |= {CAT: "A cat is here.", DOG: "A dog was running."}
    press_on_line(page, 2, "redo")
    expect_translations(page, "There is a cat.", "A dog was running.", UNANSWERED, UNANSWERED)
    page.click("#notice-action")
    page.get_by_role("button", name="Redo page").click()
    expect_translations(page, "A cat is here.", "Mine.", UNANSWERED, UNANSWERED)
    expect(status(page)).to_have_text(ONE_DONE)


def test_a_new_term_reaches_the_model_and_the_glossary_file(page, server, model):
    open_files(page, {"p1.txt": ocr(MIKE, DOG)}, 1)
    translate_all(page, ONE_DONE)
    line(page, 1, "source").evaluate("(field) => field.setSelectionRange(0, 2)")
    press_on_line(page, 1, "term")
    page.keyboard.type("Mike")
    page.keyboard.press("Tab")
    page.keyboard.insert_text(MARKUP)
    page.keyboard.press("Enter")
    choose(page, "#glossary-file", {"terms.txt": "東京->Tokyo"})
    expect(page.locator("#terms td:not(:last-child)")).to_have_text(["東京", "Tokyo", "", "ミケ", "Mike", MARKUP])
    terms = load_glossary(downloaded(page, "#export-glossary"))
    assert (terms, terms.notes) == ({"東京": "Tokyo", "ミケ": "Mike"}, {"ミケ": MARKUP})
    model.english |= {MIKE: "Mike is well.", DOG: "Asked for twice."}
    page.get_by_role("button", name="Redo 1 line with these terms").click()
    expect_translations(page, "Mike is well.", "The dog ran.")
    assert MARKUP in model.prompts[-1]


def test_the_command_line_goes_on_with_the_pages_json_and_the_other_way_round(page, server, model, command, tmp_path):
    files = {"vol.mokuro": volume({"1.png": [CAT, DOG], "2.png": [RAIN]}), "1.png": png(401), "2.png": png(402)}
    (tmp_path / "vol.mokuro").write_text(files["vol.mokuro"])
    open_files(page, files, 2)
    page.click("#translate-page")
    expect_translations(page, "There is a cat.", "The dog ran.")
    line(page, 1, "translation").fill("Mine.")
    shutil.copy(downloaded(page, "#save-json"), tmp_path / "work.json")

    flags = ("--from", "ja", "--to", "en", "--unit", "block", "--model", "any", "--redo", "all", "-o", "work.json")
    other_model = Translates(**{CAT: "Not mine.", DOG: "A dog was running."})
    assert command("translate", "vol.mokuro", *flags, policy=other_model).code == 0
    work = (tmp_path / "work.json").read_text()
    translations = [[region["translation"] for region in one["regions"]] for one in json.loads(work)["pages"]]
    assert translations == [["Mine.", "A dog was running."], ["It is raining."]]

    page.on("dialog", lambda dialog: dialog.accept())
    open_files(page, {"work.json": work.replace("It is raining.", "Rain, by hand.")}, 2)
    expect_translations(page, "Mine.", "A dog was running.")
    page.click("#close-chapter")
    expect(page.locator("#welcome")).to_be_visible()
    open_files(page, {"work.json": work.replace("It is raining.", "Rain, by hand."), "2.png": files["2.png"]}, 2)
    page.click("#next-page")
    expect_image(page, 402)
    expect_translations(page, "Rain, by hand.")
    expect(line(page, 1, "status")).to_have_text("Yours")


def drop(page, files):
    choose(page, "#files", files)
    page.evaluate("async () => (await import('/page/translate/opening.js')).openFiles([])")  # it waits its turn


@in_every_browser
def test_the_order_of_drops_never_matters(page, server):
    page.on("dialog", lambda dialog: dialog.accept())
    open_files(page, {"p1.txt": ocr(CAT)}, 1)
    line(page, 1, "translation").fill("Mine.")
    files = {"p1.txt": ocr(CAT), "p1.png": png(), "p1.en.json": json.dumps(saved_json(page))}
    for drops in [[files], *([{name: files[name]} for name in order] for order in itertools.permutations(files))]:
        page.click("#close-chapter")
        for dropped in drops:
            drop(page, dropped)
        expect_translations(page, "Mine.")
        expect(page.locator("#page option")).to_have_text(["1 · p1.png"])

    archive = cbz({f"{name}.png": png() for name in ("cover", "p1", "p2", "p3")})
    files = {"p1.txt": ocr(CAT), "p3.txt": ocr(DOG), "all.cbz": archive}
    for order in itertools.permutations(files):
        page.click("#close-chapter")
        for name in order:
            drop(page, {name: files[name]})
        expect(page.locator("#page option")).to_have_text(["1 · cover.png", "2 · p1.png", "3 · p2.png", "4 · p3.png"])
        assert [[region["source"] for region in one["regions"]] for one in saved_json(page)["pages"]] == [
            [],
            [CAT],
            [],
            [DOG],
        ]

    page.click("#close-chapter")
    drop(page, {"p3.txt": ocr(DOG), "cover.png": png(401)})
    expect(page.locator("#page option")).to_have_text(["1 · cover.png (guessed)"])
    drop(page, {"p1.txt": ocr(CAT)})
    drop(page, {"rest.cbz": cbz({f"p{number}.png": png(401 + number) for number in (1, 2, 3)})})
    expect(page.locator("#page option")).to_have_text(["1 · cover.png", "2 · p1.png", "3 · p2.png", "4 · p3.png"])
    page.select_option("#page", index=3)
    expect(line(page, 1, "source")).to_have_value(DOG)
    page.click("#page-earlier")
    assert [one["image"] for one in saved_json(page)["pages"]] == ["cover.png", "p1.png", "p3.png", "p2.png"]


@in_every_browser
def test_another_chapters_work_never_lands_on_this_ones_art(page, server):
    region = {"polygon": box(0), "source": DOG, "translation": "Chapter 2", "status": "ok"}
    other = json.dumps({"version": 1, "pages": [{"image": "001.png", "input": "0123abcd", "regions": [region]}]})
    open_files(page, {"001.png": png(), "ch2.json": other}, 2)
    expect(page.locator("#notice")).to_contain_text("made from other images")
    page.click("#notice-action")
    expect(page.locator("#page option")).to_have_count(1)

    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#close-chapter")
    open_files(page, {"001.png": png(), "001.txt": ocr(CAT)}, 1)
    line(page, 1, "translation").fill("Chapter 1")
    open_files(page, {"ch2.json": other}, 2)
    expect_translations(page, "Chapter 1")


@pytest.mark.parametrize("drops", [["json cbz"], ["json", "cbz"], ["cbz", "json"]], ids=" then ".join)
@in_every_browser
def test_two_chapters_with_the_same_names_keep_their_own_images(page, server, drops):
    def begin(width, source, translation):
        open_files(page, {"001.png": png(width), "001.txt": ocr(source)}, 1)
        line(page, 1, "translation").fill(translation)

    begin(402, DOG, "Chapter 2")
    files = {"json": json.dumps(saved_json(page)), "cbz": cbz({"001.png": png(402)})}
    page.click("#close-chapter")
    begin(401, CAT, "Chapter 1")
    for suffixes in drops:
        drop(page, {f"ch2.{suffix}": files[suffix] for suffix in suffixes.split()})
    expect(page.locator("#page option")).to_have_count(2)
    for index, (width, translation) in enumerate([(401, "Chapter 1"), (402, "Chapter 2")]):
        page.select_option("#page", index=index)
        expect_image(page, width)
        expect_translations(page, translation)


@in_every_browser
def test_saved_work_keeps_what_is_yours_and_its_own_grouping(page, server, model):
    model.english |= {"Marie fait un achat.": "Marie buys something.", "Un chat dort.": "A pet sleeps."}
    page.fill("#from", "fr")
    page.uncheck("#bubbles")
    open_files(page, {"p1.txt": ocr("Marie fait un achat.", "Un chat dort.", "Bonjour.", "Bonsoir.")}, 1)
    waiting = saved_json(page)["pages"][0]["regions"][2]
    model.english |= {"Bonjour.": "Hello.", "Bonsoir.": ""}
    translate_all(page, "1 of 1 page translated · 1 line to check")
    press_on_line(page, 4, "accept")
    line(page, 4, "source").fill("Bonne nuit.")
    work = saved_json(page)
    regions = work["pages"][0]["regions"]
    regions[2] = waiting | {"translation": "Hi!"}
    regions.append(waiting | {"polygon": box(4)})
    page.click("#close-chapter")
    page.check("#bubbles")

    open_files(page, {"p1.en.json": json.dumps(work), "terms.txt": "chat->cat"}, 1)
    expect(page.locator("#bubbles")).not_to_be_checked()
    translate_all(page, ONE_DONE)
    expect_translations(page, "Marie buys something.", "A pet sleeps.", "Hi!", "Bonsoir.", "Hello.")
    expect(page.locator("#lines .status")).to_have_text(["", "", "Yours", "Yours", ""])
    page.click("#open-glossary")
    expect(page.locator("#apply-glossary")).to_have_text("Redo 1 line with these terms")
    page.keyboard.press("Escape")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#close-chapter")
    expect(page.locator("#bubbles")).to_be_checked()


@in_every_browser
def test_a_dropped_lettering_request_is_tried_again_and_then_reported(page, server):
    pytest.importorskip("rapidocr")
    page.evaluate("""() => {
      const send = fetch;
      window.fetch = (path, options) =>
        path.endsWith("letter") && window.toDrop-- > 0 ? Promise.reject(new TypeError()) : send(path, options);
    }""")
    open_files(page, {"p1.txt": ocr(CAT), "p1.png": png()}, 1)
    page.evaluate("window.toDrop = 1")
    page.get_by_label("Lettered", exact=True).check()
    line(page, 1, "translation").fill("First.")
    expect(page.locator("#sheet .lettered")).to_be_visible()
    assert page.evaluate("toDrop") < 0
    page.evaluate("window.toDrop = 100")
    line(page, 1, "translation").fill("Second.")
    expect(page.locator("#notice")).to_contain_text("cannot be lettered")
    expect(page.locator("#sheet .lettered")).to_be_hidden()
    expect(page.locator("#sheet .words")).to_have_text("Second.")


@in_every_browser
def test_every_region_can_be_read_and_reached_and_a_page_opens_at_its_top(page, server):
    def region(polygon, translation, status="ok"):
        return {"polygon": polygon, "source": CAT, "translation": translation, "status": status}

    regions = [
        region([[150, 120], [190, 140]], "Small"),
        region([[100, 80], [300, 200]], "Large"),
        region([[340, 60], [362, 200]], "Morning, all!"),
        region([[60, 300], [220, 340], [210, 380], [50, 340]], "Slanted", "numbers"),
    ]
    pages = [{"image": name, "regions": regions} for name in ("1.png", "2.png")]
    images = {"1.png": blank_png(400, 2000), "2.png": blank_png(401, 2000)}
    open_files(page, {"work.json": json.dumps({"version": 1, "pages": pages})} | images, 2)
    expect(page.locator("#sheet .words")).to_have_text([one["translation"] for one in regions])
    assert page.evaluate(OVERFLOWING) == 0 and not page.locator("#sheet .broken").count()
    page.locator(".region").first.click()  # Playwright refuses to click what is covered
    expect(line(page, 1, "translation")).to_be_focused()

    page.locator(".region").last.hover()
    expect(page.locator("#tip p")).to_have_text(["Slanted", CAT, "Check this one: A number is missing or changed"])
    is_level = "(tip) => Math.abs(tip.getBoundingClientRect().height - tip.offsetHeight) < 1"
    assert page.locator("#tip").evaluate(is_level)
    page.keyboard.press("Escape")
    expect(page.locator("#tip")).to_be_hidden()

    assert page.locator(".easel").evaluate("(easel) => (easel.scrollTop = 500) && easel.scrollTop") == 500
    page.click("#next-page")
    expect_image(page, 401)
    expect(page.locator(".easel")).to_have_js_property("scrollTop", 0)


@in_every_browser
def test_the_job_decides_what_is_redone_and_undo_takes_back_typing_first(page, server, model):
    legacy = {"polygon": box(3), "source": THANKS, "translation": "By hand, long ago", "status": "ok"}
    open_files(page, {"p1.txt": ocr(CAT, DOG, RAIN)}, 1)
    translate_all(page, ONE_DONE)
    work = saved_json(page)
    work["pages"][0]["regions"].append(legacy)
    page.click("#close-chapter")  # it was just saved, so nothing is asked
    open_files(page, {"p1.en.json": json.dumps(work), "terms.txt": "犬が走->hound\nたった->only"}, 1)
    expect(page.locator("#term-count")).to_have_text("2")
    model.english |= {CAT: "", DOG: "The hound ran.", RAIN: "Rain is falling."}
    page.get_by_role("button", name="Redo page").click()
    expect_translations(page, "There is a cat.", "The hound ran.", "Rain is falling.", "By hand, long ago")
    line(page, 3, "translation").fill("Typed later.")
    page.click("#undo")
    expect_translations(page, "There is a cat.", "The hound ran.", "Rain is falling.", "By hand, long ago")
    page.click("#undo")
    expect_translations(page, "There is a cat.", "The dog ran.", "It is raining.", "By hand, long ago")

    page.fill("#to", "de")
    expect(page.locator("#lines .status")).to_contain_text(["Waiting", "Waiting", "Waiting", "another source"])
    assert downloaded(page, "#save-json").name == "p1.en.json"
    page.fill("#to", "English")
    expect(status(page)).to_have_text(ONE_DONE)


@in_every_browser
def test_boxes_are_styled_moved_split_merged_drawn_and_undone(page, server):
    def regions():
        return saved_json(page)["pages"][0]["regions"]

    open_files(page, {"p1.txt": ocr(CAT, DOG), "p1.png": png()}, 1)
    translate_all(page, ONE_DONE)
    before = regions()
    page.locator(".region").first.click()
    type_into(page, "#type-size", "18")
    page.click("#type-italic")
    drag(page, (172, 58), (202, 108))  # by its corner
    assert regions()[0]["style"] == {"size": 18, "italic": True, "box": pytest.approx([20, 20, 200, 106], abs=1)}
    drag(page, (90, 40), (20, 90))  # it stops at the edge
    assert regions()[0]["style"]["box"] == pytest.approx([0, 70, 180, 156], abs=1)
    page.click("#line-later")
    assert [region["source"] for region in regions()] == [DOG, CAT]
    page.click("#line-earlier")
    page.click("#line-merge")
    assert [(region["source"], region["polygons"]) for region in regions()] == [(CAT + DOG, [box(0), box(1)])]
    line(page, 1, "source").evaluate("(field) => field.setSelectionRange(4, 4)")
    page.click("#line-split")
    page.click("#draw-box")
    drag(page, (30, 200), (130, 240))
    expect(line(page, 2, "source")).to_be_focused()
    assert [region["source"] for region in regions()] == [CAT, "", DOG]
    assert regions()[1]["polygon"][2] == pytest.approx([130, 240], abs=1)
    assert Segment(regions()[1] | {"translation": "Typed in an editor"}).result.status == "edited"
    for _ in range(9):
        page.click("#undo")
    assert regions() == before


def test_saved_work_replaces_nothing_unasked(page, server):
    open_files(page, {"p1.txt": ocr(CAT)}, 1)
    translate_all(page, ONE_DONE)
    older = json.dumps(saved_json(page))
    line(page, 1, "translation").fill("Newer.")
    with page.expect_event("dialog") as asked:
        choose(page, "#files", {"older.json": older, "p1.txt": ocr(CAT)})
    asked.value.dismiss()
    expect(page.locator("#notice")).to_contain_text("p1.txt is open already")
    expect_translations(page, "Newer.")
    expect(status(page)).to_have_text(ONE_DONE)


@in_every_browser
def test_a_cbz_is_read_translated_and_lettered(page, server, command, tmp_path):
    pytest.importorskip("rapidocr")
    font = ImageFont.truetype(str(pytest.importorskip("noto_cjk_sans_jp_regular").FONT_PATH), 28)
    original = Image.new("L", (256, 160), 120)
    draw = ImageDraw.Draw(original)
    draw.ellipse((18, 20, 238, 140), "white", "black", 3)
    draw.text((128, 80), THANKS, "black", font, "mm")
    original.save(tmp_path / "page.png")
    (tmp_path / "one.cbz").write_bytes(
        cbz({"1.png": (tmp_path / "page.png").read_bytes(), "2.png": b"damaged", "ComicInfo.xml": "<a/>"})
    )
    open_files(page, {"one.cbz": (tmp_path / "one.cbz").read_bytes()}, 1)
    expect(page.locator("#notice")).to_contain_text("one.cbz, 2.png: this is not a PNG")
    translate_all(page, ONE_DONE)
    expect(line(page, 1, "source")).to_have_value(THANKS)
    line(page, 1, "translation").fill("Hello!")
    page.get_by_label("Lettered", exact=True).check()
    expect(page.locator("#sheet .lettered")).to_be_visible()

    download = downloaded(page, "#save-cbz")
    assert download.name == "one.en.cbz"
    with zipfile.ZipFile(download) as archive:
        lettered = Image.open(io.BytesIO(archive.read("0001-1.png")))
        assert archive.read("ComicInfo.xml") == b"<a/>"
    expect(page.locator("#notice")).to_contain_text("Left out: one.cbz, 2.png")
    assert ImageChops.difference(lettered, original).getbbox()
    shutil.copy(downloaded(page, "#save-json"), tmp_path / "work.json")
    command("translate", "one.cbz", "--from", "ja", "--to", "en", "--translation", "work.json", "-o", "out")
    assert ImageChops.difference(lettered, Image.open(tmp_path / "out" / "1.png")).getbbox() is None

    line(page, 1, "translation").fill("Far too long. " * 60)
    expect(line(page, 1, "status")).to_contain_text(re.compile("would be readable|too long"))
    expect(status(page)).to_contain_text("1 line to check")
    downloaded(page, "#save-cbz")
    expect(page.locator("#notice")).to_contain_text("1.png, line 1: ")

    line(page, 1, "translation").fill("Hello!")
    page.fill("#to", "de")
    expect(page.locator(".region.flagged.in-image > .words")).to_have_css("outline-style", "none")
    assert downloaded(page, "#save-cbz").name == "one.de.cbz"
    expect(page.locator("#notice")).to_contain_text("1 line is still to check")


def test_a_long_chapter_draws_one_page_at_a_time(page, server):
    names = [f"{number}.png" for number in range(1, 41)]
    archive = cbz({name: png(400 + number) for number, name in enumerate(names, 1)})
    open_files(page, {"long.cbz": archive, "long.mokuro": volume({name: ["……"] * 5 for name in names})}, 40)
    translate_all(page, "40 of 40 pages translated · 0 lines to check")
    page.locator("#strip button").last.click()
    expect_image(page, 440)
    assert page.locator("#sheet .region").count() == page.locator("#lines li").count() == 5


def test_a_file_past_its_limit_is_refused_unsent(page, server, tmp_path):
    sent = []
    page.on("request", lambda request: sent.append(request.url))
    for name, mebibytes in [("huge.cbz", 256), ("huge.json", 8)]:
        with (tmp_path / name).open("wb") as file:
            file.truncate(mebibytes * 2**20 + 1)
        page.set_input_files("#files", tmp_path / name)
        expect(page.locator("#notice")).to_contain_text(f"{name} is too large: the limit is {mebibytes} MiB")
    assert not [url for url in sent if "workbench/open" in url]


@in_every_browser
def test_a_tapped_bubble_is_read_and_corrected_on_a_phone(page, server, model, command, tmp_path):
    translation = model.english[RAIN] = "It has been raining since the morning."
    files = {"p1.txt": ocr(RAIN, RAIN).encode(), "p1.png": png(500)}
    open_files(page, files, 1)
    translate_all(page, ONE_DONE)
    for size in ({"width": 915, "height": 360}, PHONE):
        page.set_viewport_size(size)
        page.locator(".region").last.click()
        expect(line(page, 2, "translation")).to_be_focused()
        assert is_in_view(page, line(page, 2, "translation")) and is_in_view(page, page.locator("#frame"))
        assert page.locator("#frame").bounding_box()["y"] < page.locator("#lines li").last.bounding_box()["y"]
        page.click("#undock")
    page.click("#write-tab")
    expect(page.locator("#prompt")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    command("translate", "p1.txt", "--from", "ja", "--to", "en", "-o", "p1.html", policy=model)
    saved = tmp_path / "p1.html.json"
    saved.write_text(saved.read_text().replace(translation, translation * 7))
    command("translate", "p1.txt", "--from", "ja", "--to", "en", "-o", "p1.html")
    page.goto((tmp_path / "p1.html").as_uri())
    page.locator(".region").first.click()
    expect(page.locator("#tip p")).to_have_text([translation * 7, RAIN, ""])
    assert is_in_view(page, page.locator("#tip"))
    page.click("#tip")
    expect(page.locator("#tip")).to_be_hidden()


def test_flagged_lines_are_stepped_through_on_a_phone_without_scrolling(page, server):
    page.set_viewport_size(PHONE)
    open_files(page, {"p1.txt": ocr(UNANSWERED), "p2.txt": ocr(CAT, UNANSWERED)}, 2)
    translate_all(page, "2 of 2 pages translated · 2 lines to check")
    page.click("#next-flag")
    assert is_in_view(page, page.locator("#dock-next"))
    page.click("#dock-next")
    expect(line(page, 2, "translation")).to_be_focused()
    expect(page.locator(".region.chosen")).to_be_in_viewport()


def test_every_control_is_reached_by_tab(page, server):
    open_files(page, {"p1.txt": ocr(CAT), "p2.txt": ocr(DOG)}, 2)
    for tab, keys in [("translate", "Shift"), ("write", "ArrowLeft")]:
        page.press("#translate-tab", keys)
        expect(page.locator(f"#{tab}")).to_be_visible()
        page.evaluate("window.reached = new Set()")
        page.evaluate("document.addEventListener('focusin', ({ target }) => reached.add(target))")
        # The row of pages repeats their menu, and arrows move among the views.
        controls = page.locator(f"#{tab} :is(button, input, textarea, select):not(#strip *, .choice :not(:checked))")
        missed = "(all) => all.filter((one) => one.checkVisibility() && !reached.has(one)).map(({ id }) => id)"
        for _ in range(50):
            if controls.evaluate_all(missed):  # past the last, Firefox would give the focus to its own toolbar
                page.keyboard.press("Tab")
                page.evaluate("new Promise(requestAnimationFrame)")  # a line's controls appear once it has the focus
        assert controls.evaluate_all(missed) == []
