"""The guard as a pure function of tensors: (state, observations) to (state, verdict), for a batch of games."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.frames import ROUNDING, maybe_any, per_game, remembering, straight_through, to_gray_levels
from visual_foresight.guard.parts import Moment, Recovered
from visual_foresight.guard.presets import Preset
from visual_foresight.guard.recoveries import ActOnDelivered
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor
from visual_foresight.spec import Spec

GATE_WIDTH = 0.25  # of the alarm's smooth stand-in, as a share of the threshold


class State(NamedTuple):
    """All that a guard carries between steps. Every field has one row for each game."""

    frames: Tensor  # remembered frames, oldest first
    predictions: Tensor  # a stack of past one-step predictions, for the presets that use one
    actions: Tensor  # the action taken after each remembered frame
    age: Tensor  # frames seen in this game
    last_frame: Tensor  # as it arrived
    missed_motion: Tensor  # predicted since the last new frame
    level: Tensor  # of the evidence summed for incidents
    incident: Tensor

    def select(self, games: Tensor) -> "State":
        return State(*(field[games] for field in self))

    def after(self, executed: Tensor) -> "State":
        """The state, had `executed` been taken at the last step."""
        actions = torch.cat([self.actions[:, :-1], executed[:, None]], dim=1)
        return self._replace(actions=per_game(self.age > 0, actions, self.actions))


class Verdict(NamedTuple):
    action: Tensor
    alarm: Tensor
    score: Tensor
    incident: Tensor
    observation: Tensor
    outputs: Tensor
    prediction: Tensor
    evidence: Tensor  # what the score was made from


@dataclass(eq=False)
class Core:
    policy: Policy
    predictor: Predictor
    spec: Spec
    preset: Preset
    monitor: bool = False

    def initial_state(self, games: int) -> State:
        background = self.predictor.background
        blank = torch.zeros(games, device=background.device)
        actions = blank.new_zeros(games, self.predictor.history, *self.spec.action_shape)
        return State(
            frames=background.repeat(games, max(self.predictor.history, self.spec.stack), 1, 1),
            predictions=background.repeat(games, self.spec.stack if self.preset.predicted_frames == "all" else 1, 1, 1),
            actions=actions if self.spec.bounds else actions.long(),
            age=blank.long(),
            last_frame=background.repeat(games, 1, 1, 1),
            missed_motion=blank,
            level=blank,
            incident=blank.bool(),
        )

    def restart(self, state: State, first: Tensor) -> State:
        """`state`, with the games marked in `first` back at their start."""
        fresh = self.initial_state(len(first))
        return State(*(per_game(first, new, old) for new, old in zip(fresh, state, strict=True)))

    def predict(self, state: State) -> Tensor:
        """The coming frame. It is rounded, so that an 8-bit observation can be handed back exactly as it was used."""
        return to_gray_levels(self.predictor(self._newest(state.frames, self.predictor.history), state.actions))

    def step(self, state: State, stacks: Tensor, prediction: Tensor | None = None) -> tuple[State, Verdict]:
        step = self.begin(state, stacks, prediction)
        return step.later_state, step.verdict

    def begin(self, state: State, stacks: Tensor, prediction: Tensor | None = None) -> "Step":
        """Whoever tries several stacks on one state can pass `predict(state)`, which does not depend on them.

        A stack with a pixel that is NaN, or outside [0, 1] by more than rounding, counts as lost.
        """
        pixels = stacks.detach().flatten(1)
        lowest, highest = pixels.amin(1), pixels.amax(1)
        finite = pixels.sum(1).isfinite()  # the sum finds NaN in runtimes whose minimum and maximum pass over it
        usable = (lowest >= -ROUNDING) & (highest <= 1 + ROUNDING) & finite
        remembered = self._newest(state.frames, self.spec.stack)
        moment = Moment(
            self.policy,
            self.predictor,
            stacks,
            finite,
            stacks.clamp(0, 1) if maybe_any((lowest < 0) | (highest > 1)) else stacks,
            usable,
            self.predict(state) if prediction is None else prediction,
            state.predictions if self.preset.predicted_frames == "all" else remembered,
            remembered,
            state.age,
            state.last_frame,
            state.missed_motion,
            self.preset.restoration,
        )
        return Step(self, state, moment)

    def _newest(self, frames: Tensor, count: int) -> Tensor:
        planes = count * self.spec.colours
        return frames if int(frames.shape[1]) == planes else frames[:, -planes:]


@dataclass(frozen=True, eq=False)
class Step:
    """One step of the core. Each stage runs when it is first needed, so an attacker pays only for what it asks."""

    core: Core
    state: State
    moment: Moment

    @cached_property
    def evidence(self) -> Tensor:
        return self.core.preset.detector(self.moment).reshape(len(self.state.age), -1)

    @cached_property
    def score(self) -> Tensor:
        """Infinite where the frame was lost or the evidence is NaN."""
        preset, evidence = self.core.preset, self.evidence
        score = ((evidence - evidence.new_tensor(preset.centres)) / evidence.new_tensor(preset.scales)).amax(1)
        return torch.where(self.moment.usable & ~evidence.isnan().any(1), score, torch.inf)

    @cached_property
    def alarm(self) -> Tensor:
        return (self.score > self.core.preset.threshold) | (self.score == torch.inf)

    @cached_property
    def recovered(self) -> Recovered:
        recovery = ActOnDelivered() if self.core.monitor else self.core.preset.recovery_in_use
        chosen = recovery(self.moment, self._gate)
        return Recovered(chosen, self.core.policy(chosen)) if isinstance(chosen, Tensor) else chosen

    @cached_property
    def action(self) -> Tensor:
        return self.core.policy.meaning.actions(self.recovered.outputs)

    @cached_property
    def remembered_state(self) -> State:
        """The next state, but for the action and the incident, which take the policy and the detector."""
        state, moment = self.state, self.moment
        if self.core.preset.predicted_frames == "all":
            state = state._replace(predictions=remembering(state.predictions, moment.prediction, moment.started))
        same_depth = state.frames.shape == moment.remembered.shape
        return state._replace(
            frames=moment.restored if same_depth else remembering(state.frames, moment.restored_frame, moment.started),
            actions=per_game(moment.started, state.actions, torch.zeros_like(state.actions)).roll(-1, 1),
            age=state.age + (moment.started | moment.usable),
            last_frame=moment.rounded_frame,
            missed_motion=moment.missed_motion,
        )

    @cached_property
    def later_state(self) -> State:
        preset = self.core.preset
        level, incident = preset.incidents(self.state.level, self.state.incident, self.score, preset.threshold)
        return self.remembered_state.after(self.action)._replace(level=level, incident=incident)

    @property
    def verdict(self) -> Verdict:
        judged, moment = (self.action, self.alarm, self.score, self.later_state.incident), self.moment
        return Verdict(*judged, *self.recovered, moment.prediction, self.evidence)

    def _gate(self) -> Tensor:
        """The alarm as 0 or 1, with the gradient of a sigmoid around the threshold."""
        threshold = self.core.preset.threshold
        if not self.score.requires_grad or not 0 < threshold < torch.inf:
            return self.alarm.float()
        return straight_through(self.alarm.float(), ((self.score / threshold - 1) / GATE_WIDTH).sigmoid())
