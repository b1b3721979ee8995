"""Matches saved pages to today's sheets, which may have been renumbered, replaced or removed."""

from collections.abc import Mapping
from dataclasses import replace

from ..errors import InvalidFile
from .output import TranslatedPage
from .sheets import Sheet


def following_their_sheets(
    pages: Mapping[object, TranslatedPage], keys: Mapping[Sheet, object]
) -> dict[object, TranslatedPage]:
    """Each page under the key of the sheet that it was made from, where its `input` checksum tells.

    A page whose sheet has changed is dropped, so that it is made again. One that a person may have edited never is.
    """
    checksums = {key: _checksum(sheet) for sheet, key in keys.items()}
    loose = {key: page for key, page in pages.items() if _is_loose(page, key, checksums)}
    placed = {key: page for key, page in pages.items() if key not in loose}
    for sheet, key in keys.items():
        if key in placed and placed[key].is_finished:
            continue
        for old_key, page in loose.items():
            if page.notes["input"] == checksums[key]:
                name = {"image": sheet.page.image} if sheet.page.image else {}
                placed[key] = replace(loose.pop(old_key), notes={**page.notes, **name})
                break
    for key, page in loose.items():
        may_come_back = isinstance(key, str) and key not in checksums  # its image is only missing
        if may_come_back or any(not entry.is_the_models or entry.has_new_source for entry in page.entries):
            placed[("displaced", key) if key in placed else key] = page
    return placed


def _is_loose(page: TranslatedPage, key: object, checksums: Mapping[object, str | None]) -> bool:
    if not isinstance(page.notes.get("input"), str):
        return False
    return key not in checksums or checksums[key] not in (None, page.notes["input"])


def _checksum(sheet: Sheet) -> str | None:
    try:
        return sheet.checksum
    except InvalidFile:  # it is reported when it is needed
        return None
