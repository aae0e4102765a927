"""What every frame predictor offers."""

from typing import Protocol, runtime_checkable

from torch import Tensor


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
