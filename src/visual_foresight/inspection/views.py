"""Where a camera points, from the parts of the scene that are the same in most episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import maximum_filter

from visual_foresight.core.frames import Array
from visual_foresight.inspection.pictures import DARK, gray, largest_spot, log_gain, resized, with_gain
from visual_foresight.inspection.takes import CONTRAST_LEVELS, NOISE_LEVELS, Take

REACH = 0.15  # of the frame's width, for the search
CORE_SHARE = 0.6  # of the takes, nearest to one another. The rest may have another view.
LAYOUT_CELLS, CLEAR = (8, 6), 0.3
UNSURE = 0.02  # added to the spread of each pixel's detail
SLACK = np.ones((5, 5), np.uint8)  # the scene may lie this far off
SHADE = 16  # gray levels that count as one, in a palette
MOST_TAKES = 0.75  # a colour is foreign to a place if this share of the other takes never shows it there


class Offset(NamedTuple):
    down: float
    right: float
    is_clear: bool  # the frame fits far better there than unmoved
    likeness: float  # a correlation, of the detail at that offset or of the colours' layout

    @property
    def distance(self) -> float:
        return float(np.hypot(self.down, self.right))


def _detail(frame: Array) -> Array:
    """Local contrast, which neither exposure nor soft shadows change."""
    levels = np.log(gray(frame) + np.float32(4 * DARK))
    return np.asarray(np.tanh(4 * (cv2.GaussianBlur(levels, (0, 0), 0.8) - cv2.GaussianBlur(levels, (0, 0), 3))))


@dataclass(frozen=True)
class View:
    usual: Array
    detail: Array
    weights: Array

    @classmethod
    def of(cls, takes: Sequence[Take]) -> "View":
        details = np.array([_detail(each.usual) for each in takes])
        apart = np.array([np.abs(details - each).mean((1, 2)) for each in details])
        count = int(np.ceil(CORE_SHARE * len(takes)))
        core = apart[np.sort(apart)[:, :count].sum(1).argmin()].argsort()[:count]
        detail = np.median(details[core], axis=0)
        spread = cv2.blur(np.square(details[core] - detail).mean(0), (7, 7))
        usual = np.median([each.usual for each in takes], axis=0).astype(np.uint8)
        return cls(usual, detail, 1 / (spread + UNSURE))

    def offset(self, frame: Array) -> Offset:
        """How far `frame` has moved, by a weighted correlation."""
        reach = round(REACH * self.detail.shape[1])
        padded = np.pad(_detail(resized(frame, self.detail.shape[::-1])), reach)
        products = cv2.matchTemplate(padded, self.detail * self.weights, cv2.TM_CCORR)
        energies = cv2.matchTemplate(np.square(padded), self.weights, cv2.TM_CCORR).clip(0)
        likeness = products / (np.sqrt(energies * (np.square(self.detail) * self.weights).sum()) + 1e-3)
        row, column = divmod(int(likeness.argmax()), likeness.shape[1])
        down, right = _peak(likeness[:, column], row) - reach, _peak(likeness[row], column) - reach
        best, layouts = float(likeness.max()), [_layout(each) for each in (frame, self.usual)]
        is_clear = best - float(likeness[reach, reach]) > CLEAR * (1 - best)
        return Offset(down, right, is_clear, max(best, float(layouts[0] @ layouts[1])))


def _layout(frame: Array) -> Array:
    cells = resized(frame, LAYOUT_CELLS).astype(float)
    cells = (cells - cells.mean((0, 1))).ravel()
    return np.asarray(cells / (np.linalg.norm(cells) + 1e-9))


def _peak(values: Array, place: int) -> float:
    if not 0 < place < len(values) - 1:
        return place
    before, at, after = values[place - 1 : place + 2]
    return float(place + (after - before) / (2 * (2 * at - before - after) + 1e-9))


def foreign_spots(take: Take, others: Sequence[Take]) -> tuple[Array, Array]:
    """The largest areas that never change, whose colour the other takes do not show there, or anywhere.

    The second finds a sticker where things lie at another place in each episode.
    """
    votes = []
    for other in others:
        frame = with_gain(take.usual, -log_gain(take.usual, other.usual))
        lowest, highest = cv2.erode(other.lowest, SLACK), cv2.dilate(other.highest, SLACK)
        beyond = np.maximum(cv2.subtract(frame, highest), cv2.subtract(lowest, frame))
        palette = np.zeros((256 // SHADE,) * 3, bool)
        palette[tuple((other.usual // SHADE).T)] = True
        is_known = maximum_filter(palette, 3)[tuple((frame // SHADE).T)].T
        votes.append((beyond.max(2) > CONTRAST_LEVELS, ~is_known))
    is_still = cv2.blur(take.highest - take.lowest, (3, 3)).max(2) <= 2 * NOISE_LEVELS
    here, anywhere = is_still & (np.mean(votes, axis=0) >= MOST_TAKES)
    return largest_spot(here), largest_spot(here & anywhere)
