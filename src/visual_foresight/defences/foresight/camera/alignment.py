"""When to seek a new pose for one camera, and when to believe it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.branching import only_for
from visual_foresight.core.frames import per_env, to_gray_levels
from visual_foresight.core.scaling import shrunk
from visual_foresight.defences.foresight.camera import optics
from visual_foresight.defences.foresight.camera.norms import Norms, Scene
from visual_foresight.defences.foresight.camera.optics import GEOMETRY
from visual_foresight.defences.foresight.camera.registration import registered

# A pixel is evidence only by what it is off beyond these gray levels, which an attack within them cannot give.
# Else an attacker could darken the frame, have the guard brighten it, and so double a perturbation.
EXPOSURE_BAND, MOTION_BAND, REFINING_BAND = 10, 17, 3
MOST_LEVELS = 30  # that one pixel counts for
LEAST_MISFIT = 0.02  # gray levels, over all pixels
EXPLAINED = 0.5  # of the misfit, by a pose that is believed
SPOILT = 0.4  # of the misfit that is left
RISE, FADING = 1.5, 0.97  # after a search in vain, the misfit must rise by this much; that bar fades at each step
PASSES = 3  # each makes an aligned frame sharper
RECHECK = 16  # steps between searches while a pose is in force


class Aligned(NamedTuple):
    frame: Tensor
    pose: Tensor
    tried: Tensor  # the misfits at the last searches
    misfits: Tensor  # to the prediction and to the scene, before any search
    outside: Tensor  # the reduced pixels that are unlike the scene


def misfit(gap: Tensor, weights: Tensor, band: Tensor | float) -> Tensor:
    excess = (gap * 255 - band).clamp(0, MOST_LEVELS)
    return (excess * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp_min(1e-6)


def is_posed(pose: Tensor) -> Tensor:
    return pose.abs().sum(1) > 0


@dataclass(eq=False)
class Alignment:
    """The prediction shows a sudden change. The usual scene shows a slow one, or one from before the episode."""

    norms: Norms
    camera: int
    scene: Scene
    factor: int

    def __call__(
        self, frame: Tensor, prediction: Tensor, pose: Tensor, tried: Tensor, age: Tensor, live: Tensor
    ) -> Aligned:
        """`live` marks the envs whose frame is new."""
        aligned = self.undone(pose, frame, prediction)
        guess = self.small(prediction)
        misfits, outside = self._misfits(self.small(aligned), guess)
        limits = torch.maximum(RISE * tried, misfits.new_tensor(self.norms.misfits[self.camera]))
        sudden, lasting = ((misfits > limits) & live[:, None]).unbind(1)
        sudden = (sudden | (is_posed(pose) & live & (age % RECHECK == 0) & ~lasting)) & (age > 0)
        usual = Aligned(aligned, pose, tried * FADING, misfits, outside)
        return only_for(sudden | lasting, self._searched, (frame, prediction, guess, sudden, usual), usual)

    def undone(self, pose: Tensor, frame: Tensor, prediction: Tensor, passes: int = PASSES) -> Tensor:
        def undo(pose: Tensor, frame: Tensor, prediction: Tensor) -> Tensor:
            return to_gray_levels(
                optics.undone(pose, frame, prediction.detach(), self.factor, passes if self.factor == 1 else 1)
            )

        return only_for(is_posed(pose), undo, (pose, frame, prediction), frame)

    def small(self, frame: Tensor) -> Tensor:
        return frame.detach() if self.factor == 1 else shrunk(frame.detach(), self.factor)

    def _band(self, levels: float) -> float:
        return levels + self.norms.noise[self.camera] / self.factor

    def _misfits(self, frame: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        scene, band = self.scene, self._band(EXPOSURE_BAND)
        beyond = torch.maximum(frame - scene.highest, scene.lowest - frame)
        misfits = (
            misfit((frame - guess).abs(), scene.predictability * scene.stress, band),
            misfit(beyond, scene.steadiness * scene.stress, band),
        )
        return torch.stack(misfits, dim=1), beyond.amax(1, keepdim=True) > band / 255

    def _searched(self, frame: Tensor, prediction: Tensor, guess: Tensor, sudden: Tensor, before: Aligned) -> Aligned:
        scene, small, old = Scene(*(each.expand_as(guess) for each in self.scene)), self.small(frame), before.pose
        weights = per_env(sudden, scene.predictability, scene.steadiness)
        bounds = per_env(sudden, guess, scene.lowest), per_env(sudden, guess, scene.highest), weights * scene.stress
        slight = old.new_tensor(self.norms.slight[self.camera])
        new = registered(small, per_env(sudden, guess, scene.usual), weights, self.factor, slight)

        # The geometry and the exposure must each earn its place, so that neither comes in on the back of the other.
        is_geometry = torch.arange(old.shape[1], device=old.device) < GEOMETRY
        found, pose = self._gaps(new, small, *bounds), old
        moving_band = torch.where(is_posed(old[:, :4]), REFINING_BAND, MOTION_BAND)[:, None, None, None]
        for part, levels in ((is_geometry, moving_band), (~is_geometry, EXPOSURE_BAND)):
            band = self._band(0) + levels
            without = misfit(*self._gaps(torch.where(part, old, new), small, *bounds), band)
            bar = torch.where(is_posed(new * part), (1 - EXPLAINED) * without - LEAST_MISFIT, without)
            pose = torch.where(part & (misfit(*found, band) <= bar)[:, None], new, pose)
        # A new level may repaint some colours as an exposure would. But it leaves others, which that exposure spoils.
        (gaps, stress), band = found, self._band(EXPOSURE_BAND)
        spoilt = misfit(gaps * (self._gaps(old, small, *bounds)[0] < REFINING_BAND / 255), stress, band)
        is_palette = ~is_posed((pose - old) * is_geometry) & (spoilt > SPOILT * misfit(*found, band) + LEAST_MISFIT)
        pose = per_env(~(is_palette & is_posed(pose * ~is_geometry)), pose, old)
        # A world that scrolls fits a moved prediction, but its still parts then fit the scene worse.
        now, then = (
            misfit(
                *self._gaps(each, small, scene.lowest, scene.highest, scene.steadiness * scene.stress),
                self._band(EXPOSURE_BAND),
            )
            for each in (pose, old)
        )
        pose = per_env(now <= then + LEAST_MISFIT, pose, old)

        aligned = before.frame if self.norms.learning else self.undone(pose, frame, prediction)
        left, outside = self._misfits(self.small(aligned), guess)
        used = torch.stack([sudden, ~sudden], dim=1) & ~is_posed(pose - old)[:, None]
        return Aligned(aligned, pose, torch.where(used, left, before.tried), before.misfits, outside)

    def _gaps(
        self, pose: Tensor, frame: Tensor, lowest: Tensor, highest: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How far each pixel lies outside of its bounds as the camera would show them, and what it counts for."""
        bounds, inside = optics.filmed(pose, torch.cat([lowest, highest], dim=1), self.factor)
        lowest, highest = bounds.chunk(2, dim=1)
        gain = 1 + optics.Pose.of(pose).gain  # dimming the reference must not count as explaining it
        return torch.maximum(frame - highest, lowest - frame) / gain, optics.moved(pose, weights, self.factor)[
            0
        ] * inside
