"""Small operations on reduced frames, which are (height, width, 3) bytes."""

import cv2
import numpy as np

from visual_foresight.core.frames import Array

LONGEST_SIDE, SHORTEST_SIDE = 160, 32
DARK = 4  # gray levels added before a logarithm, so that black pixels do not decide a ratio
EDGE_LEVELS = 24
SPOT, SOLID = 5, 0.9  # a square of this side is a spot, if this share of it is set


def reduced_size(height: int, width: int) -> tuple[int, int]:
    """The width and the height at which a camera is measured."""
    scale = min(1.0, LONGEST_SIDE / max(height, width))
    return max(SHORTEST_SIDE, round(width * scale)), max(SHORTEST_SIDE, round(height * scale))


def resized(frame: Array, size: tuple[int, ...]) -> Array:
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def gray(frame: Array) -> Array:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def gap(first: Array, second: Array) -> Array:
    """For each pixel, the largest difference of a colour. A slight blur takes out the codec's noise."""
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(first, (3, 3)), cv2.blur(second, (3, 3))))
    return cv2.max(cv2.max(red, green), blue)


def log_gain(frame: Array, reference: Array) -> float:
    return float(np.median(np.log((gray(frame) + np.float32(DARK)) / (gray(reference) + np.float32(DARK)))))


def with_gain(frame: Array, log: float) -> Array:
    return cv2.convertScaleAbs(frame, alpha=float(np.exp(log)))


def outlined_share(frame: Array, area: Array) -> float:
    """How much of an area's rim lies at an edge of the frame. A glint has no edge."""
    square = np.ones((SPOT, SPOT), np.uint8)
    rim = area & ~cv2.erode(area.astype(np.uint8), square[:3, :3]).astype(bool)
    steps = cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, square).max(2)[rim]
    return float((steps > EDGE_LEVELS).sum() / max(1, steps.size))


def largest_spot(mask: Array) -> Array:
    """The largest solid area of a mask. What a moving thing changes is a thin rim, and has none."""
    cores = (cv2.blur(mask.astype(np.float32), (SPOT, SPOT)) > SOLID).astype(np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(cores, np.ones((SPOT, SPOT), np.uint8)))
    spot: Array = labels == (1 + stats[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else -1)
    return spot
