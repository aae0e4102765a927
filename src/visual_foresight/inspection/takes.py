"""What is measured of one camera in one stretch of an episode. Nothing here depends on other episodes."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.inspection.pictures import gap, gray, largest_spot, log_gain, reduced_size, resized

LONGEST_TAKE = 600  # steps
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


class Look(NamedTuple):
    """The median frame, and the range of each pixel."""

    usual: Array
    lowest: Array
    highest: Array


class Meter:
    """Measures one camera's frames as they come. It keeps the latest `most` steps."""

    def __init__(self, most: int | None = None) -> None:
        self.frames: deque[Array] = deque(maxlen=most)
        self._rows: deque[tuple[Any, ...]] = deque(maxlen=most)
        self._changed: deque[Array | None] = deque(maxlen=STEADY_STEPS + 1)  # where a solid area did
        self._appearances: list[Appearance] = []
        self._finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._finder.setFinestScale(1)
        self.steps = 0

    def add(self, image: Array) -> None:
        frame, now = resized(image, reduced_size(*image.shape[:2])), gray(image)
        if not self.steps:
            self._scale, self._last_gray, self._anchor = image.shape[1] / frame.shape[1], now, frame
        last = self.frames[-1] if self.steps else frame
        moved, is_stalled = gap(frame, last), bool(self.steps and gap(frame, self._anchor).max() <= NOISE_LEVELS)
        flow = self._finder.calc(gray(last), gray(frame), None)  # type: ignore[call-overload]
        motion = resized(flow, FLOW_CELLS).ravel(), _pose(flow)
        self._rows.append((float(moved.max()), is_stalled, *motion, *_texture(now, self._last_gray)))
        self._last_gray, self._anchor = now, self._anchor if is_stalled else frame
        self.frames.append(frame)
        self.steps += 1
        self._note_appearances(moved > CONTRAST_LEVELS)

    def _note_appearances(self, changed: Array) -> None:
        """A change is followed backwards at once, and forwards when enough frames have come."""
        step, found = self.steps - 1, list[Appearance]()
        for each in self._appearances:
            goes_on = each.edge == each.start and each.end == step and _shows(self.frames[-1], each.look, each.area)
            found.append(each._replace(end=step + 1) if goes_on else each)
        self._changed.append(changed if largest_spot(changed).any() else None)
        if self._changed[-1] is not None:
            found += _appearances(list(reversed(self.frames)), step, -1, changed)
        if len(self._changed) > STEADY_STEPS and (earlier := self._changed[0]) is not None:
            found += _appearances(list(self.frames)[-STEADY_STEPS - 2 :], step - STEADY_STEPS, 1, earlier)
        kept = (each for each in found if each.edge >= self.steps - len(self.frames))
        self._appearances = sorted(kept, key=lambda each: -each.area.sum())[:MOST_APPEARANCES]

    def look(self, most_frames: int = SAMPLED_FRAMES) -> Look:
        sample = np.sort(list(self.frames)[:: -(-len(self.frames) // most_frames)], axis=0, kind="stable")
        return Look(*(sample[round(share * (len(sample) - 1))].copy() for share in (0.5, 0.03, 0.97)))

    def take(self, episode: int, first_step: int, camera: str, actions: Array | None, look: Look, light: Array) -> Take:
        change, is_stalled, flow, pose, *texture = map(np.array, zip(*self._rows, strict=True))
        gone = self.steps - len(self.frames)
        appearances = [
            each._replace(start=max(0, each.start - gone), end=each.end - gone, edge=each.edge - gone)
            for each in self._appearances
        ]
        place = episode, first_step, camera, self._scale, None if actions is None else actions[: len(self.frames)]
        return Take(*place, *look, change, is_stalled, flow, pose, light, *texture, appearances)  # type: ignore[call-arg,arg-type]


def measured(images: Iterable[Array], episode: int, first_step: int, camera: str, actions: Array | None) -> Take | None:
    meter = Meter()
    for image in images:
        meter.add(image)
    if meter.steps < 2:
        return None
    look = meter.look()
    light = np.array([log_gain(each, look.usual) for each in meter.frames])
    return meter.take(episode, first_step, camera, actions, look, light)


def _texture(image: Array, last: Array) -> tuple[float, float, float]:
    """Grain, flicker and sharpness. The first two go by tiles, so that a part with patterns or motion is left out."""
    tiles = tuple(max(1, side // TILE) for side in image.shape[::-1])
    curvature = np.abs(cv2.filter2D(image, cv2.CV_16S, CURVATURE)).astype(np.float32)
    slopes = np.abs(np.diff(image[::4].astype(np.int16)))
    grain = np.median(resized(curvature, tiles)) / CURVATURE_OF_NOISE
    flicker = np.quantile(resized(cv2.absdiff(image, last).astype(np.float32), tiles), 0.2)
    return float(grain), float(flicker), float(np.quantile(slopes, 0.995)) if slopes.size else 0


def _appearances(frames: list[Array], step: int, sign: int, changed: Array) -> Iterator[Appearance]:
    """`frames` start on the other side of the change at `step`, and run forwards or, with a `sign` of -1, backwards."""
    other, look, *rest = frames
    if len(rest) < STEADY_STEPS:
        return
    drift = np.max([gap(look, each) for each in rest[:STEADY_STEPS]], axis=0)
    if (area := largest_spot(changed & (drift <= NOISE_LEVELS))).any() and not _was_nearby(area, look, other):
        steps = 1 + next((place for place, each in enumerate(rest) if not _shows(each, look, area)), len(rest))
        yield Appearance(area, look, min(step, step + sign * steps), max(step, step + sign * steps), step)


def _shows(frame: Array, look: Array, area: Array) -> bool:
    return bool(np.median(gap(look, frame)[area]) <= NOISE_LEVELS)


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


def _pose(flow: Array) -> tuple[float, ...]:
    """Opposite points give the shift by their sum, and the turn and the zoom by their difference."""
    height, width = flow.shape[:2]
    down, across = np.mgrid[:height:FLOW_STRIDE, :width:FLOW_STRIDE]
    places = (across - width / 2 + 1j * (down - height / 2)).ravel()
    moves = flow[down, across].reshape(-1, 2) @ [1, 1j]
    shift = _median((moves + moves[::-1]) / 2)
    twist = _median((moves - moves[::-1]) / (places - places[::-1] + 1e-9))
    return shift.imag, shift.real, twist.imag * width / 2, twist.real * width / 2


def _median(numbers: Array) -> complex:
    return complex(np.median(numbers.real), np.median(numbers.imag))
