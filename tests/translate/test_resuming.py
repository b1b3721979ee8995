"""Saved work follows its source text, whatever happens between runs and during them."""

import itertools
import json
import random
import re
import shutil
import threading
from pathlib import Path

import pytest

from exl_antislop import AntislopError
from exl_antislop.translate import translate_file
from exl_antislop.translate.matching import match_items
from exl_antislop.translate.store import store
from tests.release.recordings import STORED
from tests.translate.samples import Table


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def run(name, model=None, **options):
    model = model or Table(str.upper)
    translate_file(model, name, "fr", "en", output=f"out-{name}", text=name.endswith(".txt"), **options)
    return model.asked


def write(name, text):
    Path(name).write_text(text, "utf-8")


def read(name):
    return Path(name).read_text("utf-8")


def edit(name, old, new):
    assert old in read(name)
    write(name, read(name).replace(old, new, 1))


def test_equal_items_follow_their_neighbours():
    assert match_items("aybyc", "ycnay") == {0: 3, 1: 4, 3: 0, 4: 1}
    assert match_items("yy", "y", hints=([1, 2], [2])) == {0: 1}


def test_a_patch_costs_only_its_new_lines_and_an_edit_follows_its_source():
    write("a.txt", "un\ndeux\ntrois\nquatre\n")
    run("a.txt")
    edit("out-a.txt", "DEUX", "Mine")
    write("a.txt", "zéro\nun\ndeux\nquatre\n")
    assert run("a.txt") == ["zéro"] and read("out-a.txt") == "ZÉRO\nUN\nMine\nQUATRE\n"

    write("a.txt", "zéro\nun\nquatre\n")
    assert run("a.txt") == [] and read("out-a.txt") == "ZÉRO\nUN\nQUATRE\n" and "Mine" in read("out-a.txt.1.bak")
    write("a.txt", "deux\nzéro\nun\nquatre\n")
    assert run("a.txt") == [] and read("out-a.txt") == "Mine\nZÉRO\nUN\nQUATRE\n"


def test_an_edit_of_a_reworded_text_is_flagged_until_it_is_edited_again():
    write("a.txt", "un\nle chat est ici\ntrois\n")
    run("a.txt")
    edit("out-a.txt", "LE CHAT EST ICI", "Mine")
    write("a.txt", "un\nautre chose\nle chat était ici\ntrois\n")
    for status in ("outdated", "outdated", "edited"):
        if status == "edited":
            edit("out-a.txt", "Mine", "Mine now")
        (page,) = translate_file(Table(str.upper), "a.txt", "fr", "en", output="out-a.txt", text=True, redo="all").pages
        assert page[2].status == status and page[2].translation.startswith("Mine") and page[1].status == "ok"


SRT = "1\n00:00:01,000 --> 00:00:02,000\nun\n\n2\n00:00:03,000 --> 00:00:04,000\ndeux\n"


def test_the_sources_new_times_win_and_otherwise_the_outputs_stay():
    write("a.srt", SRT)
    run("a.srt")
    edit("a.srt", "01,000", "01,500")
    assert run("a.srt") == [] and read("out-a.srt") == read("a.srt").upper() and not list(Path().glob("*.bak"))
    edit("out-a.srt", "04,000", "09,000")
    run("a.srt", redo="all")
    assert "09,000" in read("out-a.srt")
    edit("a.srt", "01,500", "01,700")
    run("a.srt")
    assert read("out-a.srt") == read("a.srt").upper() and "09,000" in read("out-a.srt.1.bak")


def test_an_output_whose_lines_were_shifted_is_left_alone():
    write("a.txt", "un\ndeux\ntrois\nquatre\n")
    run("a.txt")
    write("out-a.txt", "DEUX\nTROIS\nQUATRE\nmore\n")
    with pytest.raises(AntislopError, match="in other places"):
        run("a.txt")


def test_the_last_releases_record_still_tells_an_edit_from_the_models_work():
    shutil.copytree(STORED / "lines", ".", dirs_exist_ok=True)
    assert run("a.txt") == ["quatre"] and read("out-a.txt") == "One\nMine\nThree\nQUATRE\n"
    write("a.txt", "zéro\n" + read("a.txt"))
    run("a.txt", redo="all")
    assert read("out-a.txt") == "ZÉRO\nUN\nMine\nTROIS\nQUATRE\n"


def test_a_long_file_is_written_no_more_often_than_a_short_one(monkeypatch):
    writes = []
    monkeypatch.setattr(store, "_UNSAVED_SECONDS", 1e9)
    monkeypatch.setattr(store, "write_file", lambda file: writes.append(file))
    write("a.txt", "mot\n" * 3200)
    run("a.txt")
    assert len(writes) <= 41


