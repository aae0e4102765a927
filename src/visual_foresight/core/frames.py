"""Small operations on pixels, and on batches of frames."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from visual_foresight.core.errors import ObservationError

Array = NDArray[Any]

ROUNDING = 0.5 / 255  # a float pixel this close to [0, 1] rounds to black or white


def as_array(value: Any) -> Array:
    try:
        return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ObservationError(
            f"Expected an array, got an uneven {type(value).__name__}. (env.reset() returns the pair obs, info.)"
        ) from error


def unit_array(pixels: Array) -> Array:
    """A float32 copy, on the scale of 0 to 1."""
    if pixels.dtype != np.uint8 and pixels.dtype.kind != "f":
        raise ObservationError(f"Pixels must be uint8, or floats in [0, 1], not {pixels.dtype}.")
    floats = pixels.astype(np.float32)
    return np.divide(floats, 255, out=floats) if pixels.dtype == np.uint8 else floats


def to_unit(pixels: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(unit_array(pixels)).to(device)


def to_bytes(batch: Tensor) -> Array:
    levels: Array = np.rint(batch.numpy(force=True) * 255).astype(np.uint8)
    return levels


def as_levels(pixels: Array) -> Array:
    """Bytes as they are, and floats in [0, 1] rounded to bytes."""
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)


def refuse_byte_scale(batch: Array) -> None:
    """Refuse floats from 0 to 255, which are a slip in the caller's code. A few stray pixels are a sensor fault."""
    lit = batch[batch > 0]
    if len(lit) and batch.max() <= 255 and (lit > 1 + ROUNDING).mean() > 0.5:
        raise ObservationError(
            f"Float pixels must lie in [0, 1], but these reach {batch.max():g}. Divide by 255, or pass uint8."
        )


def straight_through(value: Tensor, stand_in: Tensor) -> Tensor:
    """Return exactly `value`, with the gradient of `stand_in`."""
    return value.detach() + (stand_in - stand_in.detach()) if stand_in.requires_grad else value


def from_levels(levels: Tensor) -> Tensor:
    """Gray levels on the scale of 0 to 1, with the same bits on every device, since frames are compared exactly."""
    # Given a plain number, CUDA multiplies by its reciprocal.
    return levels / (255 if levels.is_cpu else levels.new_full((), 255))


def to_gray_levels(batch: Tensor) -> Tensor:
    """The nearest 8-bit frames. Gradients pass as if nothing was rounded."""
    return straight_through(from_levels((batch.detach().clamp(0, 1) * 255).round()), batch)


def pushed(frames: Tensor, newest: Tensor) -> Tensor:
    """Drop the oldest of `frames`, and add `newest`."""
    return torch.cat([frames[:, newest.shape[1] :], newest], dim=1)


def maybe_any(flags: Tensor) -> bool:
    """Whether any flag is set, for skipping needless work. An export keeps the work, for other inputs."""
    return torch.onnx.is_in_onnx_export() or bool(flags.any())


def per_env(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with one flag for each env. It may return `chosen` itself."""
    if not maybe_any(~mask):
        return chosen
    mask = mask.reshape(-1, *[1] * (chosen.ndim - 1))
    if chosen.dtype == torch.bool:  # onnxruntime has no `where` for flags
        return (mask & chosen) | (~mask & otherwise)
    return torch.where(mask, chosen, otherwise)


def remembering(frames: Tensor, newest: Tensor, started: Tensor) -> Tensor:
    """Add `newest` as `pushed` does, except that an episode's first frame fills the whole history."""
    if not maybe_any(~started):
        return pushed(frames, newest)
    return per_env(started, pushed(frames, newest), newest.repeat(1, frames.shape[1] // newest.shape[1], 1, 1))
