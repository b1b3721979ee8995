"""Chapters in RAR, 7z, EPUB and PDF files, in archives within archives, and in folders."""

import io
import random
import struct
import zlib
from ctypes.util import find_library

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from exl_antislop import AntislopError, limits
from exl_antislop.ocr.archives import chapters_in, read_archive
from exl_antislop.ocr.pictures import decode_image
from tests.ocr.test_pictures import PAGE, saved, zipped

needs_libarchive = pytest.mark.skipif(not find_library("archive"), reason="libarchive is not installed")
JPEG = saved(Image.fromarray(PAGE), "JPEG")


def contents(files):
    return [(file.name, file.read()) for file in files]


def rar(files):
    """RAR 4, with each file stored as it is."""

    def block(kind, flags, body):
        rest = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xFFFF) + rest

    data = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, content in files.items():
        sizes = struct.pack("<IIBI", len(content), len(content), 3, zlib.crc32(content))
        data += block(0x74, 0x8000, sizes + struct.pack("<IBBHI", 0, 20, 0x30, len(name), 0o100644) + name.encode())
        data += content
    return data + block(0x7B, 0, b"")


def seven_zip(files):
    import libarchive

    buffer = io.BytesIO()
    with libarchive.custom_writer(buffer.write, "7zip") as archive:
        for name, content in files.items():
            archive.add_file_from_memory(name, len(content), content)
    return buffer.getvalue()


def epub(**changes):
    xhtml = '<html xmlns="http://www.w3.org/1999/xhtml"><body>&nbsp;{}</body></html>'
    svg = '<svg xmlns="http://www.w3.org/2000/svg" xmlns:l="http://www.w3.org/1999/xlink"><image l:href="{}"/></svg>'
    items = "".join(f'<item id="{name}" href="text/{name}.xhtml"/>' for name in "abc")
    spine = "".join(f'<itemref idref="{name}"/>' for name in "bca")
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="book/p.opf"/></container>',
        "book/p.opf": f'<package xmlns="http://www.idpf.org/2007/opf">{items}<spine>{spine}</spine></package>',
        "book/text/a.xhtml": xhtml.format('<img src="../art/a%20b.png"/>'),
        "book/text/b.xhtml": xhtml.format(svg.format("../art/z.jpg")),
        "book/text/c.xhtml": xhtml.format("A colophon"),
        "book/art/a b.png": "last",
        "book/art/z.jpg": "first",
        "book/art/unused.jpg": "unused",
    }
    return zipped(files | changes, method=0)


def pdf(turned=0):
    with pypdfium2.PdfDocument.new() as document:
        page, image = document.new_page(320, 480), pypdfium2.PdfImage.new(document)
        image.load_jpeg(io.BytesIO(JPEG))
        image.set_matrix(pypdfium2.PdfMatrix().scale(320, 480))
        page.insert_obj(image)
        page.gen_content()
        page.set_rotation(turned)
        document.new_page(100, 200)
        document.save(buffer := io.BytesIO())
    return buffer.getvalue()


@needs_libarchive
@pytest.mark.parametrize("packed", [rar, seven_zip])
def test_rar_and_7z_are_read_whatever_their_name_and_within_the_limits(packed, tmp_path, monkeypatch):
    (tmp_path / "a.cbz").write_bytes(packed({"p10.png": b"ten", "p9.png": b"nine", "ComicInfo.xml": b"<a/>"}))
    archive = read_archive(tmp_path / "a.cbz")
    assert contents(archive.pictures) == [("p9.png", b"nine"), ("p10.png", b"ten")]
    assert contents(archive.others) == [("ComicInfo.xml", b"<a/>")]
    with pytest.raises(AntislopError, match="leaves the archive's folder"):
        read_archive(packed({"../p.png": b"p"}))
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 5)
    with pytest.raises(AntislopError, match="the limit is 5"):
        read_archive(tmp_path / "a.cbz")


def test_an_epub_is_read_in_the_order_of_its_spine(caplog):
    assert contents(read_archive(epub()).pictures) == [("0001.jpg", b"first"), ("0002.png", b"last")]
    assert "c.xhtml in the EPUB has no image" in caplog.text
    with pytest.raises(AntislopError, match=r"a\.xhtml: .* DRM"):
        read_archive(epub(**{"book/text/a.xhtml": b"\x8f\x01"}))


def test_a_pdf_gives_its_scans_untouched_and_renders_other_pages():
    scan, blank = read_archive(pdf()).pictures
    assert (scan.name, scan.read()) == ("0001.jpg", JPEG)
    assert blank.name == "0002.png" and decode_image(blank.read()).size == (1400, 2800)
    turned = np.asarray(decode_image(read_archive(pdf(turned=90)).pictures[0].read()).convert("L"))
    assert turned.shape == (800, 1200) and turned[100, -100] < 40  # the dark corner is now at the top right


def test_every_file_in_an_archive_of_archives_is_a_page_or_is_kept():
    inner = zipped({"1.png": "one", "deeper.zip": zipped({"x.png": ""})})
    archive = read_archive(zipped({"cover.png": "", "ch1.cbz": inner, "p2.jxl": "", "broken.cbz": "?"}))
    assert [picture.name for picture in archive.pictures] == ["ch1/1.png", "cover.png"]
    assert [file.name for file in archive.others] == ["broken.cbz", "ch1/deeper.zip", "p2.jxl"]


def test_a_folders_chapters_are_its_archives_and_its_folders_of_images(tmp_path):
    for name in ("c10.cbz", "c9.pdf", "c9.en.cbz", ".c9.en.cbz.written", "c11/1.png", "cover.jpg", "series.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    assert [path.name for path in chapters_in(tmp_path)] == ["c9.pdf", "c10.cbz", "c11"]
    assert chapters_in(tmp_path / "c11") == []
    (tmp_path / "c10.txt").write_text("Hello\n[[0, 0], [9, 9]]")  # the archives are then the images of OCR results
    assert chapters_in(tmp_path) == []


@pytest.mark.parametrize(
    "make",
    [epub, pdf, pytest.param(lambda: rar({"a.jpg": JPEG, "b.zip": zipped({"c.jpg": ""})}), marks=needs_libarchive)],
)
def test_a_damaged_file_raises_only_our_own_errors(make):
    whole, rng, outcomes = make(), random.Random(1), set()
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            read_archive(bytes(data[: rng.choice([len(data)] * 9 + [len(data) // 2])])).pictures[0].read()
            outcomes.add("read")
        except AntislopError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
