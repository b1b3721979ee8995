"""Writing chapters whose text is known, so no OCR and no model is needed."""

import errno
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from psd_tools import PSDImage

from exl_antislop import AntislopError
from exl_antislop.ocr.pages import Translation, moved
from exl_antislop.ocr.pictures import Picture
from exl_antislop.translate.comics.export import ChapterExport, ComicOptions
from tests.ocr.test_pictures import saved
from tests.translate.test_lettering import COLUMN, SOURCE, changed, column_on

BUBBLE = (130, 70, 270, 330)
PAGE = column_on("grey", BUBBLE).crop((0, 0, 400, 400))
HELLO = Translation(COLUMN, SOURCE, "Hello there, my friend", "ok")


def files(contents):
    return [Picture(name, lambda data=data: data) for name, data in contents.items()]


def export(path, contents, pages=None, others=None, **options):
    with ChapterExport(path, files(contents), "en", ComicOptions(**options), files(others or {})) as chapter:
        return chapter.write(pages or [[HELLO]] * len(contents))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def opened(data):
    return Image.open(io.BytesIO(data))


def test_pages_keep_their_format_and_their_size_unless_another_is_asked_for(tmp_path):
    grainy = column_on(Image.effect_noise((400, 400), 30).convert("RGB"), BUBBLE)
    contents = {"a.jpeg": saved(grainy, "JPEG", quality=60), "b.webp": saved(PAGE, "WEBP"), "c.bmp": saved(PAGE, "BMP")}
    contents["no text.jpg"] = contents["a.jpeg"]
    export(tmp_path / "a.cbz", contents, [[HELLO]] * 3 + [[]])
    written = members(tmp_path / "a.cbz")
    formats = {name: opened(data).format for name, data in written.items()}
    assert formats == {"a.jpeg": "JPEG", "b.webp": "WEBP", "c.png": "PNG", "no text.jpg": "JPEG"}
    assert written["no text.jpg"] == contents["a.jpeg"] != written["a.jpeg"]
    assert len(written["a.jpeg"]) < 1.1 * len(contents["a.jpeg"])
    export(tmp_path / "a.cbz", contents, image_format="webp")
    assert {opened(data).format for data in members(tmp_path / "a.cbz").values()} == {"WEBP"}


def test_a_page_is_in_a_folder_once_whatever_format_it_had_and_a_retouched_one_stays(tmp_path):
    contents = dict.fromkeys(["1.jpg", "2.jpg"], saved(PAGE, "JPEG"))
    export(tmp_path, contents, image_format="png")
    (tmp_path / "2.png").write_bytes(b"retouched")
    export(tmp_path, contents)
    assert sorted(path.name for path in tmp_path.glob("[12]*")) == ["1.jpg", "2.png"]
    assert (tmp_path / "2.png").read_bytes() == b"retouched"


def test_cleaned_pages_have_no_text_even_where_the_model_failed(tmp_path):
    export(tmp_path / "a.png", {"a.png": saved(PAGE)}, [[replace(HELLO, status="truncated")]], clean=True)
    assert Image.open(tmp_path / "a.png").crop((170, 110, 230, 290)).convert("L").getextrema() == (255, 255)


def test_a_psd_has_the_original_the_cleaned_page_and_a_layer_for_each_bubble(tmp_path):
    for name in ("a.psd", "a.png"):
        export(tmp_path / name, {"a.png": saved(PAGE)})
    original, cleaned, text = PSDImage.open(tmp_path / "a.psd")
    assert [layer.name for layer in (original, cleaned, text)] == ["Original", "Cleaned", HELLO.translation]
    assert (
        not changed(original.topil().convert("RGB"), PAGE).any() and changed(cleaned.topil().convert("RGB"), PAGE).any()
    )
    assert text.left < 200 < text.right and text.top < 200 < text.bottom
    assert not changed(Image.open(tmp_path / "a.psd").convert("RGB"), Image.open(tmp_path / "a.png")).any()


@pytest.mark.parametrize("cut", [170, 230])
def test_a_bubble_that_is_cut_between_two_slices_is_lettered_as_if_it_were_whole(tmp_path, cut):
    whole = column_on("grey", BUBBLE).crop((0, -300, 400, 700))
    cut += 300
    hello = replace(HELLO, polygon=moved(COLUMN, 0, 300))
    export(tmp_path / "whole.png", {"a.png": saved(whole)}, [[hello]])
    slices = {"1.png": saved(whole.crop((0, 0, 400, cut))), "2.png": saved(whole.crop((0, cut, 400, 1000)))}
    pages = [[hello], []] if cut > 500 else [[], [replace(hello, polygon=moved(hello.polygon, 0, -cut))]]
    assert export(tmp_path / "a.cbz", slices, pages) == 0
    joined = np.concatenate([opened(data) for data in members(tmp_path / "a.cbz").values()])
    assert (joined == np.asarray(Image.open(tmp_path / "whole.png"))).all()


def test_other_files_are_kept_and_a_page_that_cannot_be_read_is_reported(tmp_path, caplog):
    others = {"ComicInfo.xml": b"<a/>", "p2.jxl": b"jxl"}
    assert export(tmp_path / "a.cbz", {"a.png": saved(PAGE)}, others=others) == 1
    assert members(tmp_path / "a.cbz").items() >= others.items() and "p2.jxl cannot be read" in caplog.text


def test_an_edit_made_after_a_page_was_prepared_is_what_is_written(tmp_path):
    contents = dict.fromkeys(["1.png", "2.png"], saved(PAGE))
    edited = [[replace(HELLO, translation="Edited")], []]
    with ChapterExport(tmp_path / "a.cbz", files(contents), "en", ComicOptions()) as chapter:
        chapter.prepare(0, [HELLO])
        chapter.prepare(1, [])
        chapter.write(edited)
    export(tmp_path / "b.cbz", contents, edited)
    assert members(tmp_path / "a.cbz") == members(tmp_path / "b.cbz")


def test_a_run_that_dies_just_after_the_rename_still_knows_its_own_file(tmp_path, monkeypatch):
    def rename_and_fail(source, target):
        source.rename(target)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(AntislopError, match="No space"):
        patch.setattr(Path, "replace", rename_and_fail)
        export(tmp_path / "a.cbz", {"a.png": saved(PAGE)})
    assert (tmp_path / "a.cbz").exists() and export(tmp_path / "a.cbz", {"a.png": saved(PAGE)}, capitals=True) == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.png", {"image_format": "jpeg"}, "does not fit"),
        ("a.gif", {}, "one page can be written as"),
        ("a.mokuro", {"clean": True}, "holds no images"),
        ("a.cbz", {"clean": True, "capitals": True}, "letters nothing"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, name, options, message):
    with pytest.raises(AntislopError, match=message):
        export(tmp_path / name, {"a.png": saved(PAGE)}, **options)
