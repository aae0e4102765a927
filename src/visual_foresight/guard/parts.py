"""What the parts of a guard are given, and what they give back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from torch import Tensor

from visual_foresight.frames import remembering
from visual_foresight.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class Moment:
    """One step, as the guard sees it. What is derived from it is computed when it is asked for, and then once."""

    policy: Policy
    delivered: Tensor  # the stack that arrived; the predicted one where nothing usable did
    predicted: Tensor  # the stack that the guard expected
    remembered: Tensor  # the last stack of the guard's own history
    started: Tensor  # false at a game's first frame, when there is no history yet
    background: Tensor
    restoration: "Restoration | None"

    @property
    def frame(self) -> Tensor:
        return self.delivered[:, -len(self.background) :]

    @property
    def prediction(self) -> Tensor:
        return self.predicted[:, -len(self.background) :]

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

    def after_history(self, frame: Tensor) -> Tensor:
        """A stack of the remembered frames and `frame`."""
        return remembering(self.remembered, frame, self.started)


class Recovered(NamedTuple):
    observation: Tensor  # the stack to act on
    outputs: Tensor  # the policy's, on that stack


class Restoration(Protocol):
    def __call__(self, moment: Moment) -> Tensor:
        """A guess at what `moment.frame` was before anyone changed it."""
        ...


class Detector(Protocol):
    def __call__(self, moment: Moment) -> Tensor:
        """Evidence of an attack, at least 0: one number for each game, or one column for each kind of evidence."""
        ...


class Recovery(Protocol):
    def __call__(self, moment: Moment, alarm: Tensor) -> Recovered:
        """`alarm` is 1.0 or 0.0 for each game. Blend with it, so that an attacker's gradient can pass."""
        ...
