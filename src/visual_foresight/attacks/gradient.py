"""Attacks that follow the sign of the gradient, and random signs to compare them with."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import ascent, best_of_ascents, gain_and_gradient
from visual_foresight.attacks.context import MOTION_LEVELS, AttackContext
from visual_foresight.attacks.objectives import OBJECTIVES
from visual_foresight.core.errors import choose, require_between, require_positive


@dataclass(frozen=True)
class Aimed:
    """The settings of every attack that has an objective and a number of steps."""

    objective: str = "worst"
    steps: int = 20
    needs: ClassVar[tuple[str, ...]] = ("gradients",)

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)
        require_positive("steps", self.steps)


def _end_of_ascent(context: AttackContext, objective: str, step_sizes: Iterable[float]) -> Tensor:
    return deque(ascent(context, context.gain(objective), context.clean, step_sizes), maxlen=1)[0][-1]


@dataclass(frozen=True)
class FGSM:
    """One step of size epsilon (Goodfellow et al. 2015)."""

    objective: str = "margin"
    needs = ("gradients",)

    def __post_init__(self) -> None:
        choose("objective", self.objective, OBJECTIVES)

    def __call__(self, context: AttackContext) -> Tensor:
        return _end_of_ascent(context, self.objective, [1.0])


@dataclass(frozen=True)
class BIM(Aimed):
    """FGSM in several small steps (Kurakin et al. 2017), which together could cross the allowed range once."""

    objective: str = "margin"
    steps: int = 10

    def __call__(self, context: AttackContext) -> Tensor:
        return _end_of_ascent(context, self.objective, [2 / self.steps] * self.steps)


@dataclass(frozen=True)
class PGD(Aimed):
    """Ascent from random corners (Madry et al. 2018), with momentum (Dong et al. 2018)."""

    restarts: int = 1
    momentum: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("restarts", self.restarts)
        require_between("momentum", self.momentum, 0, 1)

    def __call__(self, context: AttackContext) -> Tensor:
        return best_of_ascents(context, context.gain(self.objective), self.steps, self.restarts, self.momentum)


@dataclass(frozen=True)
class Sparse(PGD):
    """PGD on the moving objects alone: the pixels that changed since the frame before."""

    least_change: float = MOTION_LEVELS

    def __call__(self, context: AttackContext) -> Tensor:
        return super().__call__(replace(context, region=context.motion() * 255 > self.least_change))


@dataclass(frozen=True)
class Noise:
    """The control: every pixel moves by epsilon, in a random direction."""

    def __call__(self, context: AttackContext) -> Tensor:
        return context.random_corner()


@dataclass(frozen=True)
class FewPixels(Aimed):
    """Sums `steps` gradients, and moves the `size` pixels where the sum promises most by epsilon, in all channels.

    A guard that estimates the noise of the whole frame underrates so sparse a change.
    """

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