def test_scenes_are_translated_at_once_and_a_scenes_pages_in_turn():
    for name in "ab":
        Path("game").mkdir(exist_ok=True)
        write(f"game/{name}.txt", "".join(f"{name} {number}\n" for number in range(25)))
    both = threading.Barrier(2, timeout=30)
    model = Table(lambda text: [both.wait(), text.upper()][1])
    assert translate_file(model, "game", "fr", "en", text=True, parallel=3).translated == 50
    assert [text for text in model.asked if text[0] == "b"] == read("game/b.txt").splitlines()


def as_lines(texts):
    return "".join(f"{text}\n" for text in texts)


def as_srt(texts):
    return "".join(f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{text}\n\n" for n, text in enumerate(texts))


def as_po(texts):
    return "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in texts)


def as_pages(texts):
    return json.dumps([[[[[0, 0], [9, 9]], text]] for text in texts])


def as_one_page(texts):
    return json.dumps([[[[[0, 20 * row], [9, 20 * row + 9]], text] for row, text in enumerate(texts)]])


# How a source is written, and where an output has each translation.
FORMATS = {
    "a.txt": (as_lines, r"(?m)^(.+)$"),
    "a.srt": (as_srt, r"900\n(.*)"),
    "a.po": (as_po, r'msgstr "(.*)"'),
    "a.json": (as_pages, r'"translation": "([^"]*)"'),
    "page.json": (as_one_page, r'"translation": "([^"]*)"'),
}


class Translator:
    """A person who edits, patches the source, interrupts and redoes, and remembers each edit by its source."""

    def __init__(self, name, rng, monkeypatch):
        self.name, self.output, self.rng, self.monkeypatch = name, Path(f"out-{name}"), rng, monkeypatch
        self.render, self.pattern = FORMATS[name]
        self.numbers = itertools.count()
        self.sources = [self.new_text() for _ in range(rng.randint(8, 24))]
        self.removed, self.edits = [], {}
        write(name, self.render(self.sources))

    def new_text(self):
        return "".join(self.rng.choices("abcdefghijklmnopqrstuvwxy", k=12))

    def places(self):
        """Each translation in the output, by its source. Subtitles and lines stand in their sources' order."""
        text = self.output.read_text("utf-8")
        found = list(re.finditer(self.pattern, text))
        named = re.findall(r'(?:msgid|"source":) "([^"]*)"', text)
        return dict(zip(named or self.sources, found, strict=True)) if found else {}

    def edit(self):
        if self.output.exists() and (places := self.places()):
            source = self.rng.choice(sorted(places))
            self.edits[source], place = f"Mine {next(self.numbers)}", places[source]
            write(self.output, place.string[: place.start(1)] + self.edits[source] + place.string[place.end(1) :])

    def patch(self):
        rng, sources = self.rng, self.sources
        for _ in range(rng.randint(1, 2)):
            self.removed.append(sources.pop(rng.randrange(len(sources))))
            for _ in range(rng.randint(len(sources) < 8, 2)):
                text = self.removed.pop(rng.randrange(len(self.removed))) if self.removed and rng.random() < 0.5 else ""
                sources.insert(rng.randint(0, len(sources)), text or self.new_text())
        write(self.name, self.render(sources))

    def run(self, is_interrupted):
        """An interruption is Ctrl-C in the model, or a kill as any file is moved into place."""
        rng, replace = self.rng, Path.replace
        moves_left = rng.randint(0, 8) if is_interrupted and rng.random() < 0.5 else 10**9

        def answer(text):
            if rng.random() < 0.1:
                self.edit()
            if is_interrupted and rng.random() < 0.1:
                raise KeyboardInterrupt
            return text.upper()

        def replace_until_killed(path, target):
            nonlocal moves_left
            if (moves_left := moves_left - 1) < 0:
                raise SystemExit
            return replace(path, target)

        model = Table(answer)
        translate = model.translate
        model.translate = lambda *given, **named: list(translate(*given, **named))  # edits never race with a write
        with self.monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_until_killed)
            try:
                run(self.name, model, redo=rng.choice([[], ["all"]]))
            except (KeyboardInterrupt, SystemExit):
                assert is_interrupted


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("seed", range(5, 10))
def test_no_edit_is_ever_lost_or_moved(name, seed, monkeypatch):
    person = Translator(name, rng := random.Random(seed), monkeypatch)
    for _ in range(6):
        person.run(is_interrupted=True)
        person.run(is_interrupted=rng.random() < 0.7)
        run(name)
        found = {source: place[1] for source, place in person.places().items() if source in person.sources}
        assert found == {source: person.edits.get(source, source.upper()) for source in person.sources}
        for _ in range(rng.randint(0, 3)):
            person.edit()
        person.patch()
