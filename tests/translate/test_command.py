import json
from pathlib import Path

import pytest
from PIL import Image

from tests.browser import blank_png
from tests.ocr.samples import QUADS, SAMPLES, TEXTS
from tests.release.recordings import assert_holds
from tests.scripted import Answers
from tests.server.harness import Server
from tests.translate.test_translator import Translates

JA_EN = ("--from", "ja", "--to", "en")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def test_json_and_text_output_locally_and_through_a_server(command, make_engine):
    write("page.tsv", SAMPLES["tesseract"])
    local = command("translate", "page.tsv", *JA_EN, policy=Translates({}))
    regions = [
        {"polygon": q, "source": t, "translation": "Fine.", "status": "ok"} for t, q in zip(TEXTS, QUADS, strict=True)
    ]
    assert_holds(json.loads(local.out), {"version": 1, "pages": [{"regions": regions}]})
    with Server(make_engine(Translates({}))) as server:
        assert command("translate", "page.tsv", *JA_EN, "--server", server.ws).out == local.out
        text = command("translate", "page.tsv", *JA_EN, "--server", server.ws, "--format", "text").out
    assert text == f"Fine.\n{QUADS[0]}\nFine.\n{QUADS[1]}\n"


@pytest.mark.parametrize(("form", "suffix"), [("json", "json"), ("text", "txt")])
def test_a_folder_resumes_and_keeps_the_users_edits(command, form, suffix):
    for name in ("p2.json", "p10.json"):
        write(f"book/{name}", SAMPLES["rapidocr"].replace("hi", name))
    write("book/notes.txt", "not OCR")
    Path("book/p2.png").write_bytes(blank_png(9, 9))
    arguments = ("translate", "book", *JA_EN, "--format", form)
    failed = command(*arguments, policy=Answers(lambda prompt: 1 / 0 if 'said, "p10' in prompt else " Fine."))
    saved = Path(f"book-en/p2.en.{suffix}")
    assert failed.code == 1 and list(Path("book-en").iterdir()) == [saved]

    edited = saved.read_text("utf-8").replace("Fine.", "My own words")
    saved.write_text(edited, encoding="utf-8-sig")
    policy = Translates({})
    resumed = command(*arguments, policy=policy)
    assert resumed.code == 1 and "notes.txt: no known OCR format" in resumed.err
    assert saved.read_text("utf-8-sig") == edited and Path(f"book-en/p10.en.{suffix}").exists()
    assert len(policy.prompts) == 2 and all("今日は\nEnglish: My own words" in prompt for prompt in policy.prompts)


def test_version_1_output_opens_without_a_model_and_a_later_version_is_left_alone(command):
    write("book/p.txt", f"猫\n{QUADS[0]}")
    region = f'{{"polygon": {QUADS[0]}, "source": "犬", "translation": "Kept", "status": "ok"}}'
    write("book-en/p.txt.en.json", f'{{"version": 1, "pages": [{{"regions": [{region}]}}]}}')
    result = command("translate", "book", *JA_EN, "--overlay", "--model", "missing")
    assert (
        result.code == 0
        and "now has other text" in result.err
        and "Kept" in Path("book-en/overlay.html").read_text("utf-8")
    )
    write("book-en/p.txt.en.json", '{"version": 2}')
    assert "format version 2" in command("translate", "book", *JA_EN).err


def test_a_finished_volume_with_an_empty_page_needs_no_model(command):
    write("book/Label.txt", SAMPLES["ppocrlabel"] + "\nc.png\t[]")
    command("translate", "book", *JA_EN, "-o", "book/out", policy=Translates({}))
    assert command("translate", "book", *JA_EN, "-o", "book/out", "--model", "missing").code == 0
    assert len(list(Path("book/out").iterdir())) == 2


def label_file(*images):
    lines = (f"{image}\t{json.dumps([{'transcription': f'猫{image}', 'points': QUADS[0]}])}" for image in images)
    write("book/Label.txt", "\n".join(lines))


