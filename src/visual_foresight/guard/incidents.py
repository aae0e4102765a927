"""From single alarms to the state that an operator is paged on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.errors import require_between, require_positive


@dataclass(frozen=True)
class Debounce:
    """An alarm adds 1 to a level and a quiet step drains it. An incident lasts from `opens_at` until it is empty."""

    opens_at: float = 4.0
    drain: float = 0.25

    def __post_init__(self) -> None:
        require_positive("drain", self.drain)
        require_between("opens_at", self.opens_at, 1, 1e6)

    def __call__(self, level: Tensor, incident: Tensor, alarm: Tensor) -> tuple[Tensor, Tensor]:
        level = (level + torch.where(alarm, 1.0, -self.drain)).clamp(0, self.opens_at)
        return level, (level >= self.opens_at) | (incident & (level > 0))
