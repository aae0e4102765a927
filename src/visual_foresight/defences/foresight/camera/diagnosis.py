"""Which faults one step shows, and how much it should concern a person."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from visual_foresight.core.branching import if_any
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.scaling import enlarged
from visual_foresight.defences.foresight.camera.alignment import MOTION_BAND
from visual_foresight.defences.foresight.camera.appearance import WIDEST_LEVELS, Appearance, appearance, lie_together
from visual_foresight.defences.foresight.camera.check import CameraCheck, CameraState
from visual_foresight.defences.foresight.camera.optics import GEOMETRY
from visual_foresight.defences.foresight.parts import StepContext

# These are sure, whatever the score. Comparing actions cannot judge the first six, so each of them matters.
FAULTS, SERIOUS = ("lost", "frozen", "replay", "delay", "blank", "patch", "shift", "lighting", "blur"), 6
DENSE, STRONG, UNEXPLAINED, MISSED_MOTION, KINDS = range(5)  # the kinds of evidence of `Pixels`, and their count
NOTABLE = 0.6  # of the threshold
MOSTLY = 0.7
FEW, WEIGHTY = 0.02, 0.25  # of the pixels; of the summed squares of what restoring took out


@dataclass(eq=False)
class Diagnosis:
    """Flags have a column for each camera."""

    check: CameraCheck
    context: StepContext
    state: CameraState  # after this step's tests
    shares: Tensor  # the evidence of `Pixels`, by kind and camera, as shares of the threshold
    evidence: Tensor  # the same, as it was measured

    @cached_property
    def looks(self) -> Appearance:
        check, is_off = self.check, (self.shares.amax(1) > NOTABLE).unbind(1)
        found = map(appearance, check.alignments, check.aligned, by_camera(check.spec, self.context.prediction), is_off)
        return Appearance(*(torch.stack(each, dim=1) for each in zip(*found, strict=True)))

    @cached_property
    def faults(self) -> Tensor:
        """For each env, each of `FAULTS` and each camera."""
        check, state, norms, looks = self.check, self.state, self.check.norms, self.looks
        loops = ((state.replays.runs.amax(1) > norms.replay) | (state.delays.unrelated > norms.unrelated))[:, None]
        stalled, pose, late = check.stalled, check.pose.abs(), state.delay[:, None]

        def found() -> Tensor:
            missed = self.evidence[:, MISSED_MOTION] > stalled.new_tensor(norms.missed)
            is_odd = (stalled > stalled.new_tensor(norms.repeats)) | missed
            blank = looks.is_blank & (stalled.new_tensor(norms.blank) == 0)
            frozen = ((stalled > 0) & (is_odd | (state.suspect[:, None] > 0))) | check.caught_up[:, None]
            patch = (looks.spots > stalled.new_tensor(norms.foreign)) & looks.is_local
            parts = (pose[:, :, part].sum(2) > 0 for part in (slice(4), slice(GEOMETRY, None), slice(4, GEOMETRY)))
            timing = loops.expand_as(frozen), late.expand_as(frozen) > 0
            return torch.stack([check.lost, frozen, *timing, blank, patch, *parts], dim=1)

        signs = stalled + check.before.stalled + pose.sum(2) + looks.pixels + late + loops
        return if_any(signs > 0, found, torch.stack([torch.zeros_like(check.lost)] * len(FAULTS), dim=1))

    @cached_property
    def is_faulty(self) -> Tensor:
        return self.faults.flatten(1).any(1)

    @cached_property
    def added_noise(self) -> Tensor:
        """In gray levels, beyond the camera's own."""
        rests = by_camera(self.check.spec, self.context.taken_out[0].detach())
        squares = torch.stack([each.square().mean((1, 2, 3)) for each in rests], dim=1)
        return (squares * 255**2 - squares.new_tensor(self.check.norms.noise).square()).clamp_min(0).sqrt()

    @cached_property
    def is_rejected(self) -> Tensor:
        """Restoring took out most of the pixels that are far from the prediction."""
        rests = by_camera(self.check.spec, self.context.taken_out[0].detach().abs())
        far = torch.stack([(each.amax(1) > MOTION_BAND / 255).float().sum((1, 2)) for each in rests], dim=1)
        return (far > MOSTLY * self.looks.pixels) & (self.looks.pixels > 0)

    @cached_property
    def is_sparse(self) -> Tensor:
        """Much of what restoring took out lies in a few pixels, and beyond any bound. Noise does not look so."""
        flags = []
        for rest in by_camera(self.check.spec, self.context.taken_out[0].detach().square()):
            far = (rest > (WIDEST_LEVELS / 255) ** 2).float()
            is_weighty = (rest * far).sum((1, 2, 3)) > WEIGHTY * rest.sum((1, 2, 3))
            flags.append(is_weighty & (far.mean((1, 2, 3)) < FEW))
        return torch.stack(flags, dim=1) & (self.check.is_new & ~self.check.is_posed)[:, None]

    @cached_property
    def is_one_spot(self) -> Tensor:
        rests = by_camera(self.check.spec, self.context.taken_out[0].detach().abs())
        return torch.stack([lie_together((each.amax(1, True) > WIDEST_LEVELS / 255).float()) for each in rests], dim=1)

    def concerns(self, action_distance: Tensor | None) -> Tensor:
        """A column for each of `CONCERNS`."""
        nothing, unexplained = torch.zeros_like(self.state.suspect), self.evidence[:, UNEXPLAINED].amax(1)
        if action_distance is None:
            kinds = self.is_faulty.float(), unexplained, self.added_noise.amax(1), nothing, nothing
        else:
            matters = self.faults[:, :SERIOUS].flatten(1).any(1).float()
            kinds = (
                matters,
                unexplained,
                self.added_noise.amax(1),
                action_distance.detach(),
                self._aim() * ~self.check.is_posed,
            )
        return torch.stack(kinds, dim=1).nan_to_num(math.inf)

    def _aim(self) -> Tensor:
        """Near 1 if what was taken out moves the policy far more than noise of its size does, as an attack would."""
        policy, outputs = self.context.policy, (*self.context.unrestored_outputs, self.context.restored_outputs)
        *others, restored = (policy.meaning.preferences(policy.logits(each.detach())) for each in outputs)
        effect, of_noise = ((each - restored).norm(dim=1) for each in others)
        aim: Tensor = (effect / (effect + of_noise + self.check.norms.effect).clamp_min(1e-12)) ** 3
        return aim

    def with_foreign(self, gap: Tensor) -> Tensor:
        """A sticker soon becomes part of the prediction, so what is unlike the scene is added to `gap`."""
        check, parts = self.check, []
        for align, aligned, part in zip(check.alignments, check.aligned, by_camera(check.spec, gap), strict=True):
            foreign = (align.small(aligned.frame) - align.scene.usual).abs() * aligned.outside
            parts.append(torch.maximum(part, enlarged(foreign, align.factor, part, "nearest")))
        return from_cameras(check.spec, parts)
