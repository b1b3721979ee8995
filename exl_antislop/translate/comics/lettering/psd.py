"""A page as a layered Photoshop file, for those who finish it by hand."""

import io
from collections.abc import Sequence

from PIL import Image

from ....errors import InvalidFile, import_extra
from ....ocr.pages import Translation
from .letterer import Lettered

_LONGEST_SIDE = 30_000
_LONGEST_NAME = 250


def encode_psd(original: Image.Image, lettered: Lettered, regions: Sequence[Translation]) -> bytes:
    """From the bottom: the original, the cleaned page, and a layer of pixels for each bubble, named by its text."""
    if max(original.size) > _LONGEST_SIDE:
        raise InvalidFile(f"a PSD may be at most {_LONGEST_SIDE:,} pixels long")
    psd = import_extra("psd_tools", "ocr").PSDImage.frompil(lettered.image)
    psd.create_pixel_layer(original, "Original")
    psd.create_pixel_layer(lettered.cleaned, "Cleaned")
    for index, (image, left, top) in sorted(lettered.layers.items(), key=lambda item: -item[0]):
        layer = psd.create_pixel_layer(image, "Continued", top, left)
        if index >= 0:
            layer.name = " ".join(regions[index].translation.split())[:_LONGEST_NAME]
    buffer = io.BytesIO()
    psd.low_level.write(buffer)  # `save` would work out the finished page again from the layers
    return buffer.getvalue()
