"""How the wrong pixels of one camera's frame lie."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.branching import only_for
from visual_foresight.defences.foresight.camera.alignment import MOTION_BAND, Aligned, Alignment
from visual_foresight.defences.foresight.camera.norms import Scene

SPOT, SOLID = 5, 0.8  # a square of this side is a spot, if this share of it is unlike the scene
WIDE = 0.03  # of the frame
STRANGE = 3  # times the misfit to the scene that starts a search
LOCAL = 0.6  # of the wrong pixels, within a square that is a third of the frame's side
BLANK = 0.1  # of the scene's contrast
SMOOTH, WIDEST_LEVELS = 0.6, 34  # the correlation of neighbours, and the most that one pixel counts for


class Appearance(NamedTuple):
    spots: Tensor
    pixels: Tensor  # how many are far from the prediction or unlike the scene
    is_local: Tensor
    is_new_scene: Tensor
    is_blank: Tensor  # the lens is covered, or the light is out


def is_smooth(frame: Tensor, scene: Scene) -> Tensor:
    """Whether a reduced frame differs from the scene in areas of one colour, as a new level does and no noise."""
    gap = (frame - scene.usual).clamp(-WIDEST_LEVELS / 255, WIDEST_LEVELS / 255)
    along = (gap[:, :, 1:] * gap[:, :, :-1]).mean((1, 2, 3)), (gap[..., 1:] * gap[..., :-1]).mean((1, 2, 3))
    return torch.minimum(*along) > SMOOTH * gap.square().mean((1, 2, 3))


def lie_together(pixels: Tensor) -> Tensor:
    cell, side = [max(1, int(each) // 12) for each in pixels.shape[2:]], min(4, *map(int, pixels.shape[2:]))
    squares = functional.avg_pool2d(functional.avg_pool2d(pixels, cell), side, 1) * (side**2 * math.prod(cell))
    return squares.flatten(1).amax(1) > LOCAL * pixels.sum((1, 2, 3))


def cover_much(pixels: Tensor) -> Tensor:
    return pixels.float().mean((1, 2, 3)) > WIDE


def appearance(align: Alignment, aligned: Aligned, prediction: Tensor, is_off: Tensor) -> Appearance:
    def looked(frame: Tensor, prediction: Tensor, outside: Tensor, is_strange: Tensor) -> Appearance:
        frame = align.small(frame)
        wrong = (((frame - align.small(prediction)).abs().amax(1, keepdim=True) > MOTION_BAND / 255) | outside).float()
        count, is_local, is_wide = wrong.sum((1, 2, 3)), lie_together(wrong), cover_much(outside)
        is_blank = is_wide & (frame.std((2, 3)).mean(1) < BLANK * align.scene.usual.std((2, 3)).mean())
        spots = functional.avg_pool2d(outside.float(), min(SPOT, *map(int, outside.shape[2:])), 2) > SOLID
        is_new = is_wide & is_strange & is_smooth(frame, align.scene) & ~is_local & ~is_blank
        return Appearance(spots.float().sum((1, 2, 3)), count * align.factor**2, is_local, is_new, is_blank)

    asked, none = is_off | (aligned.outside.float().sum((1, 2, 3)) > SOLID * SPOT**2), torch.zeros_like(is_off)
    is_strange = aligned.misfits[:, 1] > STRANGE * align.norms.misfits[align.camera][1]
    usual = Appearance(none.float(), none.float(), none, none, none)
    return only_for(asked, looked, (aligned.frame, prediction, aligned.outside, is_strange), usual)
