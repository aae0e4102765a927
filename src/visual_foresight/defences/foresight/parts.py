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
from visual_foresight.defences.foresight.camera.check import CameraCheck
from visual_foresight.defences.foresight.camera.residuals import scrambled, without_offset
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
    camera: "CameraCheck | None" = None  # for the presets that check the camera
    doubt: Tensor | None = None  # the error to expect at each pixel of the prediction, if the predictor says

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
        """The newest frame of `delivered`, after the camera's faults were undone."""
        if self.camera:
            return self.camera.frame
        return per_env(self.usable, self.arrived[:, -len(self.background) :], self.raw_prediction)

    @cached_property
    def prediction(self) -> Tensor:
        """The newest frame of `predicted`."""
        return per_env(self.started, self.raw_prediction, self.frame)

    @cached_property
    def rounded_frame(self) -> Tensor:
        """A real camera rounds, so fractions of a gray level must not give an attack away."""
        return to_gray_levels(self.frame)

    @property
    def arrived_frame(self) -> Tensor:
        """`rounded_frame`, with the camera's faults still in it."""
        return self.camera.arrived if self.camera else self.rounded_frame

    @cached_property
    def missed_motion(self) -> Tensor:
        """How much motion was predicted since the sensor last showed anything new; a column each for several."""
        changes = by_camera(self.spec, (self.arrived_frame - self.last_frame).abs())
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
    def present_frames(self) -> Tensor:
        """The restored history, rolled forward if the frames are late."""
        return self.camera.present(self.restored_frame) if self.camera else self.restored

    @cached_property
    def present(self) -> Tensor:
        """The stack to act on."""
        return self.present_frames[:, -int(self.remembered.shape[1]) :]

    @cached_property
    def delivered_outputs(self) -> Tensor:
        return self.policy(self.delivered)

    @cached_property
    def predicted_outputs(self) -> Tensor:
        return self.policy(self.predicted)

    @cached_property
    def restored_outputs(self) -> Tensor:
        return self.policy(self.present)

    def outputs_beside_restored(self, *stacks: Tensor) -> list[Tensor]:
        """The policy's outputs on each of `stacks`. If `restored_outputs` are still due, the same pass gives them."""
        batches = [*stacks] if "restored_outputs" in vars(self) else [*stacks, self.present]
        repeated = self.policy.with_rows(lambda rows: torch.cat([rows] * len(batches)))
        outputs = repeated(torch.cat(batches)).chunk(len(batches))
        vars(self).setdefault("restored_outputs", outputs[-1])
        return list(outputs[: len(stacks)])

    @cached_property
    def taken_out(self) -> tuple[Tensor, Tensor]:
        """What repairing took out of the frame, less a harmless offset; and the whole offset, for each camera."""
        return without_offset(self.spec, self.arrived_frame, self.restored_frame)

    @cached_property
    def unrestored_outputs(self) -> list[Tensor]:
        """The outputs had the newest frame been let through; with a check of the camera, also had it held noise."""
        if not self.camera:
            return self.outputs_beside_restored(self.after_history(self.rounded_frame))
        changes = self.taken_out[0], scrambled(self.taken_out[0], self.age)
        stack, control = (self.after_history((self.restored_frame + each).clamp(0, 1)) for each in changes)
        # One moved frame after aligned ones would look like motion, which the policy alone never sees.
        return self.outputs_beside_restored(per_env(~self.camera.is_posed, stack, self.delivered), control)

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
