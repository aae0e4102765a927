"""Scores for how badly a step fits its prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.errors import choose, require_positive
from visual_foresight.frames import to_gray_levels
from visual_foresight.guard.parts import Moment
from visual_foresight.policies.policy import Policy

DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": lambda p, q: (p - q).abs().sum(1),
    "chi2": lambda p, q: ((p - q).square() / (p + q).clamp_min(1e-12)).sum(1) / 2,
    # One minus the intersection. Between distributions it is half of L1, so the two raise the same alarms.
    "intersection": lambda p, q: (p - torch.minimum(p, q)).sum(1),
}


@dataclass(frozen=True)
class ActionDistance:
    """The paper's detector: how differently the policy would act on the delivered and the predicted stack."""

    distance: str = "l1"
    temperature: float = 1.0

    def __post_init__(self) -> None:
        choose("distance", self.distance, DISTANCES)
        require_positive("temperature", self.temperature)

    def __call__(self, moment: Moment) -> Tensor:
        return self.between(moment.policy, moment.delivered_outputs, moment.predicted_outputs)

    def between(self, policy: Policy, first: Tensor, second: Tensor) -> Tensor:
        p, q = ((policy.logits(outputs) / self.temperature).softmax(1) for outputs in (first, second))
        return DISTANCES[self.distance](p, q)


@dataclass(frozen=True)
class ActionsAndPixels(ActionDistance):
    """Two kinds of evidence about the newest frame.

    One is the action distance between that frame and its restored form. Against the bare prediction, every honest
    surprise would count. The other is the share of its pixels that are not at the predicted gray level.
    """

    def __call__(self, moment: Moment) -> Tensor:
        frame = to_gray_levels(
            moment.frame
        )  # a real camera rounds, so fractions of a level must not give an attack away
        unrestored_outputs = moment.policy(moment.after_history(frame))
        actions = self.between(moment.policy, unrestored_outputs, moment.restored_outputs)
        misfit = (frame - to_gray_levels(moment.prediction)).abs() * 255
        return torch.stack([actions, misfit.clamp(max=1).mean((1, 2, 3))], dim=1)


DETECTORS: dict[str, type] = {"action_distance": ActionDistance, "actions_and_pixels": ActionsAndPixels}
