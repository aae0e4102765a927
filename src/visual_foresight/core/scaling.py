"""Large frames at the reduced size that a predictor works at."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.frames import Array
from visual_foresight.core.spec import Layout, Spec

LARGEST_AREA, REDUCED_AREA = 160 * 160, 128 * 128  # of one camera


def reduction_for(layout: Layout) -> int:
    """The side of the square of pixels that becomes one pixel."""
    area = max(math.prod(each.camera.frame_shape[1:]) for each in layout.cameras)
    return 1 if area <= LARGEST_AREA else math.ceil(math.sqrt(area / REDUCED_AREA))


def reduced(spec: Spec, factor: int) -> Spec:
    planes, height, width = spec.stack_shape
    return spec if factor == 1 else spec.of_stacks((planes, -(-height // factor), -(-width // factor)))


def shrunk(batch: Tensor, factor: int) -> Tensor:
    return functional.avg_pool2d(batch, factor, ceil_mode=True)


def shrunk_bytes(frames: Array, factor: int) -> Array:
    return frames if factor == 1 else shrunk(torch.tensor(frames).float(), factor).round().byte().numpy()


def enlarged(batch: Tensor, factor: int, like: Tensor, mode: str = "bilinear") -> Tensor:
    height, width = map(int, like.shape[-2:])  # in a trace, sizes are tensors
    larger: Tensor = functional.interpolate(batch, scale_factor=float(factor), mode=mode)
    return larger[:, :, :height, :width]
