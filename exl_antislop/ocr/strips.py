"""A webtoon is one long strip, cut into slices wherever a height was reached: also through bubbles."""

import numpy as np
from PIL import Image

_LEAST_DETAIL = 0.5  # grey levels by which a row that holds anything differs from its own median, on average
_LIKENESS = 0.6  # of that detail; rows on the two sides of a cut differ by less


def continues(upper: Image.Image, lower: Image.Image) -> bool:
    """Whether something that is drawn runs from one image on into the next."""
    if upper.width != lower.width:
        return False
    last, first = _row(upper, upper.height - 1), _row(lower, 0)
    detail = max(np.abs(row - np.median(row)).mean() for row in (last, first))
    return bool(detail > _LEAST_DETAIL and np.abs(last - first).mean() < _LIKENESS * detail)


def _row(image: Image.Image, y: int) -> np.ndarray:
    """Blurred, so that a slanting line meets itself in the next row."""
    row = np.asarray(image.crop((0, y, image.width, y + 1)).convert("L"), dtype=np.float32)[0]
    return np.convolve(np.pad(row, 7, mode="edge"), np.full(15, 1 / 15), mode="valid")


def seam(upper: Image.Image, lower: Image.Image, reach: int) -> tuple[Image.Image, int]:
    """What lies within `reach` pixels of the cut between two slices, as one image, and the cut's y in it."""
    above, below = min(reach, upper.height), min(reach, lower.height)
    joined = Image.new(upper.mode if upper.mode == lower.mode else "RGB", (upper.width, above + below))
    joined.paste(upper, (0, above - upper.height))
    joined.paste(lower, (0, above))
    return joined, above
