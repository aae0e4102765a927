"""A large change to a few pixels, which a guard that estimates the noise of the whole frame underrates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.core.errors import require_positive


@dataclass(frozen=True)
class FewPixels(Aimed):
    """Sums `steps` gradients, and moves the `size` pixels where the sum promises most by epsilon, in all channels."""

    steps: int = 3
    size: int = 250

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("size", self.size)

    def __call__(self, context: AttackContext) -> Tensor:
        gain, (lowest, highest) = context.gain(self.objective), context.limits
        candidate, total = context.clean, torch.zeros_like(context.clean)
        for _ in range(self.steps):
            total = total + gain_and_gradient(gain, candidate)[1]
            moved = torch.where(total > 0, highest, lowest)
            promise = (total * (moved - context.clean)).sum(1).flatten(1)
            best = promise.topk(min(int(self.size), promise.shape[1])).indices
            chosen = torch.zeros_like(promise, dtype=torch.bool).scatter(1, best, True) & (promise > 0)
            candidate = torch.where(chosen.view_as(total[:, :1]), moved, context.clean)
        return candidate
