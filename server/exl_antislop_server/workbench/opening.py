"""Opens what a translator drops on the page: an image, a CBZ, an OCR file, saved work, a glossary or a font."""

import base64
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from exl_antislop import limits
from exl_antislop.errors import InvalidFile, InvalidRequest
from exl_antislop.files import NamedBytes, naming_the_file, parse_edited_json, read_text, suffix_of
from exl_antislop.ocr.archives import CHAPTER_SUFFIXES, read_archive
from exl_antislop.ocr.pictures import IMAGE_SUFFIXES, Picture, decode_image, for_a_browser
from exl_antislop.ocr.readers import read_ocr
from exl_antislop.ocr.recognising import Reading
from exl_antislop.translate import load_glossary
from exl_antislop.translate.comics.source_pages import SourcePage, waiting_segments
from exl_antislop.translate.languages import language
from exl_antislop.translate.segments import checksum
from exl_antislop.translate.store.formats import Document, from_json

from ..json_messages import JsonObject
from .messages import for_the_page
from .revising import Languages

FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, *CHAPTER_SUFFIXES, *FONT_SUFFIXES)  # any other file is read as text


def contents_of(upload: Picture, languages: Languages) -> Generator[JsonObject, None, None]:
    """An item for each page, for each file to keep beside them, and for each problem that leaves the rest whole."""
    file, suffix = NamedBytes(upload.name, upload.read()), suffix_of(upload.name)
    if suffix in FONT_SUFFIXES:
        yield _font(file)
    elif suffix in IMAGE_SUFFIXES:
        yield _picture(Picture(file.name, lambda: file.data))
    elif suffix in CHAPTER_SUFFIXES:
        with for_the_page() as warnings, naming_the_file(file):
            archive = read_archive(file.data)
        yield from _problems(warnings)
        yield from (_picture(picture, file.name) for picture in archive.pictures)
        yield from (_other_file(other, file.name) for other in archive.others)
    else:
        with for_the_page() as warnings:
            document = _saved_work(file)
            items = _saved_pages(document) if document else _ocr_pages_or_glossary(file, languages)
        yield from items + _problems(warnings)


def _problems(warnings: list[str]) -> list[JsonObject]:
    return [{"kind": "problem", "message": warning} for warning in dict.fromkeys(warnings)]


def _font(file: NamedBytes) -> JsonObject:
    from exl_antislop.translate.comics.lettering.fonts import Font  # this raises an error that names the extra

    with naming_the_file(file):
        font = Font(file)
    return {"kind": "font", "name": file.name, "family": f"{font.family} {font.face}"}


def _other_file(file: Picture, archive_name: str) -> JsonObject:
    try:
        with naming_the_file(f"{archive_name}, {file.name}"):
            data = file.read()
            limits.check("bytes", len(data), limits.MESSAGE_BYTES)
    except InvalidFile as error:
        return {"kind": "problem", "message": str(error), "is_lost": True}
    return {"kind": "other", "name": file.name, "type": "", "data": base64.b64encode(data).decode()}


def _picture(picture: Picture, archive_name: str | None = None) -> JsonObject:
    try:
        with naming_the_file(f"{archive_name}, {picture.name}" if archive_name else picture.name):
            data = picture.read()
            width, height = decode_image(data).size
            media_type, shown_data = for_a_browser(data)
    except InvalidFile as error:
        return {"kind": "problem", "message": str(error), "is_lost": archive_name is not None}
    image = {"type": media_type, "data": base64.b64encode(shown_data).decode(), "width": width, "height": height}
    return {"kind": "picture", "name": picture.name, "input": checksum(data), **image}


def _ocr_pages_or_glossary(file: NamedBytes, languages: Languages) -> list[JsonObject]:
    try:
        sources = [SourcePage(file.name, Path(), page) for page in read_ocr(file)]
    except InvalidFile as error:
        with suppress(InvalidFile):
            if "no known OCR format" in str(error) and (terms := terms_in(file, languages)):
                return [{"kind": "glossary", "terms": terms}]
        raise
    return [_ocr_page(source, language(languages.source_language).code) for source in sources]


def terms_in(file: NamedBytes, languages: Languages) -> list[JsonObject]:
    """A glossary file's terms."""
    return [term._asdict() for term in load_glossary(file, **languages.model_dump()).with_notes()]


def _saved_work(file: NamedBytes) -> Document | None:
    with naming_the_file(file):
        text = read_text(file)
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


def _ocr_page(source: SourcePage, language_code: str | None) -> JsonObject:
    notes = {"image": source.page.image} if source.page.image else {}
    units = waiting_lines(Reading(source.page.regions), language_code)
    return {"kind": "ocr", "notes": {**notes, **source.notes}, "units": units}


def waiting_lines(reading: Reading, language_code: str | None) -> JsonObject:
    """A page's untranslated lines for each unit, `line` and `block`."""
    return {
        unit: [segment.fields for segment in waiting_segments(reading, unit, language_code)]
        for unit in ("line", "block")
    }
