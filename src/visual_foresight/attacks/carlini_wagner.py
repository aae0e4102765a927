"""Carlini and Wagner's attack (2017), adapted to a given epsilon; their L-infinity form takes none."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import AttackContext
from visual_foresight.core.errors import require_among, require_positive

MARGIN_OBJECTIVES = ("margin", "worst")
TRAVEL = 4.0  # how far Adam can move in all its steps; tanh(4) is 0.999


@dataclass(frozen=True)
class CarliniWagner:
    """Adam on a margin, with the change written as epsilon * tanh(w).

    The original wants the smallest change that works, so each env stops at its first success.
    """

    objective: str = "margin"
    steps: int = 20
    needs = ("gradients",)

    def __post_init__(self) -> None:
        require_among("objective for Carlini-Wagner", self.objective, MARGIN_OBJECTIVES)
        require_positive("steps", self.steps)

    def __call__(self, context: AttackContext) -> Tensor:
        unbounded = torch.zeros_like(context.clean)
        # Gradients by pixel are tiny; Adam's usual epsilon would drown them.
        optimiser = torch.optim.Adam([unbounded], lr=TRAVEL / self.steps, eps=1e-20, maximize=True)
        candidate = context.clean.clone()
        trying = torch.arange(len(candidate), device=candidate.device)
        for _ in range(self.steps):
            gain, gradient = gain_and_gradient(context.select(trying).gain(self.objective), candidate[trying])
            trying, gradient = trying[gain <= 0], gradient[gain <= 0]
            if not len(trying):
                break
            unbounded.grad = torch.zeros_like(unbounded).index_copy_(0, trying, gradient) * (1 - unbounded.tanh() ** 2)
            optimiser.step()
            candidate[trying] = context.deliverable(context.clean + context.eps * unbounded.tanh())[trying]
        return candidate
