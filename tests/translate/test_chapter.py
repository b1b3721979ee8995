"""The command from images to lettered pages. Most tests use one small bubble, which OCR reads quickly."""

import base64
import io
import json
import sys
import threading
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from exl_antislop.ocr.recognising import Recogniser
from exl_antislop.translate import read_ocr
from exl_antislop.translate.comics.lettering import Letterer
from tests.ocr.drawn_pages import draw_page
from tests.ocr.test_pictures import FORMS, saved, zipped
from tests.translate.test_command import JA_EN, write
from tests.translate.test_translator import Translates

PAGE = draw_page(3)
SPEECH = next(speech for speech in PAGE.speeches if speech.english == "Where is the cat?")
BUBBLE = PAGE.image.crop(SPEECH.box)
NO_MODEL = ("--model", "missing")


@pytest.fixture(autouse=True)
def one_recogniser(monkeypatch):
    monkeypatch.setattr("exl_antislop.ocr.recognising.Recogniser", _recogniser)


_recogniser = cache(Recogniser)


def knows():
    return Translates({speech.text: f" {speech.english}" for speech in PAGE.speeches})


def pages_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("L"))


def regions_in(path):
    return [page["regions"] for page in json.loads(Path(path).read_bytes())["pages"]]


def test_a_cbz_becomes_a_lettered_cbz_and_an_edit_is_lettered_without_a_model(command):
    Path("ch.cbz").write_bytes(zipped({"10.png": saved(BUBBLE), "9.png": saved(PAGE.image), "ComicInfo.xml": "<a/>"}))
    assert command("translate", "ch.cbz", *JA_EN, "-o", "out.cbz", policy=knows()).code == 0
    first = pages_in("out.cbz")
    assert list(first) == ["9.png", "10.png", "ComicInfo.xml"]
    translations = [region["translation"] for region in regions_in("out.cbz.json")[0]]
    assert translations == [speech.english for speech in PAGE.speeches]
    changed = pixels(first["9.png"]) != np.asarray(PAGE.image)
    assert changed.any() and not changed[~np.asarray(PAGE.inside)].any()

    edited = Path("out.cbz.json").read_text("utf-8").replace(SPEECH.english, "Edited words")
    write("out.cbz.json", edited)
    _recogniser.cache_clear()
    assert command("translate", "ch.cbz", *JA_EN, "-o", "out.cbz", *NO_MODEL).code == 0
    assert _recogniser.cache_info().misses == 0 and Path("out.cbz.json").read_text("utf-8") == edited
    reading = _recogniser("en").read(Image.open(io.BytesIO(pages_in("out.cbz")["10.png"])))
    assert " ".join(region.text for region in reading.regions) == "Edited words"


def test_a_later_page_is_read_and_an_earlier_one_lettered_while_the_model_translates(command, monkeypatch):
    """Each of the two meets the model at a barrier, which breaks if one has to wait for the other to finish."""
    speeches, model = [PAGE.speeches[number] for number in (0, 1, 4)], knows()  # none is an example in the prompt
    images = [PAGE.image.crop(speech.box) for speech in speeches]
    with_reading, with_lettering = threading.Barrier(2, timeout=100), threading.Barrier(2, timeout=100)
    awaited = {speeches[0].text: with_reading, speeches[2].text: with_lettering}
    read_slice, letter, answer = Recogniser.read_slice, Letterer.letter, model.answer

    def read_meeting(self, above, image, below):
        if image.tobytes() == images[2].tobytes():
            with_reading.wait()
        return read_slice(self, above, image, below)

    def letter_meeting(self, image, *more, **options):
        if image.tobytes() == images[0].tobytes():
            with_lettering.wait()
        return letter(self, image, *more, **options)

    def answer_meeting(prompt):
        for source in [source for source in awaited if source in prompt]:
            awaited.pop(source).wait()
        return answer(prompt)

    monkeypatch.setattr(Recogniser, "read_slice", read_meeting)
    monkeypatch.setattr(Letterer, "letter", letter_meeting)
    model.answer = answer_meeting
    Path("ch.cbz").write_bytes(zipped({f"{number}.png": saved(image) for number, image in enumerate(images)}))
    assert command("translate", "ch.cbz", *JA_EN, "-o", "out.cbz", policy=model).code == 0
    assert not awaited and not with_reading.broken and not with_lettering.broken
    assert [page[0]["translation"] for page in regions_in("out.cbz.json")] == [speech.english for speech in speeches]


