"""What every frame predictor offers, and what the built-in ones share."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from visual_foresight.core.spec import Spec


@dataclass(frozen=True)
class FixedConfig:
    """The settings of a network whose sizes are all fixed."""


@runtime_checkable
class Predictor(Protocol):
    history: int  # how many past frames and actions it reads
    background: Tensor  # (colours, height, width): the usual frame, which stands in when there is no past at all

    def __call__(self, frames: Tensor, actions: Tensor) -> Tensor:
        """The next frame, (envs, colours, height, width).

        `frames` is (envs, history * colours, height, width). `actions` is (envs, history), with a third axis
        if they are continuous: the action taken after each of those frames.
        Before an episode's start, its first frame repeats and the action is 0.
        """
        ...


@runtime_checkable
class Correcting(Protocol):
    """A predictor that can also repair a frame once it has arrived."""

    def correct(self, frame: Tensor, prediction: Tensor) -> Tensor:
        """A guess at the true frame. `frame` has been snapped to the background and the prediction where it fits."""
        ...


class Foreseen(NamedTuple):
    frame: Tensor
    doubt: Tensor  # (envs, 1, height, width): the absolute error to expect at each pixel


@runtime_checkable
class Selecting(Protocol):
    """A predictor that knows its own errors, and can say which pixels of a frame to reject."""

    def foresee(self, frames: Tensor, actions: Tensor) -> Foreseen: ...

    def select(self, evidence: Tensor, setting: Tensor) -> Tensor: ...


def foreseen(predictor: Predictor, frames: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
    """The next frame, and then its doubt if the predictor gives one."""
    return predictor.foresee(frames, actions) if hasattr(predictor, "foresee") else (predictor(frames, actions),)


def action_features(actions: Tensor, spec: Spec) -> Tensor:
    """(envs, history, spec.actions): one-hot, or a continuous action scaled to [-1, 1]."""
    if spec.bounds is None:
        return (actions[:, :, None] == torch.arange(spec.actions, device=actions.device)).float()
    bounds = actions.new_tensor(spec.bounds)
    return 2 * (actions - bounds[:, 0]) / (bounds[:, 1] - bounds[:, 0]) - 1
