"""The guard as a pure function of tensors: (state, observations) to (state, verdict), for a batch of games."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.frames import Spec, per_game, pushed, remembering, straight_through, to_gray_levels
from visual_foresight.guard.parts import Moment, Recovered
from visual_foresight.guard.presets import Preset
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor

GATE_WIDTH = 0.25  # of the alarm's smooth stand-in, as a share of the threshold


class State(NamedTuple):
    """All that a guard carries between steps. Every field has one row for each game."""

    frames: Tensor  # remembered frames, oldest first
    predictions: Tensor  # a stack of past one-step predictions
    actions: Tensor  # the action taken after each remembered frame
    age: Tensor  # frames seen in this game
    level: Tensor  # of the incident debounce
    incident: Tensor

    def select(self, games: Tensor) -> "State":
        return State(*(field[games] for field in self))

    def after(self, executed: Tensor) -> "State":
        """The state, had `executed` been taken at the last step."""
        actions = pushed(self.actions.roll(1, 1), executed[:, None])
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
        return State(
            frames=background.repeat(games, max(self.predictor.history, self.spec.stack), 1, 1),
            predictions=background.repeat(games, self.spec.stack, 1, 1),
            actions=blank.long()[:, None].repeat(1, self.predictor.history),
            age=blank.long(),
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
        """Whoever tries several stacks on one state can pass `predict(state)`, which does not depend on them.

        A stack with a pixel that is NaN or outside [0, 1] counts as lost.
        """
        pixels = stacks.detach().flatten(1)
        usable = (pixels.amin(1) >= 0) & (pixels.amax(1) <= 1)
        moment = self._moment(state, stacks, usable, self.predict(state) if prediction is None else prediction)

        evidence = self.preset.detector(moment).reshape(len(stacks), -1)
        score = (evidence / evidence.new_tensor(self.preset.scales)).amax(1)
        judged = usable & ~score.isnan()
        alarm = ~judged | (score > self.preset.threshold)
        recovered = self.preset.recovery(moment, self._gate(alarm, score))
        if self.monitor:
            recovered = Recovered(moment.delivered, moment.delivered_outputs)
        action = recovered.outputs.argmax(1)

        level, incident = self.preset.debounce(state.level, state.incident, alarm)
        started = moment.started
        later = State(
            frames=remembering(state.frames, moment.restored_frame, started),
            predictions=remembering(state.predictions, moment.prediction, started),
            actions=pushed(per_game(started, state.actions, torch.zeros_like(state.actions)), action[:, None]),
            age=state.age + (started | usable),
            level=level,
            incident=incident,
        )
        score = torch.where(judged, score, torch.inf)
        return later, Verdict(
            action, alarm, score, incident, recovered.observation, recovered.outputs, moment.prediction, evidence
        )

    def _moment(self, state: State, stacks: Tensor, usable: Tensor, prediction: Tensor) -> Moment:
        depth, colours = self.spec.stack, self.spec.colours
        remembered, started = self._newest(state.frames, depth), state.age > 0
        older = state.predictions if self.preset.predicted_frames == "all" else remembered
        # Nothing predicts a game's first frame or the env's padding before it: those are taken as delivered.
        steps_back = torch.arange(depth - 1, -1, -1, device=stacks.device).repeat_interleave(colours)
        unforeseen = usable[:, None] & ((steps_back > state.age[:, None]) | ~started[:, None])
        predicted = torch.where(unforeseen[:, :, None, None], stacks, pushed(older, prediction))
        delivered = per_game(usable, stacks, predicted)
        background, restoration = self.predictor.background, self.preset.restoration
        return Moment(self.policy, delivered, predicted, remembered, started, background, restoration)

    def _gate(self, alarm: Tensor, score: Tensor) -> Tensor:
        """The alarm as 0 or 1, with the gradient of a sigmoid around the threshold."""
        threshold = self.preset.threshold
        if not score.requires_grad or not 0 < threshold < torch.inf:
            return alarm.float()
        return straight_through(alarm.float(), ((score / threshold - 1) / GATE_WIDTH).sigmoid())

    def _newest(self, frames: Tensor, count: int) -> Tensor:
        return frames[:, -count * self.spec.colours :]
