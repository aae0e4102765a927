"""A guard at work in several envs. It keeps the core's state, and converts observations and results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.causes import finding
from visual_foresight.core.converter import Converter
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import (
    SettingError,
)
from visual_foresight.core.frames import Array, as_array
from visual_foresight.defences.foresight.core import Foresight
from visual_foresight.defences.foresight.runtimes import Runtime
from visual_foresight.policies.absent import is_absent


@dataclass(frozen=True, eq=False)
class Decisions:
    """The fields of `Decision`, with one row for each env. `misfit` is None if no env has a cause."""

    action: Any
    alarm: Array
    score: Array
    incident: Array
    observation: Any
    outputs: Any
    prediction: Any
    cause: Array
    size: Array
    message: Array
    misfit: Any


class BatchedGuard:
    """One guard over several envs, with a history for each. Make one with `Guard.batched`."""

    @default_modes()
    def __init__(self, runtime: Runtime, seed: int = 0) -> None:
        core, envs = runtime.core, runtime.envs
        self._runtime, self._core, self._envs = runtime, core, envs
        self._converter = Converter(core.spec, envs, core.policy.device)
        self._rngs = np.random.default_rng(seed).spawn(envs)
        self.reset()

    def reset(self) -> None:
        """Start a new episode in every env. To restart only some, pass `first` to `step`.

        Example:
            >>> vf.Guard.load("zoo:pong").batched(2).reset()
        """
        self._state = self._core.initial_state(self._envs)
        self._foresight: Foresight | None = None
        self._was_told = False
        self._converter.restart()

    @default_modes()
    @torch.no_grad()
    def prepare(self, *, executed: Any = None) -> None:
        """Predict the next frames now, so that `step` has less to do when they arrive.

        Args:
            executed: As for `step`, which then does not need it.

        Example:
            >>> vf.Guard.load("zoo:pong").batched(2).prepare()
        """
        self._note(executed)
        self._foresight = self._foresight or self._runtime.in_use().foresee(self._state)

    def _note(self, executed: Any) -> None:
        if executed is not None:
            state, self._was_told = self._state.after(self._actions(executed)), True
            if not state.actions.equal(self._state.actions):
                self._state, self._foresight = state, None

    @default_modes()
    @torch.no_grad()
    def step(self, obs: Any, *, first: Any = None, executed: Any = None) -> Decisions:
        """Decide on one observation of each env.

        Args:
            obs: A batch or a list of observations. It, or an entry of the list, may be `None` for a lost frame.
            first: A mask of the envs that start an episode.
            executed: The actions that were really taken at the last step, if they were not the guard's.
                A guard with no policy needs them at every step but an episode's first.

        Returns:
            The fields of `Decision`, with one row for each env.

        Example:
            >>> obs, _ = vf.make_atari_vector("Pong", 2).reset(seed=0)
            >>> vf.Guard.load("zoo:pong").batched(2).step([obs[0], None]).alarm.tolist()
            [False, True]
        """
        self._note(executed)
        core, state, foresight, converter = self._core, self._state, self._foresight, self._converter
        if first is not None and (restarts := self._one_per_env("first", first).bool()).any():
            state, foresight = core.restart(state, restarts), None
        acts, runner = not is_absent(core.policy), self._runtime.in_use()
        if not self._was_told and not acts and state.age.any():
            raise SettingError("This guard has no policy, so tell it the action taken at the last step: executed=.")
        arrived = converter.inward(obs, state.age > 0)
        state, output = runner.advance(state, foresight or runner.foresee(state), *arrived)
        self._foresight, self._was_told = None, False
        action = core.policy.actions(output.outputs, self._rngs) if core.policy.sample else output.action
        self._state = state.after(action) if core.policy.sample else state
        cameras, codes = [each.name for each in core.spec.cameras], output.cause.tolist()
        found = [finding(*each, cameras) for each in zip(codes, output.size.tolist(), strict=True)]
        cause, size, message = np.array(found, object).T
        return Decisions(
            action=action.cpu().numpy().copy() if acts else None,
            alarm=output.alarm.cpu().numpy(),
            score=output.score.cpu().numpy(),
            incident=output.incident.cpu().numpy().copy(),
            observation=converter.outward(output.observation),
            outputs=output.outputs.cpu().numpy().copy() if acts else None,
            prediction=converter.frames(output.prediction),
            cause=cause,
            size=size,
            message=message,
            misfit=converter.frames(output.misfit) if any(codes) else None,
        )

    def _actions(self, executed: Any) -> Tensor:
        spec = self._core.spec
        actions, count = self._one_per_env("executed", executed, spec.action_shape), spec.actions
        if spec.bounds:
            if not actions.isfinite().all():
                raise SettingError(f"executed must be finite, not {actions.tolist()}.")
            return self._core.policy.meaning.in_range(actions.float())
        if (actions != actions.long()).any() or actions.min() < 0 or actions.max() >= count:
            raise SettingError(f"executed must be among the actions 0 to {count - 1}, not {actions.tolist()}.")
        return actions.long()

    def _one_per_env(self, name: str, value: Any, shape: tuple[int, ...] = ()) -> Tensor:
        array = as_array(value)
        if array.shape != (self._envs, *shape) or array.dtype.kind not in "biuf":
            wanted = f"{shape[0]} numbers" if shape else "one number"
            raise SettingError(f"{name} must be {wanted} for each of the {self._envs} envs, not {value!r}.")
        return torch.tensor(array.tolist(), device=self._core.policy.device)
