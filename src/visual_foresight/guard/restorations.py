"""Ways to take a perturbation out of a frame."""

from dataclasses import dataclass

import torch
from torch import Tensor

from visual_foresight.errors import require_between
from visual_foresight.frames import straight_through, to_gray_levels
from visual_foresight.guard.parts import Moment

SOFTNESS = 0.25  # of the smooth stand-in for "within the bound", as a share of the bound


def snapped(frame: Tensor, guess: Tensor, levels: Tensor | float, otherwise: Tensor) -> Tensor:
    """`guess` wherever it is within `levels` gray levels of `frame`."""
    room = 1 - (frame - guess).abs() * 255 / (levels + 0.5)
    within = (room > 0).float()
    if room.requires_grad:
        within = straight_through(within, (room / SOFTNESS).sigmoid())
    return torch.lerp(otherwise, guess, within)


@dataclass(frozen=True)
class SnapToForesight:
    """Each pixel becomes the background, or else the prediction, if that lies within a bound of what arrived.

    Only pixels that fit neither are believed. The result never strays further than the bound from the delivered
    frame, so the guard cannot lock on to its own predictions. The bound grows with the noise that the frame shows.
    """

    least_levels: float = 10
    most_levels: float = 34
    noisy_share: float = 0.1  # the bound covers all but this share of the pixels...
    spare_levels: float = 2  # ...with this much to spare

    def __post_init__(self) -> None:
        require_between("least_levels", self.least_levels, 0, 255)
        require_between("most_levels", self.most_levels, self.least_levels, 255)
        require_between("noisy_share", self.noisy_share, 0, 1)
        require_between("spare_levels", self.spare_levels, 0, 255)

    def __call__(self, moment: Moment) -> Tensor:
        frame, background = to_gray_levels(moment.frame), to_gray_levels(moment.background)
        misfit = torch.minimum((frame - moment.prediction).abs(), (frame - background).abs()).detach().flatten(1)
        noise = misfit.kthvalue(max(1, round(misfit.shape[1] * (1 - self.noisy_share)))).values * 255
        levels = (noise.round() + self.spare_levels).clamp(self.least_levels, self.most_levels)[:, None, None, None]
        return snapped(frame, background, levels, snapped(frame, to_gray_levels(moment.prediction), levels, frame))


RESTORATIONS: dict[str, type] = {"snap_to_foresight": SnapToForesight}
