"""What an error in a frame costs in training: by its size, and by what it does to the policy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.ascent import gain_and_gradient, with_momentum
from visual_foresight.attacks.objectives import objective_for
from visual_foresight.defences.foresight.parts import Restoration, StepContext
from visual_foresight.defences.foresight.selection import Choice, Select
from visual_foresight.fitting.schedules import with_noise
from visual_foresight.policies.policy import Policy

OBJECTIVES = ("worst", "margin")  # "reach", which `auto` uses, is held out
AIMED = 1.0  # errors that push the policy the same way add up, so they cost this much more than their size
POLICY_WEIGHT, MOST_SALIENCY = 1.0, 12


class Victim:
    """The policy at one step, on true older frames and any newest one.

    With no policy, a random direction stands in for what it is sensitive to.
    """

    def __init__(self, policy: Policy | None, older: Tensor, frame: Tensor, rng: np.random.Generator) -> None:
        self.frame, self._policy, self._older = frame, policy, older
        if policy:
            self._objective = objective_for(policy, OBJECTIVES[rng.integers(len(OBJECTIVES))])
            with torch.no_grad():
                self._reference = self._logits(frame)
            self.slope = with_momentum(gain_and_gradient(self.gain, frame)[1], None, 0)
        else:
            self.slope = 2 * with_noise(torch.full_like(frame, 0.5), 0.5, rng) - 1
        self.saliency = (1 + functional.avg_pool2d(self.slope.abs().mean(1, keepdim=True), 3, 1, 1)).clamp(
            max=MOST_SALIENCY
        ) / 2

    def gain(self, newest: Tensor) -> Tensor:
        """What the attacker raises."""
        if not self._policy:
            return ((newest - self.frame) * (self.slope + newest - self.frame)).sum((1, 2, 3))
        return self._objective(self._logits(newest), self._reference)

    def restoration_loss(
        self, restoration: Restoration, context: StepContext, weights: Tensor, choice_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The restored frame, and the loss. Each term counts by its relative change, whatever its scale."""
        restored, choices = (
            restoration.with_choices(context, is_learning=True)
            if isinstance(restoration, Select)
            else (restoration(context), [])
        )
        harm, slope = gain_and_gradient(lambda newest: weights * self._harm(newest), restored)
        errors = (restored - self.frame) * self.saliency
        misses = (errors.square().mean((1, 2, 3)) + 1e-7).sqrt() + errors.abs().mean((1, 2, 3))
        loss = (weights * misses).sum().log() + POLICY_WEIGHT * (restored * slope).sum() / (harm.sum() + 1e-12)
        if choices:
            aim = AIMED * with_momentum(slope, None, 0)
            loss = loss + ((choice_weights * sum(self._regret(each, aim) for each in choices)).sum() + 1e-12).log()
        return restored.detach(), loss

    def _logits(self, newest: Tensor) -> Tensor:
        assert self._policy
        return self._policy.logits(self._policy(torch.cat([self._older, newest], dim=1)))

    def _harm(self, newest: Tensor) -> Tensor:
        if not self._policy:
            return ((newest - self.frame).square().mean((1, 2, 3)) + 1e-12).sqrt()
        change = self._policy.meaning.preferences(self._logits(newest) - self._reference)
        return (change.square().sum(1) + 1e-12).sqrt()

    def _regret(self, choice: Choice, aim: Tensor) -> Tensor:
        """A cross-entropy in which each pixel counts by what the wrong choice costs there."""
        with torch.no_grad():
            usual, other = (each - self.frame for each in (choice.usual, choice.other))
            saved = (self.saliency * (usual.abs() - other.abs()) + aim * (usual - other)).mean(1, keepdim=True)
        return (saved.abs() * functional.softplus(-saved.sign() * choice.logit)).mean((1, 2, 3))
