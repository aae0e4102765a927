"""The guard as a pure function of tensors: (state, observations) to (state, output), for a batch of envs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from visual_foresight.core.cameras import by_camera, from_cameras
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
from visual_foresight.defences.foresight.parts import Recovered, StepContext
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.recoveries import ActOnDelivered
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor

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
        actions = blank.new_zeros(envs, self.predictor.history, *self.spec.action_shape)
        cameras = len(self.spec.cameras)
        return State(
            frames=background.repeat(envs, max(self.predictor.history, self.spec.stack), 1, 1),
            predictions=background.repeat(envs, self.spec.stack if self.preset.predicted_frames == "all" else 1, 1, 1),
            actions=actions if self.spec.bounds else actions.long(),
            age=blank.long(),
            last_frame=background.repeat(envs, 1, 1, 1),
            missed_motion=blank if cameras == 1 else blank.new_zeros(envs, cameras),
            level=blank,
            incident=blank.bool(),
            policy=self.policy.initial_state(envs),
        )

    def predict(self, state: State) -> Tensor:
        """The coming frame. It is rounded, so that an 8-bit observation can be handed back exactly as it was used."""
        return to_gray_levels(self.predictor(self._newest(state.frames, self.predictor.history), state.actions))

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
        complete = usable
        if len(self.spec.cameras) > 1 and maybe_any(~usable):  # a lost camera must not blind the others
            parts, guesses = (by_camera(self.spec, each) for each in (stacks, pushed(remembered, prediction)))
            kept = [_soundness(each)[0 if self.monitor else 1] for each in parts]
            stacks = from_cameras(self.spec, list(map(per_env, kept, parts, guesses)))
            finite, usable, in_range = _soundness(stacks)
            usable = usable & (torch.stack(kept).sum(0) > 0)
        context = StepContext(
            self.policy.at(state.policy, others),
            self.predictor,
            self.spec,
            stacks,
            finite,
            stacks.clamp(0, 1) if maybe_any(~in_range) else stacks,
            usable,
            prediction,
            state.predictions if self.preset.predicted_frames == "all" else remembered,
            remembered,
            state.age,
            state.last_frame,
            state.missed_motion,
            self.preset.restoration,
        )
        return Step(self, state, context, complete)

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
    def score(self) -> Tensor:
        """The anomaly score. It is infinite where a frame was lost or the evidence is NaN."""
        preset, evidence = self.core.preset, self.evidence
        score = ((evidence - evidence.new_tensor(preset.centres)) / evidence.new_tensor(preset.scales)).amax(1)
        return torch.where(self.complete & ~evidence.isnan().any(1), score, torch.inf)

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
            last_frame=context.rounded_frame,
            missed_motion=context.missed_motion,
        )

    @cached_property
    def state(self) -> State:
        preset = self.core.preset
        level, incident = preset.incidents(self.before.level, self.before.incident, self.score, preset.threshold)
        policy = self.context.policy.step(self.observation)[1] if self.core.policy.has_memory else ()
        return self.memory.after(self.action)._replace(level=level, incident=incident, policy=policy)

    @property
    def output(self) -> StepOutput:
        judged, context = (self.action, self.alarm, self.score, self.state.incident), self.context
        return StepOutput(*judged, *self.recovered, context.prediction, self.evidence)

    @property
    def observation(self) -> Tensor:
        return self.recovered.observation

    @property
    def outputs(self) -> Tensor:
        return self.recovered.outputs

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
