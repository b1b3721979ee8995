import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from exl_antislop import AntislopError, limits
from exl_antislop.ocr.archives import read_archive
from exl_antislop.ocr.pictures import decode_image

# Dark at the top left, mid grey at the top right, and white below.
PAGE = np.kron(np.array([[20, 128], [255, 255], [255, 255]], np.uint8), np.ones((16, 16), np.uint8))


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def sideways(image):
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    return saved(image.rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def transparent(image):
    return saved(Image.merge("LA", (Image.new("L", image.size), image.point(lambda level: 255 - level))))


FORMS = {
    "CMYK": lambda image: saved(image.convert("CMYK"), "JPEG", quality=95),
    "16-bit PNG": lambda image: saved(Image.fromarray(np.asarray(image).astype(np.uint16) * 257)),
    "16-bit TIFF": lambda image: saved(Image.fromarray(np.asarray(image).astype(np.uint16) * 257), "TIFF"),
    "EXIF-rotated": sideways,
    "transparent": transparent,
    "palette": lambda image: saved(image.convert("P"), "GIF"),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_image_is_read_as_a_viewer_shows_it(form):
    image = decode_image(FORMS[form](Image.fromarray(PAGE)))
    assert image.mode in ("L", "RGB") and image.getexif().get(0x0112) is None
    assert np.abs(np.asarray(image.convert("L")).astype(int) - PAGE).max() <= 3


def png_that_claims(width, height):
    data = saved(Image.new("1", (8, 8)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a PNG"),
        (saved(Image.effect_noise((99, 99), 50), "JPEG")[:2000], "damaged"),
        (saved(Image.effect_noise((99, 99), 50))[:2000], "damaged"),
        (png_that_claims(10_000, 10_000), "too many pixels: 100,000,000, and the limit is 80,000,000"),
        (png_that_claims(90_000, 90_000), "too many pixels"),
        (saved(Image.new("L", (9, 9)), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))]), "several pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_says_why(data, message):
    with pytest.raises(AntislopError, match=message):
        decode_image(data)


def test_an_archives_pages_come_in_natural_order_without_its_litter():
    names = ["ch/p10.png", "ch\\p2.PNG", "./ch/p1.jpg", "__MACOSX/ch/._p1.jpg", "ch/.x.png", "a.txt", "ComicInfo.xml"]
    archive = read_archive(zipped({name: name for name in names}))
    assert [picture.name for picture in archive.pictures] == ["ch/p1.jpg", "ch/p2.PNG", "ch/p10.png"]
    assert archive.pictures[2].read() == b"ch/p10.png" and archive.others[1].read() == b"ComicInfo.xml"


@pytest.mark.parametrize("name", ["../p.png", "a/../../p.png", "/tmp/p.png", "..\\p.png", "C:\\p.png", "C:p.png"])
def test_a_path_that_leaves_the_archive_is_refused(name):
    with pytest.raises(AntislopError, match="leaves the archive's folder"):
        read_archive(zipped({"fine.png": "", name: ""}))


def claiming_size(data, size):
    """Rewrite the unpacked size of each file in the archive's directory."""
    head, *entries = data.split(b"PK\x01\x02")
    return b"PK\x01\x02".join([head, *(entry[:20] + struct.pack("<I", size) + entry[24:] for entry in entries)])


def test_unpacking_is_bounded_whatever_the_headers_say():
    data = zipped({"a.png": bytes(100_000), "b.png": b""})
    with pytest.raises(AntislopError, match=f"the limit is {limits.ARCHIVE_BYTES:,}"):
        read_archive(claiming_size(data, 3 * 2**30))
    with pytest.raises(AntislopError, match=f"the limit is {limits.FILE_BYTES:,}"):
        read_archive(claiming_size(data, 2**30)).pictures[0].read()
    with pytest.raises(AntislopError, match="damaged in the archive"):
        read_archive(claiming_size(data, 10)).pictures[0].read()
    with pytest.raises(AntislopError, match="not packed with Deflate"):
        read_archive(zipped({"a.png": b"a"}, zipfile.ZIP_BZIP2)).pictures[0].read()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Rar!\x1a\x07\x00", "RAR"),
        (zipped({"a.png": "a"})[:-30], "not a whole ZIP"),
        (zipped({"a.txt": ""}), "no images"),
    ],
    ids=["rar", "cut", "empty"],
)
def test_a_bad_archive_says_why(data, message):
    with pytest.raises(AntislopError, match=message):
        read_archive(data)
