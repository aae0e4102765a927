"""The guard as a pure function of tensors: (state, observations) to (state, output), for a batch of envs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from visual_foresight.core.branching import if_any
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.causes import CAUSES, MEASURES, SOUND
from visual_foresight.core.frames import (
    ROUNDING,
    maybe_any,
    per_env,
    pushed,
    remembering,
    straight_through,
    to_gray_levels,
)
from visual_foresight.core.observations import Others
from visual_foresight.core.protocols import Response, StagedDefence
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.camera.check import CameraCheck, initial_camera_state
from visual_foresight.defences.foresight.camera.diagnosis import Diagnosis
from visual_foresight.defences.foresight.camera.naming import concluded
from visual_foresight.defences.foresight.camera.norms import Norms
from visual_foresight.defences.foresight.camera.timing import LONGEST_DELAY
from visual_foresight.defences.foresight.detectors import ActionsAndPixels
from visual_foresight.defences.foresight.parts import Recovered, StepContext
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.recoveries import ActOnDelivered
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor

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
class Core(StagedDefence):
    """The guard as a `Defence`."""

    policy: Policy
    predictor: Predictor
    spec: Spec
    preset: Preset
    monitor: bool = False
    name: str = "guard"
    offers = ("memory", "score", "predictor")

    def __post_init__(self) -> None:
        if isinstance(self.predictor, nn.Module):
            self.predictor.to(self.policy.device)

    def serving(self, spec: Spec, policy: Policy) -> "Core":
        """The same guard for an env with the same images. One that has no policy of its own takes this one."""
        policy = policy if is_absent(self.policy) else self.policy
        return replace(self, spec=spec, policy=policy.fitted_to(spec, "env"))

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.preset.threshold

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "preset": self.name, "monitor": self.monitor}

    def initial_state(self, envs: int) -> State:
        background = self.predictor.background
        blank = torch.zeros(envs, device=background.device)
        norms, cameras = self.preset.norms, len(self.spec.cameras)
        actions = blank.new_zeros(envs, self.predictor.history + LONGEST_DELAY * bool(norms), *self.spec.action_shape)
        frames = background.repeat(envs, max(self.predictor.history, self.spec.stack), 1, 1)
        return State(
            frames=frames,
            predictions=background.repeat(envs, self.spec.stack if self.preset.predicted_frames == "all" else 1, 1, 1),
            actions=actions if self.spec.bounds else actions.long(),
            age=blank.long(),
            last_frame=background.repeat(envs, 1, 1, 1),
            missed_motion=blank if cameras == 1 else blank.new_zeros(envs, cameras),
            level=blank,
            incident=blank.bool(),
            policy=self.policy.initial_state(envs),
            camera=initial_camera_state(frames, cameras) if norms else (),
        )

    def predict(self, state: State) -> Tensor:
        """The coming frame. It is rounded, so that an 8-bit observation can be handed back exactly as it was used."""
        return self._predict(state.frames, state.actions, state.camera.delay if state.camera else None)

    def _predict(self, frames: Tensor, actions: Tensor, delay: Tensor | None) -> Tensor:
        history = self.predictor.history
        if delay is not None:  # a late frame follows from earlier actions
            places = torch.arange(LONGEST_DELAY, LONGEST_DELAY + history, device=delay.device) - delay[:, None]
            actions = actions[torch.arange(int(places.shape[0]), device=delay.device)[:, None], places]
        return to_gray_levels(self.predictor(self._newest(frames, history), actions))

    def prepare(self, state: State, last_action: Tensor) -> tuple[State, Tensor]:
        state = state.after(last_action)
        return state, self.predict(state)

    def advance(self, state: State, stacks: Tensor, others: Others = ()) -> tuple[State, StepOutput]:
        """A whole step, for a `state` that already holds the last action."""
        step = self.respond((state, self.predict(state)), stacks, others)
        return step.state, step.output

    def forecast(self, memory: State, obs: Tensor, act: Callable[[Tensor], Tensor], steps: int) -> list[Any]:
        state, futures = memory._replace(frames=pushed(memory.frames, obs)), []
        for _ in range(steps):
            state, frame = self.prepare(state, action := act(obs))
            futures.append((action, obs := pushed(obs, frame)))
            state = state._replace(frames=pushed(state.frames, frame), actions=state.actions.roll(-1, 1))
        return futures

    def respond(self, prepared: tuple[State, Tensor], obs: Tensor, others: Others = ()) -> "Step":
        (state, prediction), stacks = prepared, obs
        remembered = self._newest(state.frames, self.spec.stack)
        finite, usable, in_range = _soundness(stacks)
        complete, lost = usable, ~usable[:, None].expand(-1, len(self.spec.cameras))
        if len(self.spec.cameras) > 1 and maybe_any(~usable):  # a lost camera must not blind the others
            parts, guesses = (by_camera(self.spec, each) for each in (stacks, pushed(remembered, prediction)))
            kept = [_soundness(each)[0 if self.monitor else 1] for each in parts]
            lost = ~torch.stack([_soundness(each)[1] for each in parts], dim=1)
            stacks = from_cameras(self.spec, list(map(per_env, kept, parts, guesses)))
            finite, usable, in_range = _soundness(stacks)
            usable = usable & (torch.stack(kept).sum(0) > 0)
        arrived, check = stacks.clamp(0, 1) if maybe_any(~in_range) else stacks, None
        if self.preset.norms and state.camera:
            check = self._checked(self.preset.norms, state, prediction, arrived, lost)
            state, prediction = state._replace(frames=check.timeline.frames), check.timeline.prediction
            remembered = self._newest(state.frames, self.spec.stack)
        context = StepContext(
            self.policy.at(state.policy, others),
            self.predictor,
            self.spec,
            stacks,
            finite,
            arrived,
            usable,
            prediction,
            state.predictions if self.preset.predicted_frames == "all" else remembered,
            remembered,
            state.age,
            state.last_frame,
            state.missed_motion,
            self.preset.restoration,
            check,
        )
        return Step(self, state, context, complete)

    def _checked(self, norms: Norms, state: State, prediction: Tensor, stacks: Tensor, lost: Tensor) -> CameraCheck:
        parts = (by_camera(self.spec, each) for each in (stacks[:, -self.spec.colours :], state.last_frame))
        frame = to_gray_levels(from_cameras(self.spec, list(map(per_env, (~lost).unbind(1), *parts))))
        history = state.camera, state.frames, state.actions, state.age
        return CameraCheck(norms, self.spec, self._predict, *history, prediction, frame, state.last_frame, lost)

    def _newest(self, frames: Tensor, count: int) -> Tensor:
        planes = count * self.spec.colours
        return frames if int(frames.shape[1]) == planes else frames[:, -planes:]


def _soundness(stacks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each stack is finite, usable, and within [0, 1]. One that is outside by more than rounding is lost."""
    pixels = stacks.detach().flatten(1)
    lowest, highest = pixels.amin(1), pixels.amax(1)
    finite = pixels.sum(1).isfinite()  # the sum finds NaN in runtimes whose minimum and maximum pass over it
    return finite, (lowest >= -ROUNDING) & (highest <= 1 + ROUNDING) & finite, ~((lowest < 0) | (highest > 1))


