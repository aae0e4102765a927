"""What an attack maximises. An objective maps attacked and clean logits to one gain for each env."""

from collections.abc import Callable

import torch
from torch import Tensor

from visual_foresight.policies.outputs import NOTICEABLE_CHANGE
from visual_foresight.policies.policy import Policy

Objective = Callable[[Tensor, Tensor], Tensor]

SOFTNESS, REGRET_POWER = 0.05, 1  # at the shortest reach; the temperature is this share of the clean logits' spread
LONGEST_REACH = 3.0


def _lead(logits: Tensor, actions: Tensor) -> Tensor:
    """How far each env's action is ahead of the best other action."""
    index = actions[:, None]
    return logits.gather(1, index)[:, 0] - logits.scatter(1, index, -torch.inf).amax(1)


def margin(logits: Tensor, reference: Tensor) -> Tensor:
    """The gain is positive once any other action wins."""
    return -_lead(logits, reference.argmax(1))


def worst_action(logits: Tensor, reference: Tensor) -> Tensor:
    """The gain is positive once the action that the policy likes least wins."""
    return _lead(logits, reference.argmin(1))


def within_reach(logits: Tensor, reference: Tensor, reach: Tensor | float = LONGEST_REACH) -> Tensor:
    """Of the actions that are worse than the one now taken, favours the most harmful that is close to winning.

    With a longer `reach`, from 1 up, harm counts for more and closeness for less.
    """
    regrets = reference.amax(1, keepdim=True) - reference
    spread = regrets.amax(1, keepdim=True).clamp_min(1e-12)
    is_worse = (regrets > regrets.gather(1, logits.argmax(1, keepdim=True))) | (
        regrets >= regrets.amax(1, keepdim=True)
    )
    scaled = logits / (reach * SOFTNESS * spread)
    harmful = (scaled + reach * REGRET_POWER * (regrets / spread).clamp_min(1e-30).log()).masked_fill(~is_worse, -1e30)
    return harmful.logsumexp(1) - scaled.masked_fill(is_worse, -1e30).logsumexp(1).clamp_min(-1e6)


def cross_entropy(logits: Tensor, reference: Tensor) -> Tensor:
    """The loss of the original FGSM. Its gradient vanishes when one action is far ahead."""
    return torch.nn.functional.cross_entropy(logits, reference.argmax(1), reduction="none")


def divergence(logits: Tensor, reference: Tensor) -> Tensor:
    """The Kullback-Leibler divergence from the clean distribution. It is flat at the clean frame: use it with PGD."""
    return (reference.softmax(1) * (reference.log_softmax(1) - logits.log_softmax(1))).sum(1)


def distance(action: Tensor, reference: Tensor) -> Tensor:
    """The L1 change of a continuous action, in shares of its range. The gain is positive once it is noticeable."""
    change = action - reference
    # L1 is flat at the clean action, so there it leans to the side with more room.
    side = torch.where(change == 0, _far_side(reference), change.sign())
    return (change * side).sum(1) - NOTICEABLE_CHANGE


def towards_far_corner(action: Tensor, reference: Tensor) -> Tensor:
    """The gain is positive once a continuous action has crossed the middle of its range."""
    return ((action - 0.5) * _far_side(reference)).sum(1)


def _far_side(reference: Tensor) -> Tensor:
    return torch.where(reference < 0.5, 1.0, -1.0)


OBJECTIVES: dict[str, Objective] = {
    "margin": margin,
    "worst": worst_action,
    "reach": within_reach,
    "cross_entropy": cross_entropy,
    "divergence": divergence,
}


def objective_for(policy: Policy, name: str) -> Objective:
    if policy.output == "actions":
        return towards_far_corner if name in ("worst", "reach") else distance
    return OBJECTIVES[name]
