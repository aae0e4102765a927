"""What repairing took out of a frame, and the noise that it is compared with."""

import math
from functools import cache

import torch
from torch import Tensor

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.spec import Spec

HARMLESS_OFFSET = 3  # gray levels


def without_offset(spec: Spec, arrived: Tensor, repaired: Tensor) -> tuple[Tensor, Tensor]:
    """Their difference, less a harmless offset; and the whole offset in gray levels, for each camera."""
    rests, offsets = [], []
    for frame, restored in zip(*(by_camera(spec, each) for each in (arrived, repaired)), strict=True):
        unclipped = ((restored - 0.5).abs() < 0.5 - HARMLESS_OFFSET / 255).float()
        offset = ((frame - restored) * unclipped).sum((1, 2, 3)) / unclipped.sum((1, 2, 3)).clamp_min(1)
        offsets.append(offset.detach() * 255)
        harmless = offset.detach().clamp(-HARMLESS_OFFSET / 255, HARMLESS_OFFSET / 255)[:, None, None, None]
        whole, rest = frame - restored, frame - (restored + harmless).clamp(0, 1)
        rests.append(torch.where(whole.abs() < rest.abs(), whole, rest))  # a pixel that was let through kept the offset
    return from_cameras(spec, rests), torch.stack(offsets, dim=1)


def scrambled(change: Tensor, age: Tensor) -> Tensor:
    """A change of the same size in each pixel, whose signs nobody chose."""
    signs = _signs(tuple(map(int, change.shape[1:])), change.device)
    return change * signs[age % len(signs)]


@cache
def _signs(shape: tuple[int, ...], device: torch.device) -> Tensor:
    count = max(2, min(7, 150_000 // math.prod(shape)))
    return (torch.rand(count, *shape, generator=torch.Generator().manual_seed(0)) - 0.5).sign().to(device)
