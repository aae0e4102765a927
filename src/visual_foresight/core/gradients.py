"""Whether a function of images gives gradients that an attack can follow."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.devices import default_modes
from visual_foresight.core.frames import to_unit
from visual_foresight.core.spec import Layout

Gradients = Literal["usable", "masked", "none"]

PROBE_RANGES = ((0, 255), (0, 128), (128, 255), (0, 32), (64, 96), (112, 144))  # gray levels
PROBE_NOISE = 8 / 255


def probe_images(layout: Layout, device: torch.device) -> Tensor:
    """Fixed 8-bit noise, dark and bright, faint and strong."""
    rng, shape = np.random.default_rng(0), layout.stack_shape
    images = np.stack([rng.integers(low, high, shape, np.uint8, endpoint=True) for low, high in PROBE_RANGES])
    return to_unit(images, device)


@default_modes()
def gradients_of(function: Callable[[Tensor], Tensor], images: Tensor) -> Gradients:
    """Gradients are masked if random noise always moves the outputs more than they predict for the worst case."""
    with torch.enable_grad():
        outputs = function(images := images.clone().requires_grad_()).flatten(1)
        if not outputs.requires_grad:
            return "none"
        mix = outputs.new_tensor(np.random.default_rng(0).normal(size=outputs.shape[1]))
        (gradient,) = torch.autograd.grad((outputs @ mix).sum(), images, materialize_grads=True)
    with torch.no_grad():
        noise = PROBE_NOISE * images.new_tensor(np.random.default_rng(1).choice([-1, 1], images.shape))
        moved = ((function((images + noise).clamp(0, 1)).flatten(1) - outputs) @ mix).abs()
        promised = PROBE_NOISE * gradient.nan_to_num(0, 0, 0).abs().flatten(1).sum(1)
        telling = moved > 1e-5 * outputs.abs().amax(1)
        return "masked" if telling.any() and (moved > promised)[telling].all() else "usable"
