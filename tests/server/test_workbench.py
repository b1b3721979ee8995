"""The page's routes, as a client that is not the page may call them."""

import base64
import graphlib
import io
import json
import re
import zipfile
from pathlib import Path

import httpx
import pytest
from PIL import Image, ImageDraw

import exl_antislop_server
from exl_antislop.translate import Translation
from exl_antislop.translate.segments import Segment
from tests.browser import blank_png
from tests.ocr.test_pictures import saved
from tests.scripted import Wants

LANGUAGES = {"source_language": "ja", "target_language": "en"}


def post(server, route, fields, files=(), **options):
    head = json.dumps({"names": [name for name, _ in files]} | fields).encode()
    parts = [("fields", ("fields", head)), *(("file", ("file", data)) for _, data in files)]
    return httpx.post(f"{server.http}/workbench/{route}", files=parts, timeout=60, **options)


def events(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n") if line]


def test_every_route_needs_the_key(serve):
    server = serve(Wants("ok"), api_key="secret")
    assert httpx.get(f"{server.http}/workbench/about").status_code == 401
    for route in ("bans", "glossary", "open", "review", "recognise", "letter", "pack"):
        assert post(server, route, {}).status_code == 401
    assert post(server, "bans", {"text": "a"}, headers={"x-api-key": "secret"}).json()["phrases"] == {"a": 0}


def test_a_misshapen_or_large_request_is_refused_with_its_cause(serve, monkeypatch):
    server = serve(Wants("ok"))
    url = f"{server.http}/workbench/bans"
    refusals = {
        "multipart form": httpx.post(url, json={"text": "a"}),
        "cannot be read": httpx.post(url, content=b"x", headers={"content-type": "multipart/form-data; boundary=b"}),
        "Content-Length": httpx.post(url, content=iter([b"x"])),
        "text is required": post(server, "bans", {}),
        "names must be": post(server, "bans", {"text": "", "names": ["a"]}),
        "expected one file": post(server, "open", LANGUAGES),
        "big.txt is too large": post(server, "open", LANGUAGES, [("big.txt", b" " * (8 * 2**20 + 1))]),
        "not a PNG": post(server, "letter", LANGUAGES | {"lines": []}, [("a.png", b"no image")]),
        "terms.json: ": post(server, "glossary", LANGUAGES, [("terms.json", b"{")]),
    }
    monkeypatch.setattr("exl_antislop_server.http.uploads.UPLOAD_BYTES", 100)
    refusals["the upload is too large"] = post(server, "pack", {}, [("a.png", b"x" * 100)])
    for cause, response in refusals.items():
        assert response.status_code in (400, 413) and cause in response.json()["error"]["message"]


def test_a_files_name_is_never_a_path(serve, tmp_path):
    server = serve(Wants("ok"))
    name = str(tmp_path / "page.png")
    (item,) = events(post(server, "open", LANGUAGES, [(name, blank_png(30, 20))]))
    assert (item["name"], item["width"], item["height"]) == (name, 30, 20) and not list(tmp_path.iterdir())
    (tmp_path / "list.txt").write_text("on the server")
    for listed in (str(tmp_path / "list.txt"), "builtin"):
        assert post(server, "bans", {"text": ""}, [(listed, b"sent")]).json()["phrases"] == {"sent": 0}
    packed = post(server, "pack", {"pages": 2}, [("../b.jpg", b"1"), ("c\\a.png", b"2")]).content
    assert zipfile.ZipFile(io.BytesIO(packed)).namelist() == ["0001-b.jpg", "0002-a.png"]


@pytest.mark.parametrize("phrase", ["# one", "1. two", "a = 0.5", "x,0", "/r/", '"quoted"', "[1, 2]", "a\\b", "猫、"])
def test_any_phrase_can_be_added_to_any_box(serve, phrase):
    server = serve(Wants("ok"))
    for text, held in [("", {}), ("old = 0.25\n", {"old": 0.25}), ('[["old", 0.25]]', {"old": 0.25})]:
        box = post(server, "bans", {"text": text, "add": phrase}).json()
        assert (box["phrases"], box["regexes"]) == (held | {phrase: 0}, [])


def test_a_weight_is_a_weight_in_the_box_and_in_a_file_saved_from_it(serve):
    box = post(serve(Wants("ok")), "bans", {"text": "delve = 0,5"}, [("a.txt", b"moonlit = 0.25\nrealm")]).json()
    assert box["phrases"] == {"delve": 0.5, "moonlit": 0.25, "realm": 0}


def test_a_line_is_reviewed_as_the_command_line_would_take_it(serve):
    def line(source, translation, /, **changes):
        return {**Segment.of(Translation([[0, 0], [9, 9]], source, translation, "ok")).fields, **changes}

    lines = [line("Marie fait un achat.", "Marie shops."), line("Un chat.", "A pet."), line("Un", "One", source="Deux")]
    lines.append(line("Un", "One", source="Deux", status="edited"))
    fields = {"source_language": "fr", "target_language": "en", "glossary": [["chat", "cat"]], "lines": lines}
    reviews = post(serve(Wants("ok")), "review", fields).json()["lines"]
    assert [review["status"] for review in reviews] == ["ok", "ok", "waiting", "edited"]
    assert [review["lacks_a_term"] for review in reviews] == [False, True, False, False]


def test_saved_work_is_known_however_it_was_edited(serve):
    server = serve(Wants("ok"))
    region = "{polygon: [[0, 0], [9, 9]], source: '猫', translation: 'A cat', status: 'ok',}"
    text = f"// mine\r\n{{version: 1, pages: [{{regions: [{region}]}}]}}"
    _, page = events(post(server, "open", LANGUAGES, [("work.txt", text.encode("utf-16"))]))
    assert [line["translation"] for line in page["lines"]] == ["A cat"]
    (failure,) = events(post(server, "open", LANGUAGES, [("new.json", text.replace("1,", "2,").encode())]))
    assert failure["error"]["message"].startswith("new.json: it has format version 2")


def test_no_message_advises_a_flag(serve, monkeypatch):
    pytest.importorskip("rapidocr")
    server, page = serve(Wants("ok")), ("a.png", blank_png(200, 100))
    line = {"polygon": [[20, 20], [180, 80]], "source": "猫", "translation": "Cat \U00013000", "status": "ok"}
    monkeypatch.setattr("shutil.which", lambda program: None)
    replies = {
        "save it as UTF-8": post(server, "open", LANGUAGES, [("a.txt", "猫がいる".encode("cp932"))]),
        "is a preset": post(server, "bans", {"text": ""}, [("a.json", b'{"banned_strings": ["delve"], "temp": 1}')]),
        "Drop a font": post(server, "letter", LANGUAGES | {"lines": [line]}, [page]),
        "tesseract-ocr-kor": post(server, "recognise", LANGUAGES | {"source_language": "ko"}, [page]),
    }
    for advice, reply in replies.items():
        assert advice in reply.text and " --" not in reply.text


@pytest.mark.parametrize("name", ["Space Mono", "mine.ttf"])
def test_a_dropped_font_letters_the_page(serve, name):
    font = pytest.importorskip("pymupdf_fonts").myfont("spacemo")
    server = serve(Wants("ok"))
    (item,) = events(post(server, "open", LANGUAGES, [("mine.ttf", font)]))
    assert item["family"] == "Space Mono Regular"
    line = {"polygon": [[20, 20], [180, 80]], "source": "猫", "translation": "Cat", "status": "ok"}
    fields = LANGUAGES | {"lines": [line | {"style": {"font": name}}]}
    page = ("a.png", blank_png(200, 100))
    assert "drop its file here" in post(server, "letter", fields, [page]).json()["problems"][0]["message"]
    lettered = post(server, "letter", fields, [page, ("mine.ttf", font)]).json()
    assert not lettered["problems"] and 0 < lettered["boxes"]["0"][0] < 100 < lettered["boxes"]["0"][2]


@pytest.mark.parametrize("vertical", [False, True])
def test_the_box_that_a_person_moves_is_as_large_as_its_bubble_allows(serve, vertical):
    page = Image.new("L", (400, 300), 150)
    ImageDraw.Draw(page).rectangle((100, 80, 300, 220), "white", "black", 3)
    line = {"polygon": [[150, 130], [250, 170]], "source": "猫", "translation": "Hi", "status": "ok"}
    fields = LANGUAGES | {"lines": [line | {"style": {"vertical": vertical}}]}
    reply = post(serve(Wants("ok")), "letter", fields, [("a.png", saved(page))]).json()
    left, top, right, bottom = reply["boxes"]["0"]
    assert 100 < left < 125 and 80 < top < 105 and 275 < right < 300 and 195 < bottom < 220


def test_a_bubble_that_a_webtoons_cut_runs_through_is_lettered_on_both_slices(serve):
    strip = Image.new("L", (300, 400), 150)
    ImageDraw.Draw(strip).ellipse((40, 120, 260, 280), "white", "black", 3)
    slices = [(f"{top}.png", saved(strip.crop((0, top, 300, top + 200)))) for top in (0, 200)]
    line = {"polygon": [[90, 160], [210, 236]], "source": "猫", "translation": "One\nTwo", "status": "ok"}
    reply = post(serve(Wants("ok")), "letter", LANGUAGES | {"above": [line], "lines": []}, slices).json()
    inside = Image.open(io.BytesIO(base64.b64decode(reply["data"]))).crop((100, 0, 200, 50))
    assert reply["name"] == "200.png" and inside.getextrema() == (0, 255)


def test_the_pages_scripts_import_one_way():
    folder = Path(exl_antislop_server.__file__).parent / "page"
    imports = {
        path: {
            (path.parent / name).resolve(strict=True) for name in re.findall(r'from "(\..*)";', path.read_text("utf-8"))
        }
        for path in folder.resolve().glob("*/*.js")
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 20
    assert all(other.parent.name in ("core", path.parent.name) for path in imports for other in imports[path])
