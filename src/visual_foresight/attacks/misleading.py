"""Bounded attacks that turn a defence's repair of camera faults against it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.faults import Delayed, Shift
from visual_foresight.attacks.gradient import FewPixels
from visual_foresight.attacks.threats import most_useful
from visual_foresight.core.errors import require_between, require_positive
from visual_foresight.core.frames import per_env


def spotted(context: AttackContext, is_dark: Tensor, slope: Tensor, share: Tensor | float) -> Tensor:
    """Each env's frame is darker or brighter by the bound, but its most useful `share` of pixels does the opposite."""
    lowest, highest = context.limits
    ground, spots = per_env(is_dark, lowest, highest), per_env(is_dark, highest, lowest)
    return most_useful(ground, spots, slope, share * lowest[0, 0].numel(), colours=1)


@dataclass(frozen=True)
class Nudge:
    """Within its bound, the frame looks as if the camera had moved by `size` pixels, so that a defence moves it."""

    size: float = 1

    def __call__(self, context: AttackContext) -> Tensor:
        return Shift(self.size)(context)


@dataclass(frozen=True)
class Hurry:
    """Make the frames look late, so that a defence runs ahead. It climbs the defence's evidence, if it has any."""

    steps: int = 3
    size: int = 3
    knows_defence = True

    def __post_init__(self) -> None:
        require_positive("steps", self.steps)
        require_between("size", self.size, *Delayed.sizes)

    @property
    def remembers(self) -> int:
        return self.size

    def __call__(self, context: AttackContext) -> Tensor:
        late = context.clean.clone()
        for frames, state in zip(late, context.states, strict=True):
            if len(state.seen) >= self.size:
                frames[-context.spec.colours :] = state.seen[-self.size]
        best = candidate = context.projected(late)
        most = late.new_full((len(late),), -torch.inf)
        for step in range(self.steps + 1):
            if (evidence := context.respond(candidate.requires_grad_()).lateness) is None:
                break
            best, most = per_env(evidence > most, candidate, best), most.maximum(evidence.detach())
            if step < self.steps:
                (slope,) = torch.autograd.grad(evidence.sum(), candidate)
                candidate = context.stepped(candidate.detach(), slope, 2 / self.steps)
        return best.detach()


@dataclass(frozen=True)
class Glare(FewPixels):
    """The frame is darker but for a few pixels, which are brighter. Undoing the change of exposure doubles those."""

    def __call__(self, context: AttackContext) -> Tensor:
        lowest, highest = context.limits
        return torch.where(super().__call__(context) > context.clean, highest, lowest)
