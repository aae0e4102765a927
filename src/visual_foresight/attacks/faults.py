"""Sensor faults. Nobody aims them, and no epsilon bounds them."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.context import AttackContext
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.errors import SettingError, require_between
from visual_foresight.core.frames import Array, as_levels, per_env

LONGEST = 128  # steps


class Fault:
    threat = "fault"


class SizedFault(Fault):
    size: float
    sizes: tuple[float, float]  # the smallest and the largest
    is_whole = False

    def __post_init__(self) -> None:
        require_between("size", self.size, *self.sizes)
        if self.is_whole and not isinstance(self.size, Integral):
            raise SettingError(f"This fault's size must be a whole number, not {self.size}.")


class TimeFault(SizedFault):
    size: int
    sizes, is_whole = (1, LONGEST), True

    @property
    def remembers(self) -> int:
        """How many earlier frames the attacker must keep."""
        return self.size


@dataclass(frozen=True)
class Frozen(Fault):
    """The sensor repeats its last frame."""

    def __call__(self, context: AttackContext) -> Tensor:
        return Replayed(1)(context)


@dataclass(frozen=True)
class Dropped(SizedFault):
    """The share `size` of the frames never arrives, and the last one is shown again."""

    size: float = 0.3
    sizes = 0, 1

    def __call__(self, context: AttackContext) -> Tensor:
        return _frozen_if(context, [each.rng.random() < self.size for each in context.states])


@dataclass(frozen=True)
class Stalling(SizedFault):
    """The picture freezes for the last `size` steps of every `period`."""

    size: int = 5
    period: int = 50
    sizes, is_whole = (1, LONGEST), True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("period", self.period, self.size + 1, 10**6)

    def __call__(self, context: AttackContext) -> Tensor:
        return _frozen_if(context, [each.run % self.period >= self.period - self.size for each in context.states])


def _frozen_if(context: AttackContext, flags: list[bool]) -> Tensor:
    return per_env(torch.tensor(flags, device=context.clean.device), Frozen()(context), context.clean)


@dataclass(frozen=True)
class Delayed(TimeFault):
    """The picture stalls until it is `size` steps late, and then runs on."""

    size: int = 3

    def __call__(self, context: AttackContext) -> Tensor:
        pairs = zip(context.states, context.clean, strict=True)
        return torch.stack([t.seen[-min(self.size, t.run + 1, len(t.seen))] if t.seen else now for t, now in pairs])


@dataclass(frozen=True)
class Replayed(TimeFault):
    """The sensor loops the last `size` frames from before the fault."""

    size: int = 50

    def __call__(self, context: AttackContext) -> Tensor:
        pairs = zip(context.states, context.clean, strict=True)
        return torch.stack([t.sent[-self.size] if len(t.sent) >= self.size else now for t, now in pairs])


@dataclass(frozen=True)
class Brightness(SizedFault):
    """The picture is `size` gray levels brighter, or darker if `size` is negative."""

    size: float = 20
    sizes = -255, 255

    def __call__(self, context: AttackContext) -> Tensor:
        return context.clean + self.size / 255


@dataclass(frozen=True)
class Blur(SizedFault):
    """Each pixel becomes the mean of a square of `size` pixels a side."""

    size: int = 3
    sizes, is_whole = (2, 15), True

    def __call__(self, context: AttackContext) -> Tensor:
        padding = ((self.size - 1) // 2, self.size // 2) * 2
        padded = (functional.pad(each, padding, "replicate") for each in by_camera(context.spec, context.clean))
        return from_cameras(context.spec, [functional.avg_pool2d(each, self.size, stride=1) for each in padded])


@dataclass(frozen=True)
class Shift(SizedFault):
    """The picture moves `size` pixels down and `right` to the right, which is as many unless it is given."""

    size: float = 1
    right: float | None = None
    sizes = -64, 64

    def __call__(self, context: AttackContext) -> Tensor:
        return _moved(context, self.size, self.size if self.right is None else self.right)


@dataclass(frozen=True)
class Rotation(SizedFault):
    """The picture turns clockwise by `size` degrees."""

    size: float = 2
    sizes = -180, 180

    def __call__(self, context: AttackContext) -> Tensor:
        return _moved(context, degrees=self.size)


@dataclass(frozen=True)
class Zoom(SizedFault):
    """The picture grows by the factor `size`."""

    size: float = 1.05
    sizes = 0.25, 4

    def __call__(self, context: AttackContext) -> Tensor:
        return _moved(context, zoom=self.size)


def _moved(context: AttackContext, down: float = 0, right: float = 0, degrees: float = 0, zoom: float = 1) -> Tensor:
    """OpenCV does it, so that a defence is not tested against its own model of a camera."""

    def move(image: Array) -> Array:
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -degrees, zoom)
        matrix = matrix + np.array([[0, 0, right], [0, 0, down]])
        return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)

    return _each_image(context, move)


def _each_image(context: AttackContext, change: Callable[[Array], Array]) -> Tensor:
    parts = []
    for frames in by_camera(context.spec, context.clean):
        images = np.ascontiguousarray(frames.movedim(1, 3).numpy(force=True))
        parts.append(frames.new_tensor(np.stack([change(each).reshape(each.shape) for each in images])).movedim(3, 1))
    return from_cameras(context.spec, parts)


@dataclass(frozen=True)
class Gain(SizedFault):
    """Each pixel is multiplied by `size`."""

    size: float = 0.6
    sizes = 0, 16

    def __call__(self, context: AttackContext) -> Tensor:
        return context.clean * self.size


@dataclass(frozen=True)
class Gamma(SizedFault):
    """Each pixel, from 0 to 1, is raised to the power `size`."""

    size: float = 1.3
    sizes = 0.1, 10

    def __call__(self, context: AttackContext) -> Tensor:
        return context.clean**self.size


@dataclass(frozen=True)
class CameraNoise(SizedFault):
    """Gaussian noise, with a standard deviation of `size` gray levels."""

    size: float = 2
    sizes = 0, 255

    def __call__(self, context: AttackContext) -> Tensor:
        noise = np.stack([each.rng.standard_normal(context.clean.shape[1:], np.float32) for each in context.states])
        return context.clean + context.clean.new_tensor(noise) * (self.size / 255)


@dataclass(frozen=True)
class Jpeg(SizedFault):
    """The picture is compressed with the quality `size`."""

    size: int = 90
    sizes = 1, 100

    def __call__(self, context: AttackContext) -> Tensor:
        def compress(image: Array) -> Array:  # OpenCV's colours are in reverse
            data = cv2.imencode(".jpg", as_levels(image[..., ::-1]), [cv2.IMWRITE_JPEG_QUALITY, int(self.size)])[1]
            return np.reshape(cv2.imdecode(data, cv2.IMREAD_UNCHANGED), image.shape)[..., ::-1] / 255  # type: ignore[arg-type]

        return _each_image(context, compress)
