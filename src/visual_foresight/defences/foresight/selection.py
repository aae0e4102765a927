"""The default restoration: a snap, and then a network that rejects what is too large for the snap."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.cameras import by_camera
from visual_foresight.core.errors import SettingError, require_between
from visual_foresight.core.frames import per_env, straight_through, to_gray_levels
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.defences.foresight.snapping import LEAK, SnapToForesight, spread
from visual_foresight.predictors.base import Selecting

# In gray levels. The networks are trained with each, and `fit` keeps the widest that is harmless.
BOUNDS, USUAL_BOUND = (26, 18, 14, 10), 18
SAME_LEVELS = 2.5  # a prediction this close to a known value stands for that value
USUAL_MISS = 3  # times the doubt
STAYING, FEWEST_STAYING = 0.2, 128  # of `new_share`, and in pixels: twice a patch of 8x8
COMPANDING = 255 / 32  # a difference of 32 levels takes half of the range of the network's input


class Choice(NamedTuple):
    """A hard choice for each pixel. The logit is positive for `other`."""

    logit: Tensor
    usual: Tensor
    other: Tensor

    def gate(self, is_learning: bool) -> Tensor:
        """An attacker's gradient sees a soft choice. In training, that would push the logits out without end."""
        gate = (self.logit > 0).float()
        return straight_through(gate, self.logit.sigmoid()) if self.logit.requires_grad and not is_learning else gate


@dataclass(frozen=True)
class Select(SnapToForesight):
    """After the snap, a network keeps each pixel, or replaces it by what was expected or by the background.

    The snap leaves an attacker no faint change with which to steer the network. The network can reject a change of any
    size, if it was not foreseen and is like nothing that happens in this world.
    """

    least_levels: float = USUAL_BOUND
    new_share: float = 0.1  # of a camera's pixels; if more are unforeseen, the world has changed and all are let in

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("new_share", self.new_share, 0, 1)

    def __call__(self, context: StepContext) -> Tensor:
        return self.with_choices(context)[0]

    def with_choices(self, context: StepContext, is_learning: bool = False) -> tuple[Tensor, list[Choice]]:
        if context.doubt is None:
            raise SettingError("This restoration needs a predictor of the kind flow.")
        (guess, levels), frame, started = self._snapped(context), context.rounded_frame, context.started
        background = to_gray_levels(context.background).expand_as(frame)
        expected = per_env(started, to_gray_levels(context.raw_prediction), background)
        last = per_env(started, context.remembered[:, -int(frame.shape[1]) :], background)
        doubt = per_env(started, context.doubt * 255, torch.full_like(context.doubt, self.most_levels))
        for known in (last, background):  # their values are exact, where the prediction's are a little off
            is_same = (expected - known).detach().abs() < SAME_LEVELS / 255
            expected = straight_through(torch.where(is_same, known, expected), expected)

        differences = guess - expected, guess - background, expected - background, expected - last
        planes = [2 * functional.softsign(each * COMPANDING) for each in differences]
        setting = torch.stack([levels.mean((1, 2, 3)) / 16 - 1, 1 - started.float()], dim=1)
        logits = cast(Selecting, context.predictor).select(torch.cat([*planes, (2 * doubt).log() / 3], dim=1), setting)

        stand_in = Choice(logits[:, :1], expected, background)
        replacement = torch.lerp(expected, background, stand_in.gate(is_learning))
        rejection = Choice(logits[:, 1:], guess, replacement)
        # The network has never seen a new level or a new room, and would reject them for good.
        unforeseen = (guess - expected).detach().abs() * 255 > levels + USUAL_MISS * doubt
        # Once let in, they stay, though the predictor goes on painting the old scene over them.
        staying = unforeseen & ((guess - last).detach().abs() * 255 <= levels)
        is_known = _are_few(context, unforeseen, self.new_share)
        is_known = is_known * _are_few(context, staying, STAYING * self.new_share, FEWEST_STAYING)
        rejected = rejection.gate(is_learning) * is_known
        selected, centre = (torch.lerp(each, replacement, rejected) for each in (guess, frame))
        if frame.requires_grad:
            selected = straight_through(selected, selected + LEAK * rejected.detach() * frame)
        prediction = per_env(started, to_gray_levels(context.raw_prediction), selected)
        return self._corrected(context, selected, prediction, centre, levels), [stand_in, rejection]


def _are_few(context: StepContext, pixels: Tensor, share: float, count: int = 0) -> Tensor:
    """For each camera, whether they are within either limit."""
    few = [
        (each.mean((1, 2, 3), keepdim=True) <= max(share, count / (int(each.shape[2]) * int(each.shape[3])))).float()
        for each in by_camera(context.spec, pixels.float())
    ]
    return spread(context.spec, few, context.frame)
