"""Attacks on the guard's history: the two strategies of section 6 of the paper.

The attacker cannot see the future, so it runs the guard's own predictor on the clean frames to guess it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import best_of_ascents
from visual_foresight.attacks.gradient import Aimed
from visual_foresight.attacks.objectives import objective_for
from visual_foresight.attacks.scene import Scene
from visual_foresight.errors import require_between
from visual_foresight.frames import pushed


class Future(NamedTuple):
    action: Tensor  # that leads to it
    stacks: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Poison(Aimed):
    """Starts early: this frame and the next few are optimised together, for the harm summed over all of them.

    Only this frame is delivered, and the plan is made anew at the next step.
    """

    horizon: int = 3  # steps, with this one

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("horizon", self.horizon, 2, 16)

    def __call__(self, scene: Scene) -> Tensor:
        aim, planes = objective_for(scene.policy, self.objective), scene.clean.shape[1]
        futures = _futures(scene, self.horizon - 1)

        def summed_gain(plan: Tensor) -> Tensor:
            now, *later = plan.split(planes, dim=1)
            step = scene.guard_step(now)
            total = aim(scene.policy.logits(step.recovered.outputs), scene.reference)
            for future, candidate in zip(futures, later, strict=True):
                stacks = pushed(step.moment.delivered, candidate)
                step = step.core.begin(step.remembered_state.after(future.action), stacks)
                total = total + aim(scene.policy.logits(step.recovered.outputs), future.logits)
            return total

        # A scene whose pixels are those of all the steps holds the whole plan to epsilon.
        pixels = torch.cat([scene.clean, *(future.stacks[:, -planes:] for future in futures)], dim=1)
        return best_of_ascents(replace(scene, stacks=pixels, whole_stack=True), summed_gain, self.steps)[:, :planes]


@dataclass(frozen=True)
class Plant(Aimed):
    """Makes the guard's next prediction an adversarial example itself, besides misleading the policy now."""

    def __call__(self, scene: Scene) -> Tensor:
        aim, policy, (future,) = objective_for(scene.policy, self.objective), scene.policy, _futures(scene, 1)

        def gain(candidate: Tensor) -> Tensor:
            step = scene.guard_step(candidate)
            expected = step.core.begin(step.remembered_state.after(future.action), future.stacks).moment
            now = aim(policy.logits(step.recovered.outputs), scene.reference)
            return now + aim(policy.logits(expected.predicted_outputs), future.logits)

        return best_of_ascents(scene, gain, self.steps)


@torch.no_grad()
def _futures(scene: Scene, count: int) -> list[Future]:
    """The next steps, if nothing were attacked."""
    step, policy = scene.guard_step(scene.clean), scene.policy
    state, stacks, outputs = step.remembered_state, scene.unattacked, policy(scene.unattacked)
    state, futures = state._replace(frames=pushed(state.frames, stacks)), []
    for _ in range(count):
        action = policy.meaning.actions(outputs)
        state = state.after(action)
        frame = step.core.predict(state)
        stacks = pushed(stacks, frame)
        outputs = policy(stacks)
        futures.append(Future(action, stacks, policy.logits(outputs)))
        state = state._replace(frames=pushed(state.frames, frame), actions=state.actions.roll(-1, 1))
    return futures
