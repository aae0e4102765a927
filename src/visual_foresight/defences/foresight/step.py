"""One step of the guard's core: what it carries on, and what it gives out."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.branching import if_any
from visual_foresight.core.causes import CAUSES, MEASURES, SOUND
from visual_foresight.core.frames import (
    per_env,
    remembering,
    straight_through,
)
from visual_foresight.core.protocols import Response
from visual_foresight.defences.foresight.camera.diagnosis import KINDS, Diagnosis
from visual_foresight.defences.foresight.camera.naming import concluded
from visual_foresight.defences.foresight.detectors import ActionsAndPixels
from visual_foresight.defences.foresight.parts import Recovered, StepContext
from visual_foresight.defences.foresight.recoveries import ActOnDelivered

if TYPE_CHECKING:
    from visual_foresight.defences.foresight.core import Core

SMALLEST_THRESHOLD = 1e-3
GATE_WIDTH = 0.25  # of the alarm's smooth stand-in, as a share of the threshold


class State(NamedTuple):
    """All that a guard carries between steps. Every field has one row for each env."""

    frames: Tensor  # remembered frames, oldest first
    predictions: Tensor  # a stack of past one-step predictions, for the presets that use one
    actions: Tensor  # the action taken after each remembered frame
    age: Tensor  # frames seen in this episode
    last_frame: Tensor  # as it arrived
    missed_motion: Tensor  # predicted since the last new frame
    level: Tensor  # of the evidence summed for incidents
    incident: Tensor
    policy: Any  # the policy's own state, which has seen only what the guard let through
    camera: Any  # a `CameraState`, or empty if the preset does not check the camera

    def after(self, executed: Tensor) -> "State":
        """The state, had `executed` been taken at the last step."""
        actions = torch.cat([self.actions[:, :-1], executed[:, None]], dim=1)
        return self._replace(actions=per_env(self.age > 0, actions, self.actions))


class StepOutput(NamedTuple):
    action: Tensor
    alarm: Tensor
    score: Tensor
    incident: Tensor
    observation: Tensor
    outputs: Tensor
    prediction: Tensor
    evidence: Tensor  # what the score was made from
    cause: Tensor
    size: Tensor
    misfit: Tensor


@dataclass(eq=False)
class Step(Response):
    """One step of the core. Each stage runs when it is first needed, so an attacker pays only for what it asks."""

    core: "Core"
    before: State
    context: StepContext
    complete: Tensor  # no camera was lost

    @cached_property
    def evidence(self) -> Tensor:
        return self.core.preset.detector(self.context).reshape(len(self.before.age), -1)

    @cached_property
    def _scores(self) -> Tensor:
        preset, evidence = self.core.preset, self.evidence
        return (evidence - evidence.new_tensor(preset.centres)) / evidence.new_tensor(preset.scales)

    @cached_property
    def score(self) -> Tensor:
        """The anomaly score. It is infinite where a frame was lost or the evidence is NaN."""
        score, threshold, found = self._scores.amax(1), self.core.preset.threshold, self.diagnosis
        if found and not found.check.norms.learning:  # a repaired frame fits, but the one that arrived did not
            score = torch.where(found.is_faulty, score.clamp_min(max(2 * threshold, threshold + 1)), score)
        return torch.where(self.complete & ~self.evidence.isnan().any(1), score, torch.inf)

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        context, preset, cameras = self.context, self.core.preset, len(self.core.spec.cameras)
        if not context.camera:
            return None
        shares = self._scores / max(preset.threshold, SMALLEST_THRESHOLD)
        pixels = (each.detach()[:, -KINDS * cameras :].reshape(-1, KINDS, cameras) for each in (shares, self.evidence))
        tested = context.camera.tested(self.memory.camera, context.restored_frame)
        return Diagnosis(context.camera, context, tested, *pixels)

    @cached_property
    def alarm(self) -> Tensor:
        return (self.score > self.core.preset.threshold) | (self.score == torch.inf)

    @cached_property
    def recovered(self) -> Recovered:
        recovery = ActOnDelivered() if self.core.monitor else self.core.preset.recovery_in_use
        chosen = recovery(self.context, self._gate)
        return Recovered(chosen, self.context.policy(chosen)) if isinstance(chosen, Tensor) else chosen

    @cached_property
    def action(self) -> Tensor:
        return self.core.policy.meaning.actions(self.recovered.outputs)

    @cached_property
    def memory(self) -> State:
        """The next state, but for the parts that take a pass of the policy or the detector."""
        state, context = self.before, self.context
        if self.core.preset.predicted_frames == "all":
            state = state._replace(predictions=remembering(state.predictions, context.prediction, context.started))
        same_depth = state.frames.shape == context.remembered.shape
        frames = context.restored if same_depth else remembering(state.frames, context.restored_frame, context.started)
        return state._replace(
            frames=frames,
            actions=per_env(context.started, state.actions, torch.zeros_like(state.actions)).roll(-1, 1),
            age=state.age + (context.started | context.usable),
            last_frame=context.arrived_frame,
            missed_motion=context.missed_motion,
            camera=context.camera.memory(context.present_frames) if context.camera else (),
        )

    @cached_property
    def state(self) -> State:
        preset, camera = self.core.preset, self.before.camera
        if self.diagnosis:
            corrects = not (self.core.monitor or preset.only_watches)
            camera, incident = concluded(
                self.diagnosis, preset.incidents, self.before.incident, self.alarm, self.concerns, corrects
            )
            level = camera.concerns.amax(1)
        else:
            level, incident = preset.incidents(self.before.level, self.before.incident, self.score, preset.threshold)
        policy = self.context.policy.step(self.observation)[1] if self.core.policy.has_memory else ()
        return self.memory.after(self.action)._replace(level=level, incident=incident, policy=policy, camera=camera)

    @property
    def output(self) -> StepOutput:
        judged, context = (self.action, self.alarm, self.score, self.state.incident), self.context
        return StepOutput(
            *judged, *self.recovered, context.prediction, self.evidence, self.cause, self.size, self.misfit
        )

    @cached_property
    def concerns(self) -> Tensor:
        assert self.diagnosis
        return self.diagnosis.concerns(
            self.evidence[:, 0] if isinstance(self.core.preset.detector, ActionsAndPixels) else None
        )

    @property
    def cause(self) -> Tensor:
        """Without a check of the camera, only a lost frame can be named."""
        cause: Tensor = self.state.camera.cause if self.context.camera else ~self.complete * CAUSES.index("lost")
        return cause

    @property
    def size(self) -> Tensor:
        if self.context.camera:
            size: Tensor = self.state.camera.size
            return size
        lost = {"camera": -1, "corrected": 1, "steps": 1} | SOUND
        return ~self.complete[:, None] * self.score.new_tensor([lost.get(name, 0) for name in MEASURES])

    @property
    def misfit(self) -> Tensor:
        """How far each pixel of the frame that arrived lies from what was expected. It is zero with no cause."""
        context, diagnosis = self.context, self.diagnosis

        def measured() -> Tensor:
            gap = (context.arrived_frame - context.prediction).abs()
            return (diagnosis.with_foreign(gap) if diagnosis else gap) * (self.cause > 0)[:, None, None, None]

        return if_any(self.cause > 0, measured, context.prediction.new_zeros(()).expand_as(context.prediction))

    @property
    def observation(self) -> Tensor:
        return self.recovered.observation

    @property
    def outputs(self) -> Tensor:
        return self.recovered.outputs

    @property
    def lateness(self) -> Tensor | None:
        return self.context.camera.lateness(self.context.restored_frame) if self.context.camera else None

    @property
    def predicted_outputs(self) -> Tensor:
        return self.context.predicted_outputs

    @property
    def incident(self) -> Tensor:
        return self.state.incident

    @property
    def quiet(self) -> Tensor:
        """Room is left for the guard's own false alarms, which an attacker cannot prevent."""
        incidents = self.core.preset.incidents
        highest_level = incidents.opens_at - 2 * (incidents.most_per_step - incidents.drain)
        return ~self.alarm & (self.state.level.detach() < highest_level)

    def unrestored(self, obs: Tensor) -> Tensor:
        return self.context.after_history(obs[:, -self.core.spec.colours :])

    def _gate(self) -> Tensor:
        """The alarm as 0 or 1, with the gradient of a sigmoid around the threshold."""
        threshold = self.core.preset.threshold
        if not self.score.requires_grad or not 0 < threshold < torch.inf:
            return self.alarm.float()
        return straight_through(self.alarm.float(), ((self.score / threshold - 1) / GATE_WIDTH).sigmoid())
