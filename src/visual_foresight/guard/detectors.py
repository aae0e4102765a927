"""Scores for how badly a step fits its prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.errors import choose, require_positive
from visual_foresight.guard.parts import Moment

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
        delivered, predicted = (
            (moment.policy.logits(outputs) / self.temperature).softmax(1)
            for outputs in (moment.delivered_outputs, moment.predicted_outputs)
        )
        return DISTANCES[self.distance](delivered, predicted)


DETECTORS: dict[str, type] = {"action_distance": ActionDistance}