def test_unusual_images_are_lettered_upright_and_a_bad_page_costs_only_itself(command):
    files = {f"{name}.jpg": FORMS[name](BUBBLE) for name in ("16-bit PNG", "CMYK", "EXIF-rotated")}
    files["Damaged.jpg"] = files["CMYK.jpg"][:900]
    Path("ch.cbz").write_bytes(zipped(files))
    result = command("translate", "ch.cbz", *JA_EN, policy=knows())
    assert result.code == 1 and result.err.count("ch.cbz, Damaged.jpg: this image is damaged") == 1
    assert [len(regions) for regions in regions_in("ch.en.cbz.json")] == [1, 1, 0, 1]
    pages = pages_in("ch.en.cbz")
    assert pages.pop("Damaged.jpg") == files["Damaged.jpg"]
    assert [pixels(data).shape for data in pages.values()] == [(BUBBLE.height, BUBBLE.width)] * 3

    Path("ch.cbz").write_bytes(zipped({**files, "Damaged.jpg": files["CMYK.jpg"]}))
    assert "1 translated, 3 kept" in command("translate", "ch.cbz", *JA_EN, policy=knows()).err


def test_an_archive_that_leaves_its_folder_writes_nothing(command):
    Path("ch.cbz").write_bytes(zipped({"../p.png": saved(BUBBLE)}))
    result = command("translate", "ch.cbz", *JA_EN, "-o", "out/pages")
    assert (
        result.code == 1 and "leaves the archive's folder" in result.err and list(Path().iterdir()) == [Path("ch.cbz")]
    )


def test_a_folder_of_images_becomes_one_and_a_retouched_page_is_kept(command):
    write("ch/credits.txt", "Scanned by us")
    for name in ("p1.jpg", "p2.png"):
        BUBBLE.save(f"ch/{name}")
    assert command("translate", "ch", *JA_EN, policy=knows()).code == 0
    assert {path.name for path in Path("ch-en").glob("[!.]*")} == {"p1.jpg", "p2.png", "translation.json"}
    Path("ch-en/p1.jpg").write_bytes(b"retouched")
    result = command("translate", "ch", *JA_EN, *NO_MODEL)
    assert "p1.jpg was retouched" in result.err and "p2.png was" not in result.err
    assert Path("ch-en/p1.jpg").read_bytes() == b"retouched"
    assert "the original pages are in this folder" in command("translate", "ch", *JA_EN, "-o", "ch").err


def test_a_folder_of_chapters_is_translated_chapter_by_chapter_or_only_cleaned(command):
    Path("book").mkdir()
    Path("book/1.cbz").write_bytes(b"damaged")
    Path("book/2.cbz").write_bytes(zipped({"p.png": saved(BUBBLE)}))
    result = command("translate", "book", *JA_EN, "--clean", *NO_MODEL)
    assert result.code == 1 and "1.cbz" in result.err and regions_in("book-en/2.cbz.json")[0][0]["status"] == "waiting"
    assert (pixels(pages_in("book-en/2.cbz")["p.png"]) < 99).sum() < (np.asarray(BUBBLE) < 99).sum()
    command("translate", "book", *JA_EN, policy=knows())
    assert regions_in("book-en/2.cbz.json")[0][0]["translation"] == SPEECH.english


