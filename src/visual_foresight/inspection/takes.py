"""What is measured of one camera in one stretch of an episode. Nothing here depends on other episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.inspection.pictures import gap, gray, largest_spot, log_gain, reduced_size, resized

FLOW_CELLS, FLOW_STRIDE = (8, 6), 6
NOISE_LEVELS = 8  # what a codec and a sensor change in a reduced and blurred frame of a still scene
CONTRAST_LEVELS = 18  # of a spot that appears
REACH = 16  # pixels that a thing may move in one step
MOST_APPEARANCES, STEADY_STEPS, SAMPLED_FRAMES = 8, 6, 60
TILE, CURVATURE_OF_NOISE = 16, 4.8  # the mean size of the filter's output, on noise of one gray level
CURVATURE = np.outer([1.0, -2, 1], [1, -2, 1])  # blind to straight edges (Immerkaer 1996)


class Appearance(NamedTuple):
    """A solid area that has one look for some steps, and gains or loses it from one frame to the next."""

    area: Array
    look: Array  # a frame of those steps
    start: int
    end: int
    edge: int  # whichever of the two is sudden


@dataclass(eq=False)
class Take:
    """Series have an entry for each step, and compare it with the step before. Pixels are those of reduced frames."""

    episode: int
    first_step: int
    camera: str
    scale: float  # the camera's own pixels, for each reduced one
    actions: Array | None
    usual: Array  # the median frame
    lowest: Array
    highest: Array
    change: Array  # the largest, in gray levels
    is_stalled: Array  # the picture is the one that it was when it last changed
    flow: Array  # the mean motion in each of a few cells
    pose: Array  # the motion of the whole picture: down, right, and how far turning and zooming move its side
    light: Array  # the logarithm of the gain against `usual`
    grain: Array  # noise at the camera's own size, in gray levels
    flicker: Array  # the change of the calmest parts at that size, which shows noise that a codec has smoothed
    sharpness: Array  # the steepest edges at that size
    appearances: list[Appearance]

    def __len__(self) -> int:
        return len(self.change)


def measured(images: Iterable[Array], episode: int, first_step: int, camera: str, actions: Array | None) -> Take | None:
    frames, textures, scale, last = [], [], 1.0, None
    for image in images:
        frames.append(resized(image, reduced_size(*image.shape[:2])))
        textures.append(_texture(now := gray(image), now if last is None else last))
        scale, last = image.shape[1] / frames[-1].shape[1], now
    if len(frames) < 2:
        return None
    sample = np.stack(frames[:: -(-len(frames) // SAMPLED_FRAMES)])
    lowest, usual, highest = np.quantile(sample, (0.03, 0.5, 0.97), axis=0, method="nearest")
    change, is_stalled, appearances = _changes(frames)
    flow, pose = _motions(frames)
    light, (grain, flicker, sharpness) = np.array([log_gain(each, usual) for each in frames]), np.transpose(textures)
    place = episode, first_step, camera, scale, None if actions is None else actions[: len(frames)]
    series = change, is_stalled, flow, pose, light, grain, flicker, sharpness
    return Take(*place, usual, lowest, highest, *series, appearances)


def _texture(image: Array, last: Array) -> tuple[float, float, float]:
    """Grain, flicker and sharpness. The first two go by tiles, so that a part with patterns or motion is left out."""
    tiles = tuple(max(1, side // TILE) for side in image.shape[::-1])
    curvature = np.abs(cv2.filter2D(image, cv2.CV_16S, CURVATURE)).astype(np.float32)
    slopes = np.abs(np.diff(image[::4].astype(np.int16)))
    grain = np.median(resized(curvature, tiles)) / CURVATURE_OF_NOISE
    flicker = np.quantile(resized(cv2.absdiff(image, last).astype(np.float32), tiles), 0.2)
    return float(grain), float(flicker), float(np.quantile(slopes, 0.995)) if slopes.size else 0


def _changes(frames: list[Array]) -> tuple[Array, Array, list[Appearance]]:
    change, is_stalled, anchor = np.zeros(len(frames)), np.zeros(len(frames), bool), frames[0]
    appearances: list[Appearance] = []
    for step, (last, frame) in enumerate(pairwise(frames), 1):
        moved = gap(frame, last)
        change[step], is_stalled[step] = moved.max(), gap(frame, anchor).max() <= NOISE_LEVELS
        anchor = anchor if is_stalled[step] else frame
        if largest_spot(moved > CONTRAST_LEVELS).any():
            appearances += _appearances(frames, step, moved > CONTRAST_LEVELS)
            appearances = sorted(appearances, key=lambda each: -each.area.sum())[:MOST_APPEARANCES]
    return change, is_stalled, appearances


def _appearances(frames: list[Array], step: int, changed: Array) -> Iterator[Appearance]:
    """Forwards from a change, and backwards from it."""
    for sign, (other, look, *rest) in ((1, frames[step - 1 :]), (-1, frames[step::-1])):
        if len(rest) < STEADY_STEPS:
            continue
        drift = np.max([gap(look, each) for each in rest[:STEADY_STEPS]], axis=0)
        if (area := largest_spot(changed & (drift <= NOISE_LEVELS))).any() and not _was_nearby(area, look, other):
            is_gone = (np.median(gap(look, each)[area]) > NOISE_LEVELS for each in rest)
            steps = 1 + next((place for place, gone in enumerate(is_gone) if gone), len(rest))
            yield Appearance(area, look, min(step, step + sign * steps), max(step, step + sign * steps), step)


def _was_nearby(area: Array, look: Array, other: Array) -> bool:
    """Then a thing has moved there. What leaves the frame is painted on from its edge."""
    left, top, width, height = cv2.boundingRect(area.astype(np.uint8))
    box, padded = (
        np.s_[top : top + height, left : left + width],
        cv2.copyMakeBorder(other, REACH, REACH, REACH, REACH, cv2.BORDER_REPLICATE),
    )
    around = padded[top : top + height + 2 * REACH, left : left + width + 2 * REACH]
    errors = cv2.matchTemplate(around, look[box], cv2.TM_SQDIFF, mask=area[box].astype(np.uint8))
    return bool(errors.min() / (3 * area.sum()) < max(NOISE_LEVELS**2, errors[REACH, REACH] / (3 * area.sum()) / 9))


def _motions(frames: list[Array]) -> tuple[Array, Array]:
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    finder.setFinestScale(1)
    grays, (height, width) = list(map(gray, frames)), frames[0].shape[:2]
    down, across = np.mgrid[:height:FLOW_STRIDE, :width:FLOW_STRIDE]
    places = (across - width / 2 + 1j * (down - height / 2)).ravel()
    flows, poses = [], []
    for last, frame in pairwise([grays[0], *grays]):
        flow = finder.calc(last, frame, None)  # type: ignore[call-overload]
        flows.append(resized(flow, FLOW_CELLS).ravel())
        moves = flow[down, across].reshape(-1, 2) @ [1, 1j]
        # Opposite points give the shift by their sum, and the turn and the zoom by their difference.
        shift = _median((moves + moves[::-1]) / 2)
        twist = _median((moves - moves[::-1]) / (places - places[::-1] + 1e-9))
        poses.append((shift.imag, shift.real, twist.imag * width / 2, twist.real * width / 2))
    return np.array(flows), np.array(poses)


def _median(numbers: Array) -> complex:
    return complex(np.median(numbers.real), np.median(numbers.imag))
