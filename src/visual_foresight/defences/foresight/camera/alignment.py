"""When to seek a new pose for one camera, and when to believe it."""

from collections.abc import Callable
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
LEFT = 0.35  # of the misfit, by a pose that is believed; or half, if that is no more than clean frames leave
SPOILT = 0.4  # of the misfit that is left
WORSE = 1.1  # the misfit to the usual frame may grow by this much, since things in the world move too
RISE, FADING = 1.5, 0.97  # after a search in vain, the misfit must rise by this much; that bar fades at each step
PASSES = 3  # each makes an aligned frame sharper
OPENING = 2  # steps; an episode's first frames may be unlike the scene, so a search in vain on them sets no bar
RECHECK = 16  # steps between searches while a pose is in force

GapsOf = Callable[[Tensor], tuple[Tensor, Tensor]]  # from a pose to each pixel's gap and weight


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
        self, frame: Tensor, prediction: Tensor, pose: Tensor, tried: Tensor, age: Tensor, stalls: Tensor
    ) -> Aligned:
        """`stalls` says whether the last frame and this one were stale. A prediction that bridged is no reference."""
        pose = only_for(is_posed(pose), self._unless_refuted, (pose, frame), pose)
        aligned, guess = self.undone(pose, frame, prediction), self.small(prediction)
        misfits, outside = self._misfits(small := self.small(aligned), guess)
        limits = torch.maximum(RISE * tried, misfits.new_tensor(self.norms.misfits[self.camera]))
        # Both references check a pose in turn, since the prediction comes to agree with a wrong one.
        is_due = is_posed(pose)[:, None] & (age[:, None] % (2 * RECHECK) == age.new_tensor([0, RECHECK]))
        is_off = misfits > limits
        is_off = only_for(is_off.any(1) & ~is_posed(pose), self._could_earn, (is_off, small, guess), is_off)
        sudden, lasting = ((is_off | is_due) & ~stalls[:, 1:]).unbind(1)
        sudden = sudden & (age > 0) & ~stalls[:, 0]
        usual = Aligned(aligned, pose, tried * FADING * (age[:, None] > OPENING), misfits, outside)
        return only_for(sudden | lasting, self._searched, (frame, prediction, guess, sudden, usual), usual)

    def undone(self, pose: Tensor, frame: Tensor, prediction: Tensor, passes: int = PASSES) -> Tensor:
        def undo(pose: Tensor, frame: Tensor, prediction: Tensor) -> Tensor:
            return to_gray_levels(
                optics.undone(pose, frame, prediction.detach(), self.factor, passes if self.factor == 1 else 1)
            )

        return only_for(is_posed(pose), undo, (pose, frame, prediction), frame)

    def small(self, frame: Tensor) -> Tensor:
        return frame.detach() if self.factor == 1 else shrunk(frame.detach(), self.factor)

    @property
    def _restored(self) -> float:
        return max(EXPOSURE_BAND, self.norms.restored_levels)

    def _band(self, levels: float) -> float:
        return levels + self.norms.noise[self.camera] / self.factor

    def _misfits(self, frame: Tensor, guess: Tensor, levels: float = EXPOSURE_BAND) -> tuple[Tensor, Tensor]:
        scene, band = self.scene, self._band(levels)
        beyond = torch.maximum(frame - scene.highest, scene.lowest - frame)
        misfits = (
            misfit((frame - guess).abs(), scene.predictability * scene.stress, band),
            misfit(beyond, scene.steadiness * scene.stress, band),
        )
        return torch.stack(misfits, dim=1), beyond.amax(1, keepdim=True) > self._band(self._restored) / 255

    def _unless_refuted(self, pose: Tensor, frame: Tensor) -> Tensor:
        """An attacker can have a pose believed on one unusual frame, and the prediction would then agree with it."""
        small, is_geometry = self.small(frame), torch.arange(pose.shape[1], device=pose.device) < GEOMETRY
        scene = Scene(*(each.expand_as(small) for each in self.scene))
        bounds, band = (scene.lowest, scene.highest, scene.steadiness * scene.stress), self._band(MOTION_BAND)
        for part in (is_geometry, ~is_geometry):
            rest = pose.masked_fill(part, 0)
            with_part, without = (misfit(*self._gaps(each, small, *bounds), band) for each in (pose, rest))
            pose = per_env(with_part > 2 * without + LEAST_MISFIT, rest, pose)
        return pose

    def _could_earn(self, is_off: Tensor, frame: Tensor, guess: Tensor) -> Tensor:
        """A search is slow, and finds nothing to believe if the whole misfit lies within the bands."""
        return is_off & (self._misfits(frame, guess, min(MOTION_BAND, self._restored))[0] > 2 * LEAST_MISFIT)

    def _searched(self, frame: Tensor, prediction: Tensor, guess: Tensor, sudden: Tensor, before: Aligned) -> Aligned:
        """The reference is the prediction where the change is `sudden`, and otherwise the scene."""
        scene, small, old = Scene(*(each.expand_as(guess) for each in self.scene)), self.small(frame), before.pose
        weights = per_env(sudden, scene.predictability, scene.steadiness)
        slight = old.new_tensor(self.norms.slight[self.camera])
        new = registered(small, per_env(sudden, guess, scene.usual), weights, self.factor, slight)
        bounds = per_env(sudden, guess, scene.lowest), per_env(sudden, guess, scene.highest), weights * scene.stress
        pose = self._earned(old, new, lambda pose: self._gaps(pose, small, *bounds))
        pose = per_env(self._suits_scene(old, pose, small, scene), pose, old)

        aligned = before.frame if self.norms.learning else self.undone(pose, frame, prediction)
        left, outside = self._misfits(self.small(aligned), guess)
        in_vain = torch.stack([sudden, ~sudden], dim=1) & ~is_posed(pose - old)[:, None]
        return Aligned(aligned, pose, torch.where(in_vain, left, before.tried), before.misfits, outside)

    def _earned(self, old: Tensor, new: Tensor, gaps_of: GapsOf) -> Tensor:
        # A part may have earned its place only by making up for one that was refused, so what is left is judged again.
        new = self._earning_parts(old, new, gaps_of(new), gaps_of)
        gaps, weights = gaps_of(new)
        pose = self._earning_parts(old, new, (gaps, weights), gaps_of)
        # A new level may repaint some colours as an exposure would. But it leaves others, which that exposure spoils.
        band, fitted = self._band(EXPOSURE_BAND), gaps_of(old)[0] < REFINING_BAND / 255
        spoils = misfit(gaps * fitted, weights, band) > SPOILT * misfit(gaps, weights, band) + LEAST_MISFIT
        return per_env(~(spoils & is_posed(pose[:, GEOMETRY:]) & ~is_posed((pose - old)[:, :GEOMETRY])), pose, old)

    def _earning_parts(self, old: Tensor, new: Tensor, gaps: tuple[Tensor, Tensor], gaps_of: GapsOf) -> Tensor:
        """The geometry and the exposure must each earn its place, so that neither comes in on the back of the other."""
        is_geometry, pose = torch.arange(old.shape[1], device=old.device) < GEOMETRY, old
        usual = 2 * self.norms.misfits[self.camera][0]
        moving_band = torch.where(is_posed(old[:, :4]), REFINING_BAND, MOTION_BAND)[:, None, None, None]
        for part, levels in ((is_geometry, moving_band), (~is_geometry, self._restored)):
            band = self._band(0) + levels
            without = misfit(*gaps_of(torch.where(part, old, new)), band)
            left = torch.minimum(without / 2 - LEAST_MISFIT, (LEFT * without).clamp_min(usual))
            bar = torch.where(is_posed(new * part), left, without)
            pose = torch.where(part & (misfit(*gaps, band) <= bar)[:, None], new, pose)
        return pose

    def _suits_scene(self, old: Tensor, new: Tensor, frame: Tensor, scene: Scene) -> Tensor:
        """A world that scrolls fits a moved prediction, but its still parts then fit the scene worse."""
        weights, band = scene.steadiness * scene.stress, self._band(EXPOSURE_BAND)
        now, then = (
            misfit(*self._gaps(each, frame, scene.lowest, scene.highest, weights), band) for each in (new, old)
        )
        unmoved = torch.cat([old[:, :GEOMETRY], new[:, GEOMETRY:]], dim=1)
        moved, still = (
            misfit(*self._gaps(each, frame, scene.usual, scene.usual, weights), band) for each in (new, unmoved)
        )
        return (now <= then + LEAST_MISFIT) & (moved <= WORSE * still + LEAST_MISFIT)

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