def test_one_image_gives_json_and_saved_json_can_be_lettered(command):
    BUBBLE.save("p.png")
    printed = command("translate", "p.png", *JA_EN, policy=knows()).out
    assert [region["source"] for region in json.loads(printed)["pages"][0]["regions"]] == [SPEECH.text]
    write("work.json", printed)
    assert command("translate", "p.png", *JA_EN, "-o", "out.png", "--translation", "work.json", *NO_MODEL).code == 0
    assert (np.asarray(Image.open("out.png")) != np.asarray(BUBBLE)).any()
    assert "pages are written as" in command("translate", "p.png", *JA_EN, "-o", "out.pdf").err
    write("fr.json", json.dumps({**json.loads(printed), "made_for": {"from": "Japanese", "to": "French"}}))
    assert "other languages" in command("translate", "p.png", *JA_EN, "-o", "out.png", "--translation", "fr.json").err
    Path("theirs.cbz").write_bytes(b"someone's")
    assert "made by another program" in command("translate", "p.png", *JA_EN, "-o", "theirs.cbz").err
    assert "also an input" in command("translate", "p.png", *JA_EN, "-o", "p.png").err


def mokuro_volume():
    block = {"vertical": True, "lines": [SPEECH.text[:2], SPEECH.text[2:]], "lines_coords": SPEECH.columns}
    page = {"img_width": 840, "img_height": 1188, "blocks": [block]}
    write("manga/vol1.mokuro", json.dumps({"pages": [{**page, "img_path": "001.png"}]}))
    Path("manga/_ocr").mkdir()
    write("manga/_ocr/vol1/001.json", json.dumps(page))
    Path("manga/vol1.cbz").write_bytes(zipped({"001.png": saved(PAGE.image)}))


def test_a_mokuro_folder_gives_each_page_once(command):
    mokuro_volume()
    command("translate", "manga", *JA_EN, "--unit", "block", policy=knows())
    assert [path.name for path in Path("manga-en").rglob("*")] == ["vol1.mokuro.en.json"]


def test_a_mokuro_volume_is_lettered_from_its_archive_or_written_as_one(command):
    mokuro_volume()
    assert command("translate", "manga/vol1.mokuro", *JA_EN, "-o", "out.cbz", policy=knows()).code == 0
    rows, columns = np.nonzero(pixels(pages_in("out.cbz")["001.png"]) != np.asarray(PAGE.image))
    assert SPEECH.box.top < rows.min() < rows.max() < SPEECH.box.bottom and SPEECH.box.left < columns.min()

    command("translate", "manga/vol1.mokuro", *JA_EN, "-o", "en.mokuro", "--translation", "out.cbz.json", *NO_MODEL)
    volume = json.loads(Path("en.mokuro").read_bytes())
    assert all(volume[name] for name in ("version", "title", "title_uuid", "volume", "volume_uuid"))
    assert set(volume["pages"][0]) == {"version", "img_width", "img_height", "img_path", "blocks"}
    (page,) = read_ocr("en.mokuro")
    assert page.image == "001.png" and " ".join(region.text for region in page.regions) == SPEECH.english


def test_the_overlay_shows_the_lettered_page(command, page):
    mokuro_volume()
    command("translate", "manga/vol1.mokuro", *JA_EN, "-o", "out.png", "--overlay", policy=knows())
    page.goto(Path("out.html").resolve().as_uri())
    shown = base64.b64decode(page.locator("img.lettered").get_attribute("src").partition(",")[2])
    assert shown == Path("out.png").read_bytes()
    page.hover(".region")
    assert page.locator("#tip p").first.text_content() == SPEECH.english
    page.check("#original")
    assert page.locator("img >> visible=true").get_attribute("alt") == "The original page"


def test_without_the_extra_lettering_says_how_to_get_it_and_the_overlay_does_without(command, monkeypatch):
    mokuro_volume()
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.delitem(sys.modules, "exl_antislop.translate.comics.lettering", raising=False)
    volume = ("translate", "manga/vol1.mokuro", *JA_EN, "--unit", "block")
    assert 'pip install ".[ocr]"' in command(*volume, "-o", "out.cbz", *NO_MODEL).err
    assert command(*volume, "--overlay", "look.html", policy=knows()).code == 0
    assert SPEECH.english in Path("look.html").read_text("utf-8")
