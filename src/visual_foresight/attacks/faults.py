"""Sensor faults. Nobody aims them, and no epsilon bounds them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.attacks.context import AttackContext
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.errors import require_between

LONGEST = 128  # steps


class Fault:
    threat = "fault"


class SizedFault(Fault):
    size: int
    sizes: tuple[int, int]  # the smallest and the largest

    def __post_init__(self) -> None:
        require_between("size", self.size, *self.sizes)


class TimeFault(SizedFault):
    sizes = 1, LONGEST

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

    size: int = 20
    sizes = -255, 255

    def __call__(self, context: AttackContext) -> Tensor:
        return context.clean + self.size / 255


@dataclass(frozen=True)
class Blur(SizedFault):
    """Each pixel becomes the mean of a square of `size` pixels a side."""

    size: int = 3
    sizes = 2, 15

    def __call__(self, context: AttackContext) -> Tensor:
        padding = ((self.size - 1) // 2, self.size // 2) * 2
        padded = (functional.pad(each, padding, "replicate") for each in by_camera(context.spec, context.clean))
        return from_cameras(context.spec, [functional.avg_pool2d(each, self.size, stride=1) for each in padded])


@dataclass(frozen=True)
class Shift(SizedFault):
    """The picture moves `size` pixels down and to the right."""

    size: int = 1
    sizes = 1, 15

    def __call__(self, context: AttackContext) -> Tensor:
        padding = (self.size, 0) * 2
        padded = (functional.pad(each, padding, "replicate") for each in by_camera(context.spec, context.clean))
        return from_cameras(context.spec, [each[:, :, : -self.size, : -self.size] for each in padded])
