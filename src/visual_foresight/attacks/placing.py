"""Where a patch goes. Its place is chosen once, and its contents at every step."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import UNDEFENDED, AttackContext
from visual_foresight.core.errors import SettingError

Place = tuple[int, int]  # the top row and the left column

BATCH = 16


def sensitive_places(context: AttackContext, size: int, count: int, objective: str = "worst") -> list[Place]:
    """The places where the bare policy's gradient is largest over the context's rows, at least half a patch apart."""
    if size > min(context.clean.shape[2:]):
        raise SettingError(f"A patch of size {size} does not fit frames of {tuple(context.clean.shape[2:])}.")
    if context.policy.gives_gradients(context.spec):
        bare, envs = replace(context, view=UNDEFENDED), torch.arange(len(context.states), device=context.clean.device)
        parts = (bare.select(some) for some in envs.split(BATCH))
        gradient = torch.cat([gain_and_gradient(part.gain(objective), part.clean)[1] for part in parts]).abs()
    else:  # policies look at what changes
        gradient = (context.clean - context.clean.mean(0)).abs() + 1e-6 * context.clean
    sensitivity = functional.avg_pool2d(gradient.mean((0, 1))[None], size, stride=1)[0]
    places: list[Place] = []
    while len(places) < count and sensitivity.max() >= 0:
        top, left = divmod(int(sensitivity.argmax()), sensitivity.shape[1])
        apart = (size + 1) // 2 + size // 4
        sensitivity[max(0, top - apart + 1) : top + apart, max(0, left - apart + 1) : left + apart] = -1
        places.append((top, left))
    return places


def squares_at(places: list[Place], size: int, like: Tensor) -> Tensor:
    """A mask for each place, of shape (1, height, width)."""
    masks = like.new_zeros(len(places), 1, *like.shape[2:], dtype=torch.bool)
    for mask, (top, left) in zip(masks, places, strict=True):
        mask[:, top : top + size, left : left + size] = True
    return masks
