"""Defences that learn nothing, to show beside a guard. To add one, write its class and a line in `BASELINES`."""

import pkgutil
from typing import Any, NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.errors import choose
from visual_foresight.core.frames import per_env, remembering, straight_through, to_gray_levels
from visual_foresight.core.protocols import Defended
from visual_foresight.defences.foresight.snapping import snapped


class CleanSample(NamedTuple):
    """All that a baseline knows of its env."""

    stacks: Tensor  # uint8
    background: Tensor  # the usual frame, in [0, 1]


class FrameFilter:
    """Filters each frame once, on arrival, and shows the policy the stack of filtered frames."""

    def __init__(self, setting: int, sample: CleanSample) -> None:
        self.setting, self.sample = setting, sample

    def initial_state(self, envs: int) -> tuple[Tensor, Tensor]:
        stacks, background = self.sample
        return background.repeat(envs, stacks.shape[1] // len(background), 1, 1), torch.zeros(envs, dtype=torch.bool)

    def step(self, state: tuple[Tensor, Tensor], obs: Tensor, last_action: Tensor) -> tuple[Any, Defended]:
        (stacks, started), colours = state, len(self.sample.background)
        last = per_env(started, to_gray_levels(stacks[:, -colours:]), stacks[:, -colours:])
        stacks = remembering(stacks, self.filtered(obs[:, -colours:], last), started)
        return (stacks, torch.ones_like(started)), Defended(stacks)

    def filtered(self, frame: Tensor, last: Tensor) -> Tensor:
        raise NotImplementedError


class DeadBand(FrameFilter):
    """Each pixel keeps its last value unless it moved by more than `setting` gray levels. It starts as background."""

    SETTINGS = (2, 4, 8, 16, 32)

    def filtered(self, frame: Tensor, last: Tensor) -> Tensor:
        return snapped(frame, last, self.setting, frame)


class GrayLevels(FrameFilter):
    """Each pixel is rounded to the nearest of the env's `setting` commonest gray levels."""

    SETTINGS = (4, 8, 16, 64)

    def __init__(self, setting: int, sample: CleanSample) -> None:
        super().__init__(setting, sample)
        seen = sample.stacks.flatten().cpu().bincount(minlength=256)
        usual = seen.topk(min(setting, int(seen.count_nonzero()))).indices
        self._nearest = usual[(torch.arange(256)[:, None] - usual).abs().argmin(1)] / 255

    def filtered(self, frame: Tensor, last: Tensor) -> Tensor:
        return straight_through(self._nearest.to(frame.device)[(frame * 255).round().long()], frame)


# A baseline is a `Defence` that is made from one of its `SETTINGS` and a `CleanSample`.
BASELINES = {
    "dead_band": "baselines:DeadBand",
    "gray_levels": "baselines:GrayLevels",
}


def baseline_class(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{choose('defence', name, BASELINES)}")
