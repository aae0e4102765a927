"""A model of a camera that has moved, lost focus or changed its exposure, and its inverse.

A pose has one row for each env, and is all zero for a sound camera. Its shifts count pixels of the full frame,
so a function that works on reduced frames is told the `factor`.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.branching import only_for

GEOMETRY = 6  # the first parts of a pose; the rest are its exposure
NEAR, FAR = 3, 7  # the widths of the two blurs
DARKEST = 1e-4


class Pose(NamedTuple):
    down: Tensor
    right: Tensor
    turn: Tensor  # clockwise, in radians
    zoom: Tensor  # less 1, as are the gain and the gamma
    near_blur: Tensor  # the share of each blur
    far_blur: Tensor
    gain: Tensor
    offset: Tensor
    gamma: Tensor

    @classmethod
    def of(cls, pose: Tensor) -> "Pose":
        return cls(*pose[:, :, None, None, None].unbind(1))


def coordinates(image: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each pixel, from the centre."""
    rows, columns = (torch.arange(int(side), device=image.device) - (int(side) - 1) / 2 for side in image.shape[2:])
    return rows[:, None], columns


def moved(pose: Tensor, image: Tensor, factor: int = 1) -> tuple[Tensor, Tensor]:
    """`image` as the moved camera shows it, and which pixels have a source in it."""
    at, (rows, columns) = Pose.of(pose), coordinates(image)
    rows, columns = rows - at.down / factor, columns - at.right / factor
    cos, sin = at.turn.cos() / (1 + at.zoom), at.turn.sin() / (1 + at.zoom)
    rows, columns = cos * rows - sin * columns, cos * columns + sin * rows
    height, width = map(int, image.shape[2:])
    inside = (rows.abs() < height / 2 - 0.48) & (columns.abs() < width / 2 - 0.48)
    return _sampled(image, rows, columns, "border"), inside


def _moved_back(pose: Tensor, image: Tensor) -> Tensor:
    at, (rows, columns) = Pose.of(pose), coordinates(image)
    cos, sin = at.turn.cos() * (1 + at.zoom), at.turn.sin() * (1 + at.zoom)
    return _sampled(image, cos * rows + sin * columns + at.down, cos * columns - sin * rows + at.right, "zeros")


def _sampled(image: Tensor, rows: Tensor, columns: Tensor, padding: str) -> Tensor:
    height, width = map(int, image.shape[2:])
    grid = torch.stack([columns[:, 0] * (2 / width), rows[:, 0] * (2 / height)], dim=3)
    return functional.grid_sample(image, grid, padding_mode=padding, align_corners=False)


def box(image: Tensor, width: int) -> Tensor:
    padded = functional.pad(image, (width // 2,) * 4, "replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, (width, 1), 1), (1, width), 1)


def _blurred(pose: Tensor, image: Tensor, scale: int) -> Tensor:
    def blur(pose: Tensor, image: Tensor) -> Tensor:
        at, near, far = Pose.of(pose), box(image, NEAR * scale | 1), box(image, FAR * scale | 1)
        return image + at.near_blur * (near - image) + at.far_blur * (far - image)

    return only_for(pose[:, 4:GEOMETRY].abs().sum(1) > 0, blur, (pose, image), image)


def exposed(pose: Tensor, image: Tensor) -> Tensor:
    """It is not yet clipped to black and white."""
    at = Pose.of(pose)
    return (1 + at.gain) * image.clamp_min(DARKEST).pow(1 + at.gamma) + at.offset


def _unexposed(pose: Tensor, image: Tensor) -> Tensor:
    at = Pose.of(pose)
    return ((image - at.offset) / (1 + at.gain)).clamp_min(DARKEST).pow(1 / (1 + at.gamma))


def filmed(pose: Tensor, image: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """What the camera makes of a reduced image, and which pixels have a source in it."""
    image, inside = moved(pose, image, factor)
    return exposed(pose, _blurred(pose, image, 1)).clamp(0, 1), inside


def undone(pose: Tensor, frame: Tensor, prediction: Tensor, factor: int, passes: int) -> Tensor:
    """The full frame as a sound camera would show it.

    Only its difference from the filmed prediction is moved back. So edges stay sharp, and the prediction fills in
    what was clipped or left the frame.
    """
    seen, guess = _unexposed(pose, frame), prediction
    for _ in range(passes):
        image, inside = moved(pose, guess)
        expected = _unexposed(pose, exposed(pose, _blurred(pose, image, factor)).clamp(0, 1))
        guess = (guess + _moved_back(pose, _blurred(pose, (seen - expected) * inside, factor))).clamp(0, 1)
    return guess
