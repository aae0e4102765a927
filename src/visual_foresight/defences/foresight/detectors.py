"""Scores for how badly a step fits its prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.core.cameras import by_camera
from visual_foresight.core.errors import choose, require_positive
from visual_foresight.core.frames import to_gray_levels
from visual_foresight.defences.foresight.parts import StepContext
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
    temperature: float | None = None  # `calibrate` sets it, unless it is given

    def __post_init__(self) -> None:
        choose("distance", self.distance, DISTANCES)
        require_positive("temperature", self.temperature)

    def __call__(self, context: StepContext) -> Tensor:
        return self.between(context.policy, context.delivered_outputs, context.predicted_outputs)

    def between(self, policy: Policy, first: Tensor, second: Tensor) -> Tensor:
        if policy.output == "actions":
            return (policy.logits(first) - policy.logits(second)).abs().sum(1)
        p, q = ((policy.logits(outputs) / (self.temperature or 1)).softmax(1) for outputs in (first, second))
        return DISTANCES[self.distance](p, q)


@dataclass(frozen=True)
class Pixels:
    """Four kinds of evidence about each camera's newest frame. It needs no policy.

    The first two compare it with its restored form; against the bare prediction, every honest surprise would count.
    """

    def __call__(self, context: StepContext) -> Tensor:
        frame, restored, prediction = context.rounded_frame, context.restored_frame, to_gray_levels(context.prediction)
        taken_out = by_camera(context.spec, (frame - restored).abs() * 255)
        unexplained = by_camera(context.spec, (restored - prediction).abs())
        kinds = (
            *(each.clamp(max=1).mean((1, 2, 3)) for each in taken_out),  # many pixels, each a little off
            *(each.square().mean((1, 2, 3)) for each in taken_out),  # a few, far off
            *(each.mean((1, 2, 3)) * 255 for each in unexplained),  # what restoring cannot explain
        )
        return torch.cat([torch.stack(kinds, dim=1), context.missed_motion.reshape(len(frame), -1) * 255**2], dim=1)


@dataclass(frozen=True)
class ActionsAndPixels(ActionDistance):
    """How differently the policy would act on the newest frame and on its restored form, and then `Pixels`."""

    def __call__(self, context: StepContext) -> Tensor:
        distance = self.between(context.policy, context.unrestored_outputs[0], context.restored_outputs)
        return torch.cat([distance[:, None], Pixels()(context)], dim=1)


DETECTORS: dict[str, type] = {
    "action_distance": ActionDistance,
    "actions_and_pixels": ActionsAndPixels,
    "pixels": Pixels,
}