def test_a_volume_is_saved_page_by_page_and_survives_an_inserted_page(command):
    label_file("b.png", "scans/c.png")
    command("translate", "book", *JA_EN, "-o", "book/out", policy=Translates({}))
    label_file("a.png", "b.png", "scans/c.png")
    result = command("translate", "book", *JA_EN, "-o", "book/out", policy=Translates({}))
    assert result.code == 0 and "1 translated, 2 kept" in result.err
    saved = {path.name: json.loads(path.read_bytes())["pages"][0]["image"] for path in Path("book/out").iterdir()}
    assert saved == {
        "Label.txt.a.en.json": "a.png",
        "Label.txt.b.en.json": "b.png",
        "Label.txt.c.en.json": "scans/c.png",
    }


def test_pages_whose_images_share_a_name_are_numbered(command):
    label_file("one/a.png", "two/A.png")
    command("translate", "book", *JA_EN, policy=Translates({}))
    assert {path.name for path in Path("book-en").iterdir()} == {"Label.txt.0001.en.json", "Label.txt.0002.en.json"}


def test_a_broken_edit_or_image_does_not_stop_the_other_pages(command):
    for name in ("p1.txt", "p2.txt"):
        write(f"book/{name}", SAMPLES["lines"])
    write("book/p2.png", "")
    write("book-en/p1.txt.en.json", '{"He said "hi""}')
    result = command("translate", "book", *JA_EN, "--overlay", policy=Translates({}))
    assert result.code == 1 and "p1.txt.en.json: not valid JSON" in result.err and "not a PNG" in result.err
    assert Path("book-en/p1.txt.en.json").read_text() == '{"He said "hi""}'
    assert all("Fine." in Path("book-en", name).read_text("utf-8") for name in ("p2.txt.en.json", "overlay.html"))


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "gif", "bmp"])
def test_an_images_type_comes_from_its_content(command, kind):
    write("page.txt", "")
    Image.new("RGB", (9, 9)).save("page.png", kind)
    command("translate", "page.txt", *JA_EN, "--overlay")
    assert f"data:image/{kind};base64," in Path("page.en.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "page.txt"], "also an input"),
        (["-o", "out.json", "--overlay", "out.json"], "would both be written"),
        (["--overlay", "--image", "page.txt"], "not a PNG"),
        (["--server", "ws://127.0.0.1:1", "--slots", "2"], "--slots does not apply with --server"),
        (["--redo", "flagged"], "--redo needs a translation that was saved"),
        (["--font", "page.txt"], "--font is for lettered pages"),
        (["--translation", "saved.json"], "--translation is for lettered pages"),
        (["-o", "out.cbz"], "no image lies beside it"),
        (["-o", "out.cbz", "--format", "text"], "--format text does not apply"),
        (["--glossary", "missing.csv"], "missing.csv: No such file"),
    ],
)
def test_mistakes_are_caught_before_the_model_loads(command, arguments, message):
    write("page.txt", SAMPLES["lines"])
    result = command("translate", "page.txt", *JA_EN, *arguments)
    assert result.code == 1 and message in result.err


def test_the_overlay_fits_text_and_keeps_markup_as_text(command, page):
    markup = "</script><script>window.broken=1</script>/* pages */"
    boxes = [[[10, 10], [300, 10], [300, 60], [10, 60]], [[340, 10], [370, 10], [370, 280], [340, 280]]]
    write("page.json", json.dumps([[boxes[0], markup], [boxes[1], "今日は天気が良い"]]))
    Path("page.png").write_bytes(blank_png(420, 300))
    policy = Translates({markup: "", "今日は天気が良い": " Wonderful weather today"})
    command("translate", "page.json", *JA_EN, "--overlay", policy=policy)
    Path("page.png").unlink()
    page.goto(Path("page.en.html").resolve().as_uri())
    page.hover(".region >> nth=1")
    assert page.locator("#tip p").all_text_contents() == ["Wonderful weather today", "今日は天気が良い", ""]
    assert page.locator(".region.flagged .words").all_text_contents() == [markup]
    assert page.locator(".words.vertical").count() == 0
    assert page.evaluate("window.broken") is None and page.locator("img").evaluate("image => image.naturalWidth") == 420
    overflow = "words => words.map(w => Math.max(w.scrollWidth - w.clientWidth, w.scrollHeight - w.clientHeight))"
    assert max(page.locator(".words").evaluate_all(overflow)) <= 2
