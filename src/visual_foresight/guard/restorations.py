"""Ways to take a perturbation out of a frame."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from visual_foresight.errors import require_between
from visual_foresight.frames import straight_through, to_gray_levels
from visual_foresight.guard.parts import Moment
from visual_foresight.predictors.base import Correcting, Predictor

SOFTNESS = 0.25  # of the smooth stand-in for "within the bound", as a share of the bound
LEAK = 0.05  # of the gradient passes a snapped pixel, or an attack from the clean frame would see none


def snapped(frame: Tensor, guess: Tensor, levels: Tensor | float, otherwise: Tensor) -> Tensor:
    """`guess` wherever it is within `levels` gray levels of `frame`."""
    gap = frame - guess
    within = gap.detach().abs() < (levels + 0.5) / 255
    result = torch.where(within, guess, otherwise)
    if not gap.requires_grad:
        return result
    with torch.no_grad():
        width = SOFTNESS * (levels + 0.5) / 255
        gate = (1 / SOFTNESS - gap.abs() / width).sigmoid()
        slope = gate * (1 - gate) * (otherwise - guess).abs() / width + LEAK * within
    return torch.addcmul(result, slope, gap - gap.detach())


@dataclass(frozen=True)
class SnapToForesight:
    """Each pixel becomes the background, or else the prediction, if that lies within a bound of what arrived.

    An attacker has no say over those pixels. The predictor's corrector, if it has one, then mends the rest.
    The result never strays further than the bound from the delivered frame, so the guard follows a surprise at once.
    The bound grows with the noise that the frame shows.
    """

    least_levels: float = 10
    most_levels: float = 34
    noisy_share: float = 0.05  # the bound covers all but this share of the pixels...
    spare_levels: float = 2  # ...with this much to spare
    drift_levels: float = 2  # each step, towards a pixel of a still object that arrives unchanged
    haze_levels: float = 1.5  # a smaller correction is the network's own error more often than not

    def __post_init__(self) -> None:
        require_between("least_levels", self.least_levels, 0, 255)
        require_between("most_levels", self.most_levels, self.least_levels, 255)
        require_between("noisy_share", self.noisy_share, 0, 1)
        for name in ("spare_levels", "drift_levels", "haze_levels"):
            require_between(name, getattr(self, name), 0, 255)

    def __call__(self, moment: Moment) -> Tensor:
        return self.restore(moment.rounded_frame, moment.prediction + self._drift(moment), moment.predictor)

    def _drift(self, moment: Moment) -> Tensor:
        """The predictor copies what stands still, so a faint error there would otherwise be kept for good."""
        frame, bound, reach = moment.rounded_frame, (self.least_levels + 0.5) / 255, self.drift_levels / 255
        past: tuple[Tensor, ...] = moment.remembered.detach().split(int(frame.shape[1]), dim=1)
        is_still = (frame == moment.last_frame) & (reduce(torch.maximum, past) - reduce(torch.minimum, past) < bound)
        return (frame - moment.prediction).clamp(-reach, reach) * (
            is_still & ((frame - moment.background).abs() > bound)
        )

    def restore(self, frame: Tensor, prediction: Tensor, predictor: Predictor) -> Tensor:
        prediction, background = to_gray_levels(prediction), to_gray_levels(predictor.background)
        noise = self._noise_levels(frame.detach(), prediction.detach(), background)
        levels = (noise + self.spare_levels).clamp(self.least_levels, self.most_levels)
        guess = snapped(frame, background, levels, snapped(frame, prediction, levels, frame))
        if not isinstance(predictor, Correcting):
            return guess
        corrected = predictor.correct(guess, prediction)
        held = torch.where((corrected - guess).abs() * 255 < self.haze_levels, guess, corrected)
        held = held.detach().clamp(frame.detach() - levels / 255, frame.detach() + levels / 255)
        return to_gray_levels(straight_through(held, corrected))

    def _noise_levels(self, frame: Tensor, prediction: Tensor, background: Tensor) -> Tensor:
        misfit = torch.minimum((frame - prediction).abs(), (frame - background).abs()).flatten(1)
        noisiest = misfit.topk(max(1, round(int(misfit.shape[1]) * self.noisy_share)), sorted=False).values
        return (noisiest.amin(1) * 255).round()[:, None, None, None]


RESTORATIONS: dict[str, type] = {"snap_to_foresight": SnapToForesight}
