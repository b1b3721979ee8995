"""Letters a chapter's pages one by one. A bubble that a webtoon's cut runs through is lettered on both slices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from PIL import Image, ImageChops

from ....errors import AntislopError
from ....ocr.pages import Translation, bounds, moved
from ....ocr.pictures import Picture, decode_image
from ....ocr.strips import continues, seam
from .letterer import Lettered, Letterer

Regions = Sequence[Translation]


class ChapterLetterer:
    """`image(index)` is a page as it was, decoded."""

    def __init__(self, letterer: Letterer, pictures: Sequence[Picture | None]) -> None:
        self._letterer = letterer
        self._pictures = pictures
        self.image = lru_cache(maxsize=3)(self._decoded)

    def _decoded(self, index: int) -> Image.Image:
        picture = self._pictures[index]
        assert picture
        return decode_image(picture.read())

    def letter(self, index: int, above: Regions, regions: Regions, below: Regions) -> Lettered:
        """The page with its own regions. Layers that reach in from its neighbours have negative indices."""
        result = Lettered(self.image(index).copy(), {}, {}, [])
        waiting = set(range(len(regions)))
        if (above or regions) and self._is_joined(index - 1):
            waiting -= self._letter_seam(result, index - 1, above, regions, is_upper=False)
        if (regions or below) and self._is_joined(index):
            waiting -= self._letter_seam(result, index, regions, below, is_upper=True)
        own = self._letterer.letter(result.cleaned, regions, only=waiting)
        layouts, layers = own.layouts | result.layouts, own.layers | result.layers
        return Lettered(own.cleaned, layouts, layers, sorted(own.problems + result.problems))

    def _is_joined(self, index: int) -> bool:
        """Whether this slice runs on into the next."""
        if not (0 <= index < len(self._pictures) - 1 and all(self._pictures[index : index + 2])):
            return False
        try:
            return continues(self.image(index), self.image(index + 1))
        except (AntislopError, OSError):  # it is reported in its own turn
            return False

    def _letter_seam(self, result: Lettered, index: int, upper: Regions, lower: Regions, is_upper: bool) -> set[int]:
        """Add one slice's half of what lies on the cut below `index`, and say which of its regions those are."""
        first = self.image(index)
        joined, cut = seam(first, self.image(index + 1), reach=first.width)
        shifts = cut - first.height, cut
        both = [_lowered(region, shift) for page, shift in zip((upper, lower), shifts, strict=True) for region in page]
        boxes = [bounds(*region.outlines) for region in both]
        on_the_cut = {number for number, box in enumerate(boxes) if box.top < cut < box.bottom}
        if not on_the_cut:
            return set()
        lettered = self._letterer.letter(joined, both, only=on_the_cut)
        shift = shifts[not is_upper]
        own = range(len(upper)) if is_upper else range(len(upper), len(both))
        erased = ImageChops.difference(joined, lettered.cleaned).convert("L").point(lambda level: 255 * (level > 0))
        result.cleaned.paste(lettered.cleaned, (0, -shift), erased)
        for number, layer in lettered.layers.items():
            key = number - own.start if number in own else -1 - len(result.layers)
            result.layers[key] = layer._replace(top=layer.top - shift)
        for number in set(own) & set(lettered.layouts):
            x, y = lettered.layouts[number].centre
            # Its area lies partly on the other slice.
            result.layouts[number - own.start] = lettered.layouts[number]._replace(centre=(x, y - shift), area=None)
        for problem in lettered.problems:
            if problem.region in own:
                result.problems.append(problem._replace(region=problem.region - own.start))
        return {number - own.start for number in on_the_cut if number in own}


def _lowered(region: Translation, distance: int) -> Translation:
    style = region.style
    if style.box:
        left, top, right, bottom = style.box
        style = style.model_copy(update={"box": (left, top + distance, right, bottom + distance)})
    polygons = [moved(polygon, 0, distance) for polygon in region.polygons]
    return replace(region, polygon=moved(region.polygon, 0, distance), polygons=polygons, style=style)
