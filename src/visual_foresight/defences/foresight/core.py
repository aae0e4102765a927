"""The guard as a pure function of tensors: (state, observations) to (state, output), for a batch of envs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.frames import (
    ROUNDING,
    maybe_any,
    per_env,
    pushed,
    to_gray_levels,
)
from visual_foresight.core.observations import Others
from visual_foresight.core.protocols import StagedDefence
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.camera.check import CameraCheck, initial_camera_state
from visual_foresight.defences.foresight.camera.norms import Norms
from visual_foresight.defences.foresight.camera.timing import LONGEST_DELAY
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.snapping import snapped
from visual_foresight.defences.foresight.step import State, Step, StepOutput
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor, foreseen

Foresight = tuple[Tensor, *tuple[Tensor, ...]]  # the prediction, and its doubt if there is one
Prepared = tuple[State, *Foresight]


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

    def foresee(self, state: State) -> Foresight:
        """The coming frame is rounded, so that an 8-bit observation can be handed back exactly as it was used."""
        inputs = self._inputs(state.frames, state.actions, state.camera.delay if state.camera else None)
        frame, *doubt = foreseen(self.predictor, *inputs)
        return self._rounded(frame), *doubt

    def _predict(self, frames: Tensor, actions: Tensor, delay: Tensor | None) -> Tensor:
        return self._rounded(self.predictor(*self._inputs(frames, actions, delay)))

    def _rounded(self, prediction: Tensor) -> Tensor:
        if levels := self.preset.snap_levels:
            prediction = snapped(prediction, self.predictor.background, levels, prediction)
        return to_gray_levels(prediction)

    def _inputs(self, frames: Tensor, actions: Tensor, delay: Tensor | None) -> tuple[Tensor, Tensor]:
        history = self.predictor.history
        if delay is not None:  # a late frame follows from earlier actions
            places = torch.arange(LONGEST_DELAY, LONGEST_DELAY + history, device=delay.device) - delay[:, None]
            actions = actions[torch.arange(int(places.shape[0]), device=delay.device)[:, None], places]
        return self._newest(frames, history), actions

    def prepare(self, state: State, last_action: Tensor) -> Prepared:
        state = state.after(last_action)
        return state, *self.foresee(state)

    def advance(self, state: State, foresight: Foresight, stacks: Tensor, others: Others) -> tuple[State, StepOutput]:
        """A whole step, for a `state` that already holds the last action."""
        step = self.respond((state, *foresight), stacks, others)
        return step.state, step.output

    def forecast(self, memory: State, obs: Tensor, act: Callable[[Tensor], Tensor], steps: int) -> list[Any]:
        state, futures = memory._replace(frames=pushed(memory.frames, obs)), []
        for _ in range(steps):
            state, frame, *_ = self.prepare(state, action := act(obs))
            futures.append((action, obs := pushed(obs, frame)))
            state = state._replace(frames=pushed(state.frames, frame), actions=state.actions.roll(-1, 1))
        return futures

    def respond(self, prepared: Prepared, obs: Tensor, others: Others = ()) -> Step:
        (state, prediction, *doubt), stacks = prepared, obs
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
            *doubt,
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
