"""A restoration within a bound, which takes each pixel from what was foreseen where that fits."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from visual_foresight.core.branching import if_any
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.errors import require_between
from visual_foresight.core.frames import straight_through, to_gray_levels
from visual_foresight.core.spec import Layout
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.predictors.base import Correcting

SOFTNESS = 0.25  # of the smooth stand-in for "within the bound", as a share of the bound
SMOOTH_LEVELS = 18  # the bound grows this far even for a smooth change, or such an attack would pass as a new level
LEAK = 0.05  # of the gradient passes a snapped pixel, or an attack from the clean frame would see none


def snapped(frame: Tensor, guess: Tensor, levels: Tensor | float, otherwise: Tensor) -> Tensor:
    """Take `guess` wherever it is within `levels` gray levels of `frame`, and `otherwise` elsewhere."""
    gap = frame - guess
    within = gap.detach().abs() < (levels + 0.5) / 255
    result = torch.where(within, guess, otherwise)
    if not frame.requires_grad:  # the stand-in is for attackers, and would mislead training
        return result
    with torch.no_grad():
        width = SOFTNESS * (levels + 0.5) / 255
        gate = (1 / SOFTNESS - gap.abs() / width).sigmoid()
        slope = gate * (1 - gate) * (otherwise - guess).abs() / width + LEAK * within
    return torch.addcmul(result, slope, gap - gap.detach())


@dataclass(frozen=True)
class SnapToForesight:
    """Each pixel becomes the first of three guesses that lies near what arrived.

    They are the background, the pixel's last value if it is predicted to stay, and the prediction. An attacker has no
    say over those pixels. The predictor's corrector, if it has one, then repairs the rest.
    The result never strays further than a bound from the delivered frame, so the guard follows a surprise at once.
    The bound grows with the noise that the frame shows.
    """

    least_levels: float = 10
    most_levels: float = 34
    noisy_share: float = 0.05  # the bound covers all but this share of the pixels...
    spare_levels: float = 2  # ...with this much to spare
    drift_levels: float = 2  # each step, of a kept value towards a pixel that arrives unchanged
    haze_levels: float = 1.5  # the smallest correction that is kept; smaller ones are mostly the network's error
    corrects: bool = True

    def __post_init__(self) -> None:
        require_between("least_levels", self.least_levels, 0, 255)
        require_between("most_levels", self.most_levels, self.least_levels, 255)
        require_between("noisy_share", self.noisy_share, 0, 1)
        for name in ("spare_levels", "drift_levels", "haze_levels"):
            require_between(name, getattr(self, name), 0, 255)

    def __call__(self, context: StepContext) -> Tensor:
        guess, levels = self._snapped(context)
        return self._corrected(context, guess, to_gray_levels(context.prediction), context.rounded_frame, levels)

    def _snapped(self, context: StepContext) -> tuple[Tensor, Tensor]:
        """The frame with its foreseen pixels replaced, and the bound in gray levels."""
        frame, prediction = context.rounded_frame, to_gray_levels(context.prediction)
        background = to_gray_levels(context.background)
        noise = self._noise_levels(context.spec, frame.detach(), prediction.detach(), background)
        levels = (noise + self.spare_levels).clamp(self.least_levels, self.most_levels)
        # A kept value may itself be off by the bound. With less reach, an attacker could throw it out at every step.
        reach = 2 * levels - self.spare_levels
        if context.camera:
            wide = torch.stack([levels, reach])
            levels, reach = if_any(levels > self._smooth_levels, partial(self._narrowed, context, wide), wide).unbind()
        lowest, highest = frame - levels / 255, frame + levels / 255

        kept = self._last_values(context, noise)
        stays = (prediction - kept).detach().abs() < (self.least_levels + 0.5) / 255
        guess = snapped(frame, prediction, levels, frame)
        guess = snapped(frame, kept, stays * reach, guess)
        return snapped(frame, background, levels, guess.clamp(lowest, highest)), levels

    def _corrected(
        self, context: StepContext, guess: Tensor, prediction: Tensor, centre: Tensor, levels: Tensor
    ) -> Tensor:
        if self.corrects and isinstance(context.predictor, Correcting):
            corrected = context.predictor.correct(guess, prediction)
            is_slight = (corrected - guess).detach().abs() < self.haze_levels / 255
            guess = straight_through(torch.where(is_slight, guess, corrected), corrected)
            guess = guess.clamp(centre - levels / 255, centre + levels / 255)
        return to_gray_levels(guess)

    @property
    def _smooth_levels(self) -> float:
        return float(max(self.least_levels, SMOOTH_LEVELS))

    def _narrowed(self, context: StepContext, bounds: Tensor) -> Tensor:
        """A new level is no noise, and must not be painted in the colours of the old one."""
        assert context.camera
        smooth = [each[:, None, None, None].float() for each in context.camera.repainted_cameras()]
        is_new = spread(context.spec, smooth, context.frame) * (bounds[0] > self._smooth_levels)
        return bounds - (bounds - self._smooth_levels) * is_new

    def _last_values(self, context: StepContext, noise: Tensor) -> Tensor:
        """The last restored pixels. They drift by what noise cannot explain, or a faint error would stay for good."""
        frame, reach = context.rounded_frame, self.drift_levels / 255
        last = context.remembered[:, -int(frame.shape[1]) :]
        unexplained = last.clamp(frame - noise / 255, frame + noise / 255) - last
        return last + unexplained.clamp(-reach, reach) * (context.arrived_frame == context.last_frame)

    def _noise_levels(self, layout: Layout, frame: Tensor, prediction: Tensor, background: Tensor) -> Tensor:
        """Each camera has a level of its own."""
        misfits = by_camera(layout, torch.minimum((frame - prediction).abs(), (frame - background).abs()))
        levels = []
        for misfit in (each.flatten(1) for each in misfits):
            noisiest = misfit.topk(max(1, round(int(misfit.shape[1]) * self.noisy_share)), sorted=False).values
            levels.append((noisiest.amin(1) * 255).round()[:, None, None, None])
        return spread(layout, levels, frame)


def spread(layout: Layout, values: list[Tensor], frame: Tensor) -> Tensor:
    """Each camera's value, for each of its pixels."""
    if len(values) == 1:
        return values[0]
    pairs = zip(values, by_camera(layout, frame), strict=True)
    return from_cameras(layout, [value.expand_as(each) for value, each in pairs])
