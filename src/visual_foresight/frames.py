"""What an environment shows and accepts, and the conversion to the one form used inside.

That form is a float32 batch in [0, 1] of shape (games, stack * colours, height, width), oldest frame first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from visual_foresight.errors import MismatchError, ObservationError

Array = NDArray[Any]

SMALLEST_SIDE, LARGEST_SIDE, DEEPEST_STACK, MOST_ACTIONS = 16, 1024, 15, 4096


@dataclass(frozen=True)
class Layout:
    """The shape of one observation: (stack, height, width) if gray, or (stack, height, width, colours)."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if not (
            len(self.shape) in (3, 4)
            and 1 <= self.stack <= DEEPEST_STACK
            and self.colours in (1, 3)
            and all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in self.shape[1:3])
        ):
            raise ObservationError(
                f"An observation of shape {self.shape} is not a stack of frames. Expected (stack, height, width) "
                f"or (stack, height, width, 3), with at most {DEEPEST_STACK} frames "
                f"and sides of {SMALLEST_SIDE} to {LARGEST_SIDE} pixels."
            )

    @property
    def stack(self) -> int:
        return self.shape[0]

    @property
    def colours(self) -> int:
        return self.shape[3] if len(self.shape) == 4 else 1

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """Of one frame in the inner form."""
        return self.colours, self.shape[1], self.shape[2]

    @property
    def stack_shape(self) -> tuple[int, int, int]:
        """Of one observation in the inner form."""
        return self.stack * self.colours, self.shape[1], self.shape[2]

    def planes(self, observations: Array) -> Array:
        """A batch of observations in the inner shape, with its type unchanged."""
        if observations.shape[1:] != self.shape:
            raise ObservationError(f"Expected an observation of shape {self.shape}, got {observations.shape[1:]}.")
        channel_first = np.moveaxis(observations, -1, 2) if len(self.shape) == 4 else observations
        return channel_first.reshape(-1, *self.stack_shape)

    def to_batch(self, observations: Array, device: torch.device) -> Tensor:
        """A copy of a batch of observations, in the inner form."""
        return to_unit(self.planes(observations), device)

    def from_batch(self, batch: Tensor, eight_bit: bool) -> Array:
        """Stacks of any depth, back in the user's layout."""
        frames = (to_bytes(batch) if eight_bit else batch.detach().cpu().numpy().copy()).reshape(
            len(batch), -1, *self.frame_shape
        )
        return np.moveaxis(frames, 2, -1) if len(self.shape) == 4 else frames[:, :, 0]


@dataclass(frozen=True)
class Spec(Layout):
    """A layout, and the number of discrete actions."""

    actions: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.actions <= MOST_ACTIONS:
            raise MismatchError(f"There must be 2 to {MOST_ACTIONS} actions, not {self.actions}.")

    def require_same(self, name: str, other: "Spec", other_name: str) -> None:
        if self.actions != other.actions:
            raise MismatchError(f"The {name} has {self.actions} actions, but the {other_name} has {other.actions}.")
        if self.shape != other.shape:
            raise MismatchError(f"The {name} has observations of shape {self.shape}, the {other_name} {other.shape}.")


def as_array(value: Any) -> Array:
    try:
        return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ObservationError(
            f"Expected an array, got an uneven {type(value).__name__}. (env.reset() returns the pair obs, info.)"
        ) from error


def to_unit(pixels: Array, device: torch.device) -> Tensor:
    if pixels.dtype == np.uint8:
        return torch.from_numpy(pixels.astype(np.float32)).to(device).div_(255)
    if pixels.dtype.kind != "f":
        raise ObservationError(f"Pixels must be uint8, or floats in [0, 1], not {pixels.dtype}.")
    return torch.from_numpy(pixels.astype(np.float32)).to(device)


def to_bytes(batch: Tensor) -> Array:
    return (batch.detach() * 255).round().to(torch.uint8).cpu().numpy()


def refuse_byte_scale(batch: Tensor) -> None:
    """Floats from 0 to 255 are a slip in the caller's code, where a few stray pixels are a faulty sensor."""
    lit = batch[batch > 0]
    if len(lit) and batch.max() <= 255 and (lit > 1).float().mean() > 0.5:
        raise ObservationError(
            f"Float pixels must lie in [0, 1], but these reach {batch.max():g}. Divide by 255, or pass uint8."
        )


def straight_through(value: Tensor, stand_in: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `stand_in`."""
    return value.detach() + (stand_in - stand_in.detach()) if stand_in.requires_grad else value


def to_gray_levels(batch: Tensor) -> Tensor:
    """The nearest 8-bit frames. Gradients pass as if nothing was rounded."""
    return straight_through((batch.detach().clamp(0, 1) * 255).round() / 255, batch)


def pushed(frames: Tensor, newest: Tensor) -> Tensor:
    """`frames` with the oldest dropped and `newest` added."""
    return torch.cat([frames[:, newest.shape[1] :], newest], dim=1)


def maybe_any(flags: Tensor) -> bool:
    """For skipping work that would change nothing. A graph being exported must keep it, for other inputs."""
    return torch.compiler.is_compiling() or bool(flags.any())


def per_game(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with one flag for each game. It may return `chosen` itself."""
    if not maybe_any(~mask):
        return chosen
    return torch.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)


def remembering(frames: Tensor, newest: Tensor, started: Tensor) -> Tensor:
    """`pushed`, except that a game's first frame fills the whole history."""
    if not maybe_any(~started):
        return pushed(frames, newest)
    return per_game(started, pushed(frames, newest), newest.repeat(1, frames.shape[1] // newest.shape[1], 1, 1))
