"""The files that the docs suppose a reader to have. Each is made only for a block that names it."""

import json
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pymupdf_fonts
from PIL import Image

from benchmarks.models import english_text
from tests.docs.pages import ROOT
from tests.translate.samples import TEXT_FILES

EXAMPLES = ROOT / "examples"


def _text(content):
    return lambda path: path.write_text(content, "utf-8")


def _copy(example):
    return lambda path: shutil.copy(EXAMPLES / example, path)


def _folder(files):
    def make(path):
        path.mkdir()
        for name, make_file in files.items():
            make_file(path / name)

    return make


def _panel(path):
    """One panel, since the OCR's time goes by the area."""
    Image.open(EXAMPLES / "comic.png").crop((20, 20, 540, 395)).save(path, "PNG")


def _chapter(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("001.png", "w") as page:
        _panel(page)


def _mokuro_volume(path):
    outline = [[60, 70], [330, 70], [330, 112], [60, 112]]
    block = {"box": [60, 70, 330, 112], "vertical": False, "lines": ["猫が好きです。"], "lines_coords": [outline]}
    page = {"img_path": "001.png", "img_width": 520, "img_height": 375, "blocks": [block]}
    path.write_text(json.dumps({"version": "0.2.1", "pages": [page]}), "utf-8")


def _font(path):
    path.write_bytes(pymupdf_fonts.myfont("figo"))


SAMPLE_FILES = {
    "chapter.cbz": _chapter,
    "volume/": _folder({"001.png": _panel}),
    "volume.mokuro": _mokuro_volume,
    "comic.ttf": _font,
    "episode.ass": _text(TEXT_FILES["a.ass"]),
    "messages.pot": _text('msgid "The cat is hungry."\nmsgstr ""\n'),
    "www/data": _folder({name: _text(TEXT_FILES[name]) for name in ("Map001.json", "System.json")}),
    "game/tl/english": _folder({"script.rpy": _text(TEXT_FILES["a.rpy"])}),
    "lines.txt": _text("猫が好きです。\n"),
    "names.txt": _text("凛->Rin #female\n"),
    "lists/romance.txt": _text("heart skipped a beat\n"),
    "novels/": _folder({"novel.txt": _text(english_text()[:50_000])}),
    "prompts.jsonl": _copy("prompts.jsonl"),
    "before.jsonl": _text('{"text": "It was a testament to the sea."}\n'),
    "after.jsonl": _text('{"text": "It was proof of the sea."}\n'),
}


@contextmanager
def sample_files(text):
    """For a while, put the files that `text` reads into the working folder, unless an earlier block wrote them."""
    made = []
    for name, make in SAMPLE_FILES.items():
        before, named, _ = text.replace('"', " ").partition(f" {name}")
        if named and not before.endswith((" -o", " >")) and not Path(name).exists():
            made.append(Path(name))
            made[-1].parent.mkdir(parents=True, exist_ok=True)
            make(made[-1])
    yield
    for path in made:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
