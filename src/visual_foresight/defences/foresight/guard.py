"""The guards that users hold. They keep the core's state, and convert observations and results."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight import zoo
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import (
    ForesightWarning,
    MismatchError,
    ObservationError,
    SettingError,
    choose,
    require_among,
    require_positive,
)
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.frames import Array, as_array, refuse_byte_scale, unit_array
from visual_foresight.core.spec import Layout, Spec
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.file import GuardFile, require_same_game
from visual_foresight.defences.foresight.graph import GraphCore
from visual_foresight.envs.wrapped_atari import SKIP
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.policies.policy import Policy

RUNTIMES = ("torch", "onnx")
ONLY_WATCHES = (
    "only watches: it raises alarms but repairs nothing, because `fit` could not show any restoration to be harmless. "
    "Fit it again with a larger budget."
)


@dataclass(frozen=True, eq=False)
class Decision:
    """What `Guard.step` returns for one step.

    Attributes:
        action: The action to take: an int, or an array if actions are continuous.
        alarm: Whether this step does not fit the prediction.
        score: How badly it fits. It is infinite for a lost frame.
        incident: Whether enough evidence has built up that a person should look.
        observation: What the policy acted on, in the layout and type of the observation given.
        outputs: The policy's outputs on that observation.
        prediction: The predicted newest frame.

    Example:
        >>> obs, _ = vf.make_atari("Pong").reset(seed=0)
        >>> vf.Guard.load("zoo:pong").step(obs).prediction.shape
        (84, 84)
    """

    action: Any
    alarm: bool
    score: float
    incident: bool
    observation: Array
    outputs: Array
    prediction: Array


@dataclass(frozen=True, eq=False)
class Decisions:
    """The fields of `Decision`, with one row for each env."""

    action: Array
    alarm: Array
    score: Array
    incident: Array
    observation: Array
    outputs: Array
    prediction: Array


class BatchedGuard:
    """One guard over several envs, with a history for each. Make one with `Guard.batched`."""

    @default_modes()
    def __init__(self, core: Core, envs: int, runtime: str = "torch") -> None:
        require_positive("The number of envs", envs)
        self._runner = GraphCore(core, envs) if runtime == "onnx" else core
        self._core, self._envs = core, envs
        self._layout: Layout = core.spec
        self._eight_bit = True
        self.reset()

    def reset(self) -> None:
        """Start a new episode in every env. To restart only some, pass `first` to `step`.

        Example:
            >>> vf.Guard.load("zoo:pong").batched(2).reset()
        """
        self._state = self._core.initial_state(self._envs)
        self._seen_a_frame = False

    @default_modes()
    @torch.no_grad()
    def step(self, obs: Any, *, first: Any = None, executed: Any = None) -> Decisions:
        """Decide on one observation of each env.

        Args:
            obs: A batch or a list of observations. It, or an entry of the list, may be `None` for a lost frame.
            first: A mask of the envs that start an episode.
            executed: The actions that were really taken at the last step, if they were not the guard's.

        Returns:
            The fields of `Decision`, with one row for each env.

        Example:
            >>> obs, _ = vf.make_atari_vector("Pong", 2).reset(seed=0)
            >>> vf.Guard.load("zoo:pong").batched(2).step([obs[0], None]).alarm.tolist()
            [False, True]
        """
        core, state = self._core, self._state
        stacks = self._stacks(obs)
        if executed is not None:
            state = state.after(self._actions(executed))
        if first is not None:
            state = core.restart(state, self._one_per_env("first", first).bool())
        self._state, output = self._runner.advance(state, stacks)
        return Decisions(
            action=output.action.cpu().numpy(),
            alarm=output.alarm.cpu().numpy(),
            score=output.score.cpu().numpy(),
            incident=output.incident.cpu().numpy().copy(),
            observation=self._layout.from_batch(output.observation, self._eight_bit),
            outputs=output.outputs.cpu().numpy(),
            prediction=self._layout.frames_from_batch(output.prediction, self._eight_bit),
        )

    def _stacks(self, obs: Any) -> Tensor:
        """The inner form, in which a lost observation is all NaN."""
        spec, device = self._core.spec, self._core.policy.device
        obs = [None] * self._envs if obs is None else obs
        rows = obs if isinstance(obs, list | tuple) else np.atleast_1d(as_array(obs))
        if len(rows) != self._envs:
            raise ObservationError(f"Expected observations of {self._envs} envs, got {len(rows)}.")
        stacks = np.empty((self._envs, *spec.stack_shape), np.float32)
        for index, row in enumerate(rows):
            if row is None:
                stacks[index] = np.nan
            else:
                observation = as_array(row)
                self._layout = spec.in_shape(observation.shape)
                stacks[index] = unit_array(self._layout.planes(observation[None]))[0]
                self._eight_bit = observation.dtype == np.uint8
                if not self._seen_a_frame:
                    refuse_byte_scale(stacks[index])
                    self._seen_a_frame = True
        return torch.from_numpy(stacks).to(device)

    def _actions(self, executed: Any) -> Tensor:
        spec = self._core.spec
        actions, count = self._one_per_env("executed", executed, spec.action_shape), spec.actions
        if spec.bounds:
            if not actions.isfinite().all():
                raise SettingError(f"executed must be finite, not {actions.tolist()}.")
            return self._core.policy.meaning.in_range(actions.float())
        if actions.is_floating_point() or actions.min() < 0 or actions.max() >= count:
            raise SettingError(f"executed must be among the actions 0 to {count - 1}, not {actions.tolist()}.")
        return actions.long()

    def _one_per_env(self, name: str, value: Any, shape: tuple[int, ...] = ()) -> Tensor:
        array = as_array(value)
        if array.shape != (self._envs, *shape) or array.dtype.kind not in "biuf":
            wanted = f"{shape[0]} numbers" if shape else "one number"
            raise SettingError(f"{name} must be {wanted} for each of the {self._envs} envs, not {value!r}.")
        return torch.tensor(array.tolist(), device=self._core.policy.device)


class Guard:
    """Stands between one env and a policy, and checks and repairs each frame. Make one with `Guard.load` or `fit`.

    Example:
        >>> guard, env = vf.Guard.load("zoo:pong"), vf.make_atari("Pong")
        >>> obs, _ = env.reset(seed=0)
        >>> obs, reward, *_ = env.step(guard.step(obs).action)
    """

    @default_modes()
    def __init__(
        self, file: GuardFile, policy: Policy, preset: str = "default", monitor: bool = False, runtime: str = "torch"
    ) -> None:
        require_among("runtime", runtime, RUNTIMES)
        policy = policy.fitted_to(file.spec, "guard")
        file.probes.require_match(policy)
        self.file, self.policy, self.preset, self.runtime = file, policy, preset, runtime
        self.core = Core(policy, file.predictor, file.spec, choose("preset", preset, file.presets), monitor, preset)
        self._single = self.batched(1)

    @classmethod
    @default_modes()
    def load(
        cls,
        source: StrPath,
        policy: PolicySource | None = None,
        *,
        preset: str = "default",
        monitor: bool = False,
        runtime: str = "torch",
        threads: int | None = None,
    ) -> "Guard":
        """Open a guard.

        Args:
            source: A `zoo:` name or a guard file.
            policy: The policy that the guard was made for. A guard for a `zoo:` policy finds that policy itself.
            preset: "default", or "paper" for the paper's method.
            monitor: Raise alarms, but never change an action.
            runtime: "torch", or "onnx", which is faster on a CPU and takes a second or two to start.
            threads: The thread count of both runtimes. Torch's holds for the whole process.

        Returns:
            The guard, ready for an episode's first frame.

        Example:
            >>> vf.Guard.load("zoo:pong", preset="paper", monitor=True).preset
            'paper'
        """
        require_positive("threads", threads)
        file = GuardFile.load(zoo.resolve(source, "guard"))
        if policy is None:
            # A stored name only ever selects among the shipped agents. It is never opened as a path or as code.
            named = source if zoo.is_name(source) else file.policy.get("source")
            if not (policy := zoo.find(named, "agent")):
                raise SettingError(f"{source} needs its policy ({named}): Guard.load(source, policy).")
        if threads:
            torch.set_num_threads(threads)
        guard = cls(file, load_policy(policy), preset, monitor, runtime)
        if guard.core.preset.only_watches and not monitor:
            warnings.warn(f"{source} {ONLY_WATCHES}", ForesightWarning, stacklevel=1)
        return guard

    @property
    def threshold(self) -> float:
        """The score above which a step raises an alarm. A score equal to it raises none."""
        return self.core.preset.threshold

    @property
    def verdict(self) -> Header | None:
        """How the guard did on held-out episodes, if `fit` made it."""
        return self.file.verdict

    def require_fits(self, policy: Policy, spec: Spec, env: Header) -> None:
        """Raise unless the guard was made for this policy, in an env like this one."""
        require_same_game("guard", self.file.env, env)
        made_for, given = self.file.env.get("preprocessing"), env.get("preprocessing")
        if made_for and given and made_for != given:
            raise MismatchError(f"The guard was calibrated on frames preprocessed as {made_for}, not as {given}.")
        made_for, given = (
            each.get("frame_skip", "preprocessing" in each and str(SKIP)) for each in (self.file.env, env)
        )
        if made_for and given and made_for != given:
            raise MismatchError(f"The guard was calibrated with a frame skip of {made_for}, not of {given}.")
        self.file.spec.require_same("guard", spec, "env")
        self.file.probes.require_match(policy.fitted_to(spec, "env"))

    def save(self, path: StrPath) -> None:
        """Write the predictor and every preset to one file, which `Guard.load` opens.

        Args:
            path: The file to write or replace.

        Example:
            >>> vf.Guard.load("zoo:pong").save("pong.guard")
        """
        self.file.save(path)

    def reset(self) -> None:
        """Forget the history. Call this at the start of each episode.

        Example:
            >>> vf.Guard.load("zoo:pong").reset()
        """
        self._single.reset()

    def step(self, obs: Any, *, executed: Any = None) -> Decision:
        """Check and repair one observation, and choose the action.

        Args:
            obs: The whole observation, as uint8 or as floats in [0, 1], or `None` for a lost frame.
            executed: The action that was really taken at the last step, if it was not the guard's.

        Returns:
            A `Decision`, with the action, the alarm and the repaired observation.

        Example:
            >>> vf.Guard.load("zoo:pong").step(None).alarm
            True
        """
        if executed is not None:
            executed = as_array(executed).reshape((1, -1) if self.core.spec.bounds else -1)
        batch = self._single.step([obs], executed=executed)
        rows = (getattr(batch, field.name)[0] for field in fields(Decision))
        return Decision(*(row if row.ndim else row.item() for row in rows))

    def batched(self, n: int) -> BatchedGuard:
        """Make the same guard for several envs.

        Args:
            n: The number of envs.

        Returns:
            A `BatchedGuard`, whose history is separate from this guard's.

        Example:
            >>> vf.Guard.load("zoo:pong").batched(3).step(None).action.shape
            (3,)
        """
        return BatchedGuard(self.core, n, self.runtime)
