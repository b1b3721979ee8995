"""Letters the translated pages of a run, and reports what a person should look at."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidFile
from ..files import naming_the_file
from ..ocr.pictures import Picture, decode_image
from ..progress import progress_bar
from .editions import FinishedPage
from .images import ImageFinder
from .output import TranslatedPage
from .sheets import Sheet

if TYPE_CHECKING:
    from .lettering import Letterer

logger = logging.getLogger("exl_antislop")


def pictures_of(sheets: Sequence[Sheet]) -> list[Picture | None]:
    """Each sheet's image, if there is one. If any two share a name, all are numbered."""
    finders = {sheet.source: ImageFinder(sheet.source) for sheet in sheets}
    pictures = [sheet.picture or finders[sheet.source].picture_of(sheet.page.image) for sheet in sheets]
    names = [picture.name.casefold() for picture in pictures if picture]
    if len(set(names)) == len(names):
        return pictures
    return [
        picture and picture._replace(name=f"{number:04}-{Path(picture.name).name}")
        for number, picture in enumerate(pictures, 1)
    ]


class Finisher:
    """`errors` counts the pages and bubbles that could not be lettered through a fault of an image or the font."""

    def __init__(self, letterer: "Letterer") -> None:
        self._letterer = letterer
        self._reported: set[tuple[str, int]] = set()
        self.errors = 0

    def pages(
        self, sheets: Sequence[Sheet], pictures: Sequence[Picture | None], pages: Sequence[TranslatedPage]
    ) -> Iterator[FinishedPage]:
        """Each page whose image can be had, one at a time."""
        with progress_bar("Lettering") as report:
            for done, (sheet, picture, page) in enumerate(zip(sheets, pictures, pages, strict=True)):
                report(done, len(sheets))
                if picture is None:
                    logger.error("No image lies beside %s, so it is left out", sheet.title)
                    self.errors += 1
                elif finished := self.page(sheet.title, picture, page):
                    yield finished

    def page(self, title: str, picture: Picture, page: TranslatedPage) -> FinishedPage | None:
        """A damaged image is passed on as it is, since a viewer may still show some of it."""
        original = None
        try:
            with naming_the_file(title):
                original = picture.read()
                lettered = self._letterer.letter(decode_image(original), page.regions)
        except InvalidFile as error:
            self.errors += 1
            if page.is_finished:  # else it was reported when it was read
                self._report(title, -1, str(error))
            return None if original is None else FinishedPage(picture.name, original, None)
        for problem in lettered.problems:
            self.errors += problem.is_error
            text = page.regions[problem.region].translation[:60]
            self._report(title, problem.region, f"{title}: check {text!r} ({problem.message})")
        return FinishedPage(picture.name, original, lettered)

    def _report(self, title: str, region: int, message: str) -> None:
        """Once, although a page is lettered again for the overlay."""
        if (title, region) not in self._reported:
            self._reported.add((title, region))
            logger.warning("%s", message)
