"""What detectors and recoveries are given, and what they give back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from torch import Tensor

from visual_foresight.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class Moment:
    """One step, as the guard sees it. The policy runs only when its outputs are asked for, and then once."""

    policy: Policy
    delivered: Tensor  # the stack that arrived; the predicted one where nothing usable did
    predicted: Tensor  # the stack that the guard expected
    frame: Tensor  # the newest frame of `delivered`
    prediction: Tensor  # the newest frame of `predicted`

    @cached_property
    def delivered_outputs(self) -> Tensor:
        return self.policy(self.delivered)

    @cached_property
    def predicted_outputs(self) -> Tensor:
        return self.policy(self.predicted)


class Recovered(NamedTuple):
    observation: Tensor  # the stack to act on
    outputs: Tensor  # the policy's, on that stack
    remembered: Tensor  # the frame that joins the guard's history


class Detector(Protocol):
    def __call__(self, moment: Moment) -> Tensor:
        """One score for each game; higher is more suspect."""
        ...


class Recovery(Protocol):
    def __call__(self, moment: Moment, alarm: Tensor) -> Recovered:
        """`alarm` is 1.0 or 0.0 for each game. Blend with it, so that an attacker's gradient can pass."""
        ...
