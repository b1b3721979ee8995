"""What a person does on the page."""

import io
import json
import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.browser import BROWSERS, blank_png, downloaded
from tests.scripted import Answers

expect.set_options(timeout=20_000)

in_every_browser = pytest.mark.parametrize("window", BROWSERS, indirect=True)  # other tests run in Chromium

MARKUP = '<img src=x onerror="window.broken=1">'
PHONE = {"width": 375, "height": 740}
ENGLISH = {
    "猫がいる": "There is a cat.",
    "犬が走った": "The dog ran.",
    "雨が降っている": "It is raining.",
    "ありがとう": "Thank you.",
    "ミケは元気だ": "The kitten is well.",
    "誰だお前は": "",  # the model has no answer for this one
}
CAT, DOG, RAIN, THANKS, MIKE, UNANSWERED = ENGLISH


def visit(page, server, tab="write"):
    page.goto(server.http)
    expect(page.locator("#model")).to_contain_text("tokens")
    expect(page.locator("#ban-count")).to_contain_text("phrase")  # else the starter list may arrive in mid-fill
    page.click(f"#{tab}-tab")


def type_into(page, field, keys):
    """For a number, which Playwright cannot fill in Firefox."""
    page.press(field, "ControlOrMeta+A")
    page.keyboard.type(keys)


def in_one_go(page, script):
    """With no frame or queued event between its steps, as a busy browser delivers what a quick typist does."""
    page.evaluate(f"""() => {{
      const press = (key, held) =>
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {{ key, [held]: true, bubbles: true }}));
      const type = (text) => document.execCommand("insertText", false, text);
      {script};
    }}""")


def is_in_view(page, locator):
    place, view = locator.bounding_box(), page.viewport_size
    return 0 <= place["x"] <= view["width"] - place["width"] and 0 <= place["y"] <= view["height"] - place["height"] + 1


def until_idle(page):
    expect(page.locator("#banned .stats")).to_contain_text("seed")
    expect(page.locator("#stop")).to_be_disabled()


def story(page):
    return page.locator("#banned .text")


def saved_json(page):
    return json.loads(downloaded(page, "#save-json").read_bytes())


def choose(page, field, files):
    """`files` maps names to contents."""
    contents = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    page.set_input_files(field, [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()])


def open_files(page, files, pages):
    choose(page, "#files", files)
    expect(page.locator("#page option")).to_have_count(pages)
    expect(status(page)).not_to_contain_text("Opening")


def status(page):
    return page.locator("#translate-status")


def translate_all(page, outcome):
    page.click("#translate-all")
    expect(status(page)).to_have_text(outcome)


def expect_translations(page, *texts):
    expect(page.locator("#lines .translation")).to_have_count(len(texts))
    for field, text in zip(page.locator("#lines .translation").all(), texts, strict=True):
        expect(field).to_have_value(text)


def line(page, number, part):
    return page.locator(f"#lines li:nth-child({number}) .{part}")


def press_on_line(page, number, button):
    line(page, number, "translation").focus()
    line(page, number, button).click()


def drag(page, start, end):
    """Between two points of an image that is 400 pixels wide."""
    sheet = page.locator("#sheet .sheet").bounding_box()
    for (x, y), action in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(sheet["x"] + x * sheet["width"] / 400, sheet["y"] + y * sheet["width"] / 400)
        action()
    page.evaluate("""async () => {
      const { state } = await import("/page/core/state.js");
      do await new Promise(requestAnimationFrame); while (state.dragged);
    }""")


def expect_image(page, width):
    expect(page.locator("#sheet img:not(.lettered)")).to_have_js_property("naturalWidth", width)


def box(index):
    left, top = 20 + 200 * (index % 2), 20 + 110 * index
    return [[left, top], [left + 150, top], [left + 150, top + 36], [left, top + 36]]


def ocr(*texts):
    """A page of text-and-polygon lines, each far enough from the next to be a bubble."""
    return "".join(f"{text}\n{box(index)}\n" for index, text in enumerate(texts))


def volume(texts_by_image):
    """A mokuro volume."""
    pages = []
    for image, texts in texts_by_image.items():
        blocks = [{"lines": [text], "lines_coords": [box(index)]} for index, text in enumerate(texts)]
        pages.append({"img_path": image, "img_width": 400, "img_height": 600, "blocks": blocks})
    return json.dumps({"version": "0.2.1", "pages": pages})


def png(width=400):
    return blank_png(width, 600)


def cbz(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


class Translates(Answers):
    """Answers for the last source in the prompt. A test may change `english`, and read the `prompts`."""

    def __init__(self, **more):
        super().__init__(self._answer)
        self.english, self.prompts = ENGLISH | more, []

    def _answer(self, prompt):
        if prompt not in self.prompts[-1:]:
            self.prompts.append(prompt)
        return self.english[re.findall("|".join(map(re.escape, self.english)), prompt)[-1]]
