"""Opens what a translator drops on the page: an image, a CBZ, an OCR file or a saved translation."""

import base64
from collections.abc import Generator
from pathlib import Path

from exl_antislop import limits
from exl_antislop.errors import InvalidFile, InvalidRequest
from exl_antislop.files import naming_the_file, parse_edited_json, read_text, suffix_of
from exl_antislop.ocr.archives import CHAPTER_SUFFIXES
from exl_antislop.ocr.pictures import IMAGE_SUFFIXES, decode_image, for_a_browser
from exl_antislop.ocr.recognising import Reading
from exl_antislop.translate.languages import language
from exl_antislop.translate.sheets import Sheet, sheets_of_file, waiting_segments
from exl_antislop.translate.store.formats import Document, from_json

from ..json_messages import JsonObject
from .sent_files import SentFile, on_disk, reading

PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, *CHAPTER_SUFFIXES)  # any other file is read as text


def contents_of(file: SentFile, language_code: str | None) -> Generator[JsonObject, None, None]:
    """An item for each page, and for each problem that leaves the other pages whole."""
    if suffix_of(file.name) not in PICTURE_SUFFIXES:
        yield from _text_pages(file, language_code)
        return
    with on_disk(file) as path:
        sheets = sheets_of_file(path, None).sheets
        for sheet in sheets:
            is_the_file = sheet.title == path.name
            yield _picture(sheet, file.name, None if is_the_file else sheet.page.image)


def _picture(sheet: Sheet, file_name: str, member: str | None) -> JsonObject:
    assert sheet.picture
    try:
        with naming_the_file(f"{file_name}, {member}" if member else file_name):
            data = sheet.picture.read()
            width, height = decode_image(data).size
            media_type, shown_data = for_a_browser(data)
    except InvalidFile as error:
        return {"kind": "problem", "message": str(error)}
    image = {"type": media_type, "data": base64.b64encode(shown_data).decode(), "width": width, "height": height}
    return {"kind": "picture", "name": member or file_name, "input": sheet.checksum, **image}


def _text_pages(file: SentFile, language_code: str | None) -> list[JsonObject]:
    warnings: list[str] = []
    with reading(file, warnings) as path:
        document = _saved_work(path)
        if document:
            items = _saved_pages(document)
        else:
            items = [_ocr_page(sheet, language_code) for sheet in sheets_of_file(path, None).sheets]
    return items + [{"kind": "problem", "message": warning} for warning in dict.fromkeys(warnings)]


def _saved_work(path: Path) -> Document | None:
    with naming_the_file(path):
        text = read_text(path)
        try:
            value = parse_edited_json(text)
        except InvalidRequest:  # the OCR readers take other text, and say what is wrong with broken JSON
            return None
        match value:
            case {"version": _, "pages": [{"regions": _}, *_]}:
                return from_json(text)
    return None


def _saved_pages(document: Document) -> list[JsonObject]:
    items: list[JsonObject] = [{"kind": "notes", "notes": document.notes, "codes": _codes_of(document)}]
    for page in document.pages:
        limits.check("regions", len(page.segments), limits.REGIONS)
        lines = [segment.fields for segment in page.segments] if page.is_read else None
        items.append({"kind": "saved", "notes": page.notes, "lines": lines})
    return items


def _codes_of(document: Document) -> JsonObject:
    """Its languages as a person types them: `en` for English."""
    codes: JsonObject = {}
    match document.notes.get("made_for"):
        case {"from": str(source), "to": str(target)}:
            for side, name in (("from", source[:59]), ("to", target[:59])):
                code = language(name).code
                codes[side] = code if code and language(code).name == name else name
    return codes


def _ocr_page(sheet: Sheet, language_code: str | None) -> JsonObject:
    notes = {"image": sheet.page.image} if sheet.page.image else {}
    units = waiting_lines(Reading(sheet.page.regions), language_code)
    return {"kind": "ocr", "notes": {**notes, **sheet.notes}, "units": units}


def waiting_lines(reading: Reading, language_code: str | None) -> JsonObject:
    """A page's untranslated lines for each unit, `line` and `block`."""
    return {
        unit: [segment.fields for segment in waiting_segments(reading, unit, language_code)]
        for unit in ("line", "block")
    }
