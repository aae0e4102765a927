"""What the parts of a guard are given, and what they give back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from visual_foresight.core.cameras import by_camera
from visual_foresight.core.frames import maybe_any, per_env, pushed, remembering, to_gray_levels
from visual_foresight.core.spec import Spec
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor


@dataclass(frozen=True, eq=False)
class StepContext:
    """One step, as the guard sees it. Each derived value is computed once, when it is first read."""

    policy: Policy  # with its memory, and the entries beside the images
    predictor: Predictor
    spec: Spec
    given: Tensor  # the stack as it was given, which may hold NaN
    finite: Tensor
    arrived: Tensor  # the same, held to [0, 1]
    usable: Tensor
    raw_prediction: Tensor  # the predictor's frame
    before_prediction: Tensor  # the stack that it follows in `predicted`
    remembered: Tensor  # the last stack of the guard's own history
    age: Tensor  # frames seen in this episode before this one
    last_frame: Tensor  # as it arrived
    missed_before: Tensor  # `missed_motion` of the last step
    restoration: "Restoration | None"

    @property
    def background(self) -> Tensor:
        return self.predictor.background

    @cached_property
    def started(self) -> Tensor:
        """False at an episode's first frame, when there is no history yet."""
        return self.age > 0

    @cached_property
    def delivered(self) -> Tensor:
        """The stack that arrived; the predicted one where nothing usable did."""
        return per_env(self.usable, self.arrived, self.predicted) if maybe_any(~self.usable) else self.arrived

    @cached_property
    def predicted(self) -> Tensor:
        """The stack that the guard expected. An episode's first frame and the padding before it are not predicted."""
        predicted, colours = pushed(self.before_prediction, self.raw_prediction), len(self.background)
        steps_back = torch.arange(predicted.shape[1] - 1, -1, -1, device=self.age.device) // colours
        unpredicted = self.usable[:, None] & ((steps_back > self.age[:, None]) | ~self.started[:, None])
        if maybe_any(unpredicted):
            return torch.where(unpredicted[:, :, None, None], self.arrived, predicted)
        return predicted

    @cached_property
    def frame(self) -> Tensor:
        """The newest frame of `delivered`."""
        return per_env(self.usable, self.arrived[:, -len(self.background) :], self.raw_prediction)

    @cached_property
    def prediction(self) -> Tensor:
        """The newest frame of `predicted`."""
        return per_env(self.started, self.raw_prediction, self.frame)

    @cached_property
    def rounded_frame(self) -> Tensor:
        """A real camera rounds, so fractions of a gray level must not give an attack away."""
        return to_gray_levels(self.frame)

    @cached_property
    def missed_motion(self) -> Tensor:
        """How much motion was predicted since the sensor last showed anything new; a column each for several."""
        changes = by_camera(self.spec, (self.rounded_frame - self.last_frame).abs())
        motions = by_camera(
            self.spec, (self.prediction - self.remembered[:, -len(self.background) :]).detach().square()
        )
        repeated = torch.stack([(each.flatten(1).amax(1) == 0) & self.started for each in changes], dim=1)
        expected = torch.stack([each.mean((1, 2, 3)) for each in motions], dim=1)
        return (self.missed_before + expected.view_as(self.missed_before)) * repeated.view_as(self.missed_before)

    @cached_property
    def restored_frame(self) -> Tensor:
        """The frame that joins the history."""
        return self.restoration(self) if self.restoration else self.frame

    @cached_property
    def restored(self) -> Tensor:
        return self.after_history(self.restored_frame)

    @cached_property
    def delivered_outputs(self) -> Tensor:
        return self.policy(self.delivered)

    @cached_property
    def predicted_outputs(self) -> Tensor:
        return self.policy(self.predicted)

    @cached_property
    def restored_outputs(self) -> Tensor:
        return self.policy(self.restored)

    def outputs_beside_restored(self, stacks: Tensor) -> Tensor:
        """The policy's outputs on `stacks`. If those on the restored stack are still due, one pass gives both."""
        if "restored_outputs" in vars(self):
            return self.policy(stacks)
        twice = self.policy.with_rows(lambda rows: torch.cat([rows, rows]))
        outputs, vars(self)["restored_outputs"] = twice(torch.cat([stacks, self.restored])).chunk(2)
        return outputs

    def after_history(self, frame: Tensor) -> Tensor:
        """A stack of the remembered frames and `frame`."""
        return remembering(self.remembered, frame, self.started)


class Recovered(NamedTuple):
    observation: Tensor  # the stack to act on
    outputs: Tensor  # the policy's outputs on that stack


class Restoration(Protocol):
    def __call__(self, context: StepContext) -> Tensor:
        """A guess at what `context.frame` was before anyone changed it."""
        ...


class Detector(Protocol):
    def __call__(self, context: StepContext) -> Tensor:
        """Evidence of an attack, at least 0: one number for each env, or one column for each kind of evidence."""
        ...


class Recovery(Protocol):
    def __call__(self, context: StepContext, alarm: Callable[[], Tensor]) -> Tensor | Recovered:
        """The stack to act on, with the policy's outputs on it if they are at hand.

        `alarm()` is 1.0 or 0.0 for each env. Blend with it, so that an attacker's gradient can pass.
        """
        ...
