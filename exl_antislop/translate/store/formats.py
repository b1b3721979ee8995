"""Translated pages as JSON or as text-and-polygon lines, and back."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import InvalidFile, shown
from ...files import JsonPath, json_tokens, parse_edited_json, to_json
from ...ocr.formats.polygon_lines import polygon_on, text_and_polygon_lines
from ..segments import Segment, TranslatedPage
from ..status import Status

VERSION = 1  # readers pass over fields that they do not know, so an optional one needs no new version
_COMMENTS = "//"  # the field in which a region, a page or the file carries its comments while it is open


@dataclass
class Document:
    """A file's pages. `notes` are its other fields, such as `made_for`."""

    pages: list[TranslatedPage]
    notes: Mapping[str, object] = field(default_factory=dict)


def as_json(document: Document) -> str:
    """A region a line, so that the file is easy to edit and to compare."""
    written = []
    for page in document.pages:
        regions = [_object(segment.fields, "    ") for segment in page.segments]
        written.append(_object(page.notes, "  ", f'"regions": [{",".join(regions)}\n  ]'))
    return _object({"version": VERSION, **document.notes}, "", f'"pages": [{",".join(written)}\n]')[1:] + "\n"


def _object(fields: Mapping[str, object], indent: str, *last: str) -> str:
    """On a line of its own, below its comments."""
    comments = str(fields[_COMMENTS]).splitlines() if _COMMENTS in fields else []
    members = [f"{to_json(name)}: {to_json(value)}" for name, value in fields.items() if name != _COMMENTS]
    return "".join(f"\n{indent}//{line}" for line in comments) + f"\n{indent}{{{', '.join([*members, *last])}}}"


def from_json(text: str) -> Document:
    """A saved file, with the user's edits and comments."""
    value = parse_edited_json(text)
    match value:
        case {"version": 1, "pages": list()}:
            if "//" in text or "/*" in text:
                _attach_comments(value, text)
            pages = list(map(_page_from, value["pages"]))
            return Document(pages, {name: note for name, note in value.items() if name not in ("version", "pages")})
        case {"version": version} if version != VERSION:
            raise InvalidFile(f"it has format version {shown(version)}, and this release reads version {VERSION}")
    raise InvalidFile("this is not a translation")


def _attach_comments(value: Any, text: str) -> None:
    """A comment goes with the region or page that it is in or beside, or else with the next one."""
    owners: dict[JsonPath, Any] = {(): value}
    for number, page in enumerate(value["pages"]):
        regions = page.get("regions") if isinstance(page, dict) else None
        owners["pages", number] = page
        for index, region in enumerate(regions if isinstance(regions, list) else ()):
            owners["pages", number, "regions", index] = region
    comments: defaultdict[JsonPath, list[str]] = defaultdict(list)
    above: list[str] = []
    owner: JsonPath = ()
    end = -1
    for token in json_tokens(text):
        if token.text[0] != "/":
            owner = next(path for path in (token.path[:4], token.path[:2], ()) if path in owners)
            end = token.start + len(token.text)
            if above:
                comments[owner] += above
                above = []
            continue
        comment = token.text[2:-2] if token.text.startswith("/*") else token.text[2:]
        is_beside = end >= 0 and "\n" not in text[end : token.start]
        (comments[owner] if is_beside else above).append(comment)
    comments[owner] += above
    for path, lines in comments.items():
        if lines and isinstance(owners[path], dict):
            owners[path][_COMMENTS] = "\n".join(lines)


def _page_from(value: object) -> TranslatedPage:
    match value:
        case {"regions": list(regions), **notes} if all(isinstance(item, dict) for item in regions):
            if "input" in notes:
                regions = list(map(_with_typed_status, regions))
            return TranslatedPage(list(map(Segment, regions)), {str(name): note for name, note in notes.items()})
    raise InvalidFile(f"expected a translated page, got {shown(value)}")


def _with_typed_status(fields: dict[str, object]) -> dict[str, object]:
    """The last release's page saved a waiting line as an empty `redo` with no checksum. Text there is a person's."""
    if fields.get("status") != Status.REDO or "checksum" in fields:
        return fields
    return {**fields, "status": Status.EDITED.value} if fields.get("translation") else fields


def as_text(document: Document) -> str:
    """Each translation, then its polygon. A blank line separates pages."""
    written = []
    for page in document.pages:
        lines = []
        for region in page.regions:
            lines += [" ".join(region.translation.splitlines()), json.dumps(region.polygon)]
        written.append("".join(f"{line}\n" for line in lines))
    return "\n".join(written)


def from_text(text: str) -> Document:
    """A saved text file, which records neither sources nor statuses. An empty page counts as unfinished."""
    pairs = iter(text_and_polygon_lines(text))
    pages = [TranslatedPage([], {"unfinished": True})]
    lines = text.rstrip().split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if polygon := polygon_on(line):
            fields = {"polygon": polygon, "source": "", "translation": next(pairs).text, "status": "ok"}
            pages[-1].segments.append(Segment(fields))
        elif not line.strip() and following and polygon_on(following):
            continue  # an empty translation
        elif not line.strip():
            pages.append(TranslatedPage([], {"unfinished": True}))
    return Document(pages)


def with_record(pages: Sequence[TranslatedPage], record: Document) -> Document:
    """A text file's pages, with the sources, statuses and checksums that they had when it was written."""
    restored = list(pages)
    for number, (page, recorded) in enumerate(zip(pages, record.pages, strict=False)):
        unused = list(recorded.segments)
        segments = []
        for segment in page.segments:
            known = next((other for other in unused if other.result.polygon == segment.result.polygon), None)
            if known is None:
                segments.append(segment)
                continue
            unused.remove(known)
            if known.result.translation.split() != segment.result.translation.split():
                known = known.with_fields(translation=segment.result.translation)
            segments.append(known)
        if len(unused) < len(recorded.segments):
            restored[number] = TranslatedPage(segments, recorded.notes)
    return Document(restored, record.notes)


class OutputFormat(NamedTuple):
    """How pages are written and read again. `resembles` tells a broken edit from some other file."""

    suffix: str
    write: Callable[[Document], str]
    read: Callable[[str], Document]
    resembles: Callable[[str], bool]
    keeps_sources: bool


OUTPUT_FORMATS = {
    "json": OutputFormat(".json", as_json, from_json, lambda text: "version" in text and "pages" in text, True),
    "text": OutputFormat(".txt", as_text, from_text, lambda text: any(map(polygon_on, text.split("\n"))), False),
}
