"""Operations on boolean masks."""

from typing import NamedTuple

import cv2
import numpy as np

_LARGEST_DISC = 10  # up to this radius, dilating is quicker than measuring distances


def distances_to(mask: np.ndarray) -> np.ndarray:
    """How far each pixel is from the mask."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5))


def grown(mask: np.ndarray, distance: float) -> np.ndarray:
    """The pixels within `distance` of the mask."""
    if distance <= _LARGEST_DISC:
        steps = np.arange(-int(distance), int(distance) + 1)
        disc = (np.hypot(steps, steps[:, None]) <= distance).view(np.uint8)
        return np.asarray(cv2.dilate(mask.view(np.uint8), disc).view(bool))
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    result = np.zeros_like(mask)
    if width:
        reach = int(distance) + 1
        window = np.s_[max(y - reach, 0) : y + height + reach, max(x - reach, 0) : x + width + reach]
        result[window] = distances_to(mask[window]) <= distance
    return result


def shrunk(mask: np.ndarray, distance: float) -> np.ndarray:
    """The pixels further than `distance` from its edge."""
    return ~grown(~mask, distance)


def share(mask: np.ndarray, within: np.ndarray) -> float:
    """The share of `within` that the mask covers."""
    return float(mask[within].mean()) if within.any() else 0.0


class Pieces(NamedTuple):
    """A mask's connected pieces. `labels` numbers them from 1. `spans` are longer sides, and `breadths` shorter."""

    labels: np.ndarray
    areas: np.ndarray
    spans: np.ndarray
    breadths: np.ndarray

    def smaller_than(self, span: float) -> np.ndarray:
        """The pieces that are neither as wide nor as tall as this."""
        return self._mask_of(self.spans < span)

    def lying_in(self, within: np.ndarray, least_share: float) -> np.ndarray:
        """The pieces that have at least this share of their pixels in `within`."""
        inside = np.bincount(self.labels[within], minlength=len(self.areas))
        return self._mask_of(inside >= least_share * self.areas)

    def covering(self, within: np.ndarray) -> np.ndarray:
        """The one piece that covers the most of `within`."""
        inside = np.bincount(self.labels[within], minlength=len(self.areas))
        inside[0] = 0
        return np.asarray(self.labels == (inside.argmax() or -1))

    def _mask_of(self, chosen: np.ndarray) -> np.ndarray:
        chosen[0] = False
        return np.asarray(chosen.take(self.labels))


def pieces_of(mask: np.ndarray) -> Pieces:
    """Pixels that touch, even at a corner, are one piece."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    sides = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
    return Pieces(labels, stats[:, cv2.CC_STAT_AREA], sides.max(axis=1), sides.min(axis=1))
