"""What follows from a policy's outputs, for discrete and for continuous actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.frames import straight_through

NOTICEABLE_CHANGE = 0.1  # of a continuous action's range
QUANTILES = 32  # of a normal distribution, over which an expected value is taken


@dataclass(frozen=True)
class Discrete:
    gives_probabilities: bool

    def logits(self, outputs: Tensor) -> Tensor:
        """The scale that softmax takes, so that probabilities never pass through it twice."""
        return outputs.clamp_min(torch.finfo(outputs.dtype).tiny).log() if self.gives_probabilities else outputs

    def outputs(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.gives_probabilities else logits

    def actions(self, outputs: Tensor) -> Tensor:
        """The greedy actions."""
        return outputs.argmax(1)

    def sampled(self, outputs: Tensor, uniform: Tensor) -> Tensor:
        """Actions drawn from the softmax, given one uniform random number for each output."""
        return (self.logits(outputs) - (-uniform.log()).log()).argmax(1)

    def in_range(self, actions: Tensor) -> Tensor:
        return actions

    def differ(self, actions: Tensor, others: Tensor) -> Tensor:
        return actions != others

    def action_loss(self, actions: Tensor, reference: Tensor) -> Tensor:
        """0 for the action that the logits `reference` like best, and 1 for the one that they like least."""
        best = reference.amax(1)
        return (best - reference.gather(1, actions[:, None])[:, 0]) / (best - reference.amin(1)).clamp_min(1e-12)

    def expected_action_loss(self, outputs: Tensor, reference: Tensor) -> Tensor:
        regrets = reference.amax(1, keepdim=True) - reference
        return (self.logits(outputs).softmax(1) * regrets).sum(1) / regrets.amax(1).clamp_min(1e-12)

    def action_gaps(self, logits: Tensor) -> Tensor:
        """The gap between the best and the worst action's probability, which says how much the choice matters."""
        chances = logits.softmax(1)
        return chances.amax(1) - chances.amin(1)

    def preferences(self, logits: Tensor) -> Tensor:
        """Logits without what does not decide the action: a shift of them all alike."""
        return logits - logits.mean(1, keepdim=True)


@dataclass(frozen=True, eq=False)
class Continuous:
    """The outputs of a policy that gives its mean action. Its "logits" are that action, as shares of its range."""

    bounds: Tensor | None
    spread: Tensor  # the standard deviation of a sampled action

    def logits(self, outputs: Tensor) -> Tensor:
        if self.bounds is None:
            raise MismatchError("A continuous policy needs an env, a log or a guard to give its actions their range.")
        low, high = self.bounds.T
        shares = (outputs - low) / (high - low)
        return straight_through(shares.clamp(0, 1), shares)

    def outputs(self, logits: Tensor) -> Tensor:
        assert self.bounds is not None
        return torch.lerp(self.bounds[:, 0], self.bounds[:, 1], logits)

    def actions(self, outputs: Tensor) -> Tensor:
        return self.in_range(outputs)

    def sampled(self, outputs: Tensor, uniform: Tensor) -> Tensor:
        return self.in_range(outputs + self.spread * torch.special.ndtri(uniform))

    def in_range(self, actions: Tensor) -> Tensor:
        return actions if self.bounds is None else actions.clamp(self.bounds[:, 0], self.bounds[:, 1])

    def differ(self, actions: Tensor, others: Tensor) -> Tensor:
        return (self.logits(actions) - self.logits(others)).abs().sum(1) > NOTICEABLE_CHANGE

    def action_loss(self, actions: Tensor, reference: Tensor) -> Tensor:
        return (self.logits(actions) - reference).abs().sum(1) / torch.maximum(reference, 1 - reference).sum(1)

    def expected_action_loss(self, outputs: Tensor, reference: Tensor) -> Tensor:
        shares = (torch.arange(QUANTILES).to(outputs) + 0.5) / QUANTILES
        return torch.stack([self.action_loss(self.sampled(outputs, each), reference) for each in shares]).mean(0)

    def action_gaps(self, logits: Tensor) -> Tensor:
        return (logits - 0.5).abs().sum(1)

    def preferences(self, logits: Tensor) -> Tensor:
        return logits