@dataclass(eq=False)
class Step(Response):
    """One step of the core. Each stage runs when it is first needed, so an attacker pays only for what it asks."""

    core: Core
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
        score, threshold = self._scores.amax(1), self.core.preset.threshold
        if (
            self.diagnosis and not self.diagnosis.check.norms.learning
        ):  # a repaired frame fits, but what arrived did not
            score = torch.where(self.diagnosis.is_faulty, score.clamp_min(max(2 * threshold, threshold + 1)), score)
        return torch.where(self.complete & ~self.evidence.isnan().any(1), score, torch.inf)

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        context, preset, cameras = self.context, self.core.preset, len(self.core.spec.cameras)
        if not context.camera:
            return None
        shares = self._scores.detach() / max(preset.threshold, SMALLEST_THRESHOLD)
        tested = context.camera.tested(self.memory.camera, context.restored_frame)
        return Diagnosis(
            context.camera,
            context,
            tested,
            *(each[:, -4 * cameras :].reshape(-1, 4, cameras) for each in (shares, self.evidence.detach())),
        )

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
        preset = self.core.preset
        if self.diagnosis:
            corrects = not (self.core.monitor or preset.only_watches)
            camera, incident = concluded(
                self.diagnosis, preset.incidents, self.before.incident, self.alarm, self.concerns, corrects
            )
            level = camera.concerns.amax(1)
        else:
            level, incident = preset.incidents(self.before.level, self.before.incident, self.score, preset.threshold)
            camera = ()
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
        return self.context.camera and self.context.camera.lateness(self.context.restored_frame)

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
