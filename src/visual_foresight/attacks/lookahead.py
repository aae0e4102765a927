"""Attacks on a defence's memory: the two strategies of section 6 of the paper.

The attacker cannot see the future, so it guesses it from the clean frames, with the defence's predictor if any.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import best_of_ascents
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.attacks.objectives import objective_for
from visual_foresight.core.errors import require_between
from visual_foresight.core.frames import pushed


class Future(NamedTuple):
    action: Tensor  # that leads to it
    stacks: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Poison(Aimed):
    """Optimises this frame and the next few together, for the harm summed over all of them.

    Only this frame is delivered, and the plan is made anew at the next step.
    """

    horizon: int = 3  # steps, with this one
    needs = ("gradients", "memory")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("horizon", self.horizon, 2, 16)

    def __call__(self, context: AttackContext) -> Tensor:
        aim, planes = objective_for(context.policy, self.objective), context.clean.shape[1]
        futures = _futures(context, self.horizon - 1)

        def summed_gain(plan: Tensor) -> Tensor:
            now, *later = plan.split(planes, dim=1)
            view, stacks = context.view, context.stacks_with(now)
            response = view.respond(stacks)
            total = context.gain_of(response, self.objective)
            for future, candidate in zip(futures, later, strict=True):
                view, stacks = view.after(response, future.action), pushed(stacks, candidate)
                response = view.respond(stacks)
                total = total + aim(context.logits_of(response), future.logits)
            return total

        # A context whose pixels are those of all the steps holds the whole plan to epsilon.
        pixels = torch.cat([context.clean, *(future.stacks[:, -planes:] for future in futures)], dim=1)
        return best_of_ascents(replace(context, stacks=pixels, whole_stack=True), summed_gain, self.steps)[:, :planes]


@dataclass(frozen=True)
class Plant(Aimed):
    """Makes the guard's next prediction an adversarial example itself, besides misleading the policy now."""

    needs = ("gradients", "predictor")

    def __call__(self, context: AttackContext) -> Tensor:
        aim, policy, (future,) = objective_for(context.policy, self.objective), context.policy, _futures(context, 1)

        def gain(candidate: Tensor) -> Tensor:
            response = context.respond(candidate)
            expected = context.view.after(response, future.action).respond(future.stacks)
            now = context.gain_of(response, self.objective)
            return now + aim(policy.logits(expected.predicted_outputs), future.logits)

        return best_of_ascents(context, gain, self.steps)


@torch.no_grad()
def _futures(context: AttackContext, count: int) -> list[Future]:
    """Forecast the next steps as if nothing were attacked."""
    policy, memory = context.policy, context.respond(context.clean).memory
    steps = context.view.defence.forecast(
        memory, context.unattacked, lambda obs: policy.meaning.actions(policy(obs)), count
    )
    return [Future(action, stacks, policy.logits(policy(stacks))) for action, stacks in steps]
