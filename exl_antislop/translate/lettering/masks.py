"""Operations on boolean masks."""

from typing import NamedTuple

import cv2
import numpy as np


def grown(mask: np.ndarray, distance: float) -> np.ndarray:
    """The pixels within `distance` of the mask."""
    if not mask.any():
        return mask
    return np.asarray(cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5) <= distance)


def shrunk(mask: np.ndarray, distance: float) -> np.ndarray:
    """The pixels further than `distance` from its edge."""
    return ~grown(~mask, distance)


def share(mask: np.ndarray, within: np.ndarray) -> float:
    """The share of `within` that the mask covers."""
    return float(mask[within].mean()) if within.any() else 0.0


class Pieces(NamedTuple):
    """A mask's connected pieces. `labels` numbers them from 1. `areas` and `spans` (longer sides) are in pixels."""

    labels: np.ndarray
    areas: np.ndarray
    spans: np.ndarray

    def smaller_than(self, span: float) -> np.ndarray:
        """The pieces that are neither as wide nor as tall as this."""
        return np.asarray((self.spans < span)[self.labels] & (self.labels > 0))

    def lying_in(self, within: np.ndarray, least_share: float) -> np.ndarray:
        """The pieces that have at least this share of their pixels in `within`."""
        inside = np.bincount(self.labels[within], minlength=len(self.areas))
        chosen = inside >= least_share * self.areas
        chosen[0] = False
        return np.asarray(chosen[self.labels])

    def covering(self, within: np.ndarray) -> np.ndarray:
        """The one piece that covers the most of `within`."""
        inside = np.bincount(self.labels[within], minlength=len(self.areas))
        inside[0] = 0
        return np.asarray((self.labels == inside.argmax()) & (self.labels > 0))


def pieces_of(mask: np.ndarray) -> Pieces:
    """Pixels that touch, even at a corner, are one piece."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return Pieces(labels, stats[:, cv2.CC_STAT_AREA], stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1))
