"""The sets of frames that an attacker may deliver. Each bounds the change to every frame of a stack alone."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from visual_foresight.core.errors import SettingError, require_positive


@dataclass(frozen=True)
class Threat:
    """A bound on each pixel alone, which `limits` already hold: L-infinity, or a patch."""

    size: float = 0
    name: ClassVar[str] = "linf"
    least_momentum: ClassVar[float] = 0

    def projected(self, clean: Tensor, candidate: Tensor, colours: int) -> Tensor:
        """A nearby candidate inside the threat."""
        return candidate

    def stepped(self, clean: Tensor, candidate: Tensor, slope: Tensor, reach: float, colours: int) -> Tensor:
        """A step up `slope`, not yet projected. `reach` is a share of the bound, times epsilon."""
        return candidate.add(slope.sign(), alpha=reach)


class Patch(Threat):
    """A square with sides of `size` pixels and any contents."""

    name = "patch"


class L2(Threat):
    """The change has a Euclidean length of at most `size`, with pixels on the scale of 0 to 1."""

    name = "l2"

    def projected(self, clean: Tensor, candidate: Tensor, colours: int) -> Tensor:
        change = _by_frame(candidate - clean, colours)
        levels = 255 * change * (self.size / _length(change).clamp_min(self.size))
        whole = torch.where(_length(levels.round()) <= 255 * self.size, levels.round(), (levels * 1.000001).trunc())
        return clean + whole.view_as(clean) / 255

    def stepped(self, clean: Tensor, candidate: Tensor, slope: Tensor, reach: float, colours: int) -> Tensor:
        is_blocked = torch.where(slope > 0, candidate >= 1, candidate <= 0)
        slope = _by_frame(slope.masked_fill(is_blocked, 0), colours)
        return candidate + (reach * self.size * slope / _length(slope).clamp_min(1e-30)).view_as(clean)


class L0(Threat):
    """At most `size` pixels change, by any amount and in all their colours."""

    name = "l0"
    least_momentum = 0.9  # each step picks the pixels afresh, so only the momentum makes them settle

    def projected(self, clean: Tensor, candidate: Tensor, colours: int) -> Tensor:
        return most_useful(clean, candidate, candidate - clean, self.size, colours)

    def stepped(self, clean: Tensor, candidate: Tensor, slope: Tensor, reach: float, colours: int) -> Tensor:
        return most_useful(clean, (slope > 0).float(), slope, self.size, colours)


THREATS: dict[str, tuple[type[Threat], float]] = {"l2": (L2, 1.0), "l0": (L0, 30), "patch": (Patch, 8)}


def sized_threat(name: str, size: str | float | None) -> Threat:
    """A threat other than L-infinity, of its usual size unless one is given."""
    kind, usual = THREATS[name]
    try:
        value = usual if size is None else float(size)
    except ValueError:
        raise SettingError(f"The size of the threat {name} is a plain number, such as {usual:g}, not {size}.") from None
    require_positive(f"The size of the threat {name}", value)
    if not math.isfinite(value) or (kind is not L2 and value % 1):
        raise SettingError(f"The size of the threat {name} counts pixels, so it cannot be {size}.")
    return kind(value if kind is L2 else int(value))


def most_useful(clean: Tensor, moved: Tensor, slope: Tensor, count: Tensor | float, colours: int) -> Tensor:
    """`moved` on the `count` pixels of each frame where it gains most along `slope`, and `clean` elsewhere.

    `count` may have one entry for each env.
    """
    promise = _by_frame(slope * (moved - clean), colours).sum(2).flatten(2)
    counts = torch.as_tensor(count, device=clean.device).reshape(-1, 1, 1)
    best = promise.topk(min(int(counts.max()), promise.shape[2]))
    is_taken = (torch.arange(best.values.shape[2], device=clean.device) < counts) & (best.values > 0)
    chosen = torch.zeros_like(promise, dtype=torch.bool).scatter(2, best.indices, is_taken)
    chosen = chosen.view(*promise.shape[:2], 1, *clean.shape[2:])
    return torch.where(chosen, _by_frame(moved, colours), _by_frame(clean, colours)).flatten(1, 2)


def _by_frame(pixels: Tensor, colours: int) -> Tensor:
    return torch.unflatten(pixels, 1, (-1, colours))


def _length(frames: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(frames, dim=(2, 3, 4), keepdim=True)
    return length
