"""The guard that users load, save and step."""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from visual_foresight import zoo
from visual_foresight.core.devices import default_modes, pick_device
from visual_foresight.core.errors import (
    ForesightWarning,
    MismatchError,
    SettingError,
    choose,
    require_among,
    require_positive,
)
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.frames import Array, as_array
from visual_foresight.core.observations import row_of
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.batched import BatchedGuard
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.file import GuardFile, require_same_game
from visual_foresight.defences.foresight.runtimes import RUNTIMES, Runtime
from visual_foresight.envs.wrapped_atari import SKIP
from visual_foresight.inspection import stored
from visual_foresight.policies.absent import no_policy
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.policies.policy import Policy

ONLY_WATCHES = (
    "only watches: it raises alarms but repairs nothing, because `fit` could not show any restoration to be harmless. "
    "Fit it again with a larger budget."
)


@dataclass(frozen=True, eq=False)
class Decision:
    """What `Guard.step` returns for one step.

    Attributes:
        action: The action to take: an int, or an array if actions are continuous. It is None with no policy.
        alarm: Whether this step does not fit the prediction.
        score: How badly it fits. It is infinite for a lost frame.
        incident: Whether a person should look: there is an attack, or a fault that would change what the policy does.
        observation: What the policy acted on, in the layout and type of the observation given.
        outputs: The policy's outputs on that observation. They are None with no policy.
        prediction: The predicted newest frame. For a Dict observation, it is a dict with one for each camera.
        cause: What is wrong with the frames, as one of `vf.CAUSES`. If it is None, so are the fields after it.
        size: Its measures by name, such as `{"steps": 3}`.
        message: Both in a sentence, such as "camera moved 2 px down, 1 px right; corrected".
        misfit: A picture of where the frame was wrong, in the form of `prediction`.

    Example:
        >>> obs, _ = vf.make_atari("Pong").reset(seed=0)
        >>> vf.Guard.load("zoo:pong").step(obs).prediction.shape
        (84, 84)
    """

    action: Any
    alarm: bool
    score: float
    incident: bool
    observation: Any
    outputs: Any
    prediction: Any
    cause: str | None
    size: dict[str, float] | None
    message: str | None
    misfit: Any


class Guard:
    """Stands between one env and a policy, and checks and repairs each frame. Make one with `Guard.load` or `fit`.

    Example:
        >>> guard, env = vf.Guard.load("zoo:pong"), vf.make_atari("Pong")
        >>> obs, _ = env.reset(seed=0)
        >>> obs, reward, *_ = env.step(guard.step(obs).action)
    """

    @default_modes()
    def __init__(
        self,
        file: GuardFile,
        policy: Policy,
        preset: str = "default",
        monitor: bool = False,
        runtime: str = "auto",
        seed: int = 0,
    ) -> None:
        require_among("runtime", runtime, RUNTIMES)
        spec = file.spec_with(policy.bounds)
        policy = policy.fitted_to(spec, "guard")
        file.require_made_for(policy)
        self.file, self.policy, self.preset, self._asked_runtime, self._seed = file, policy, preset, runtime, seed
        self.core = Core(policy, file.predictor, spec, choose("preset", preset, file.presets), monitor, preset)
        self._runtimes: dict[tuple[Spec, int], Runtime] = {}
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
        runtime: str = "auto",
        threads: int | None = None,
        sample: bool | None = None,
        seed: int = 0,
    ) -> "Guard":
        """Open a guard.

        Args:
            source: A `zoo:` name or a guard file.
            policy: The policy that the guard was made for. A guard for a `zoo:` policy finds that policy itself.
                One that was fitted without a policy takes any, or none.
            preset: "default", or "paper" for the paper's method.
            monitor: Raise alarms, but never change an action.
            runtime: "torch", "onnx", or "auto" for the faster of them that can serve the policy. ONNX takes about ten
                seconds to start; with "auto", that happens in the first call of `prepare` or `step`.
            threads: The thread count of both runtimes. Torch's holds for the whole process.
            sample: Draw each action from the policy's distribution. Unless it is given, the guard samples if it was
                fitted so, or if the policy was loaded so.
            seed: The seed of those draws.

        Returns:
            The guard, ready for an episode's first frame.

        Example:
            >>> vf.Guard.load("zoo:pong", preset="paper", monitor=True).preset
            'paper'
        """
        require_positive("threads", threads)
        if stored.is_in(path := zoo.resolve(source, "guard")):
            from visual_foresight.defences.foresight.camera_guard import NO_PREDICTOR, CameraGuard

            if policy is not None or sample or (preset, runtime) != ("default", "auto"):
                raise SettingError(NO_PREDICTOR)
            return CameraGuard(stored.Cameras.load(path), monitor)
        file = GuardFile.load(path)
        if policy is None and file.has_policy:
            # A stored name only ever selects among the shipped agents. It is never opened as a path or as code.
            named = source if zoo.is_name(source) else file.policy.get("source")
            if not (policy := zoo.find(named, "agent")):
                raise SettingError(f"{source} needs its policy ({named}): Guard.load(source, policy).")
        if threads:
            torch.set_num_threads(threads)
        agent = no_policy(file.spec, pick_device(None)) if policy is None else load_policy(policy)
        sample = agent.sample or bool(file.policy.get("sample")) if sample is None else sample
        guard = cls(file, replace(agent, sample=sample), preset, monitor, runtime, seed)
        if guard.core.preset.only_watches and not monitor:
            warnings.warn(f"{source} {ONLY_WATCHES}", ForesightWarning, stacklevel=1)
        return guard

    @property
    def threshold(self) -> float:
        """The score above which a step raises an alarm. A score equal to it raises none."""
        return self.core.preset.threshold

    @property
    @default_modes()
    def runtime(self) -> str:
        """The runtime that `step` uses: "torch" or "onnx"."""
        return "torch" if isinstance(self._runtimes[self.core.spec, 1].in_use(), Core) else "onnx"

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
        self.file.require_same(spec, "env")
        policy.fitted_to(spec, "env")
        self.file.require_made_for(policy)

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

    def prepare(self, *, executed: Any = None) -> None:
        """Predict the next frame now, so that `step` has less to do when it arrives. No decision changes.

        Call it while you wait for the env or the camera. It may run in another thread, if it ends before `step` begins.

        Args:
            executed: As for `step`, which then does not need it.

        Example:
            >>> vf.Guard.load("zoo:pong").prepare()
        """
        self._single.prepare(executed=self._as_batch(executed))

    def step(self, obs: Any, *, executed: Any = None) -> Decision:
        """Check and repair one observation, and choose the action.

        Args:
            obs: The observation as the env gives it, or `None` if it was lost. Images are uint8, or floats in [0, 1].
                Where the policy takes a stack, the newest frame alone will do.
            executed: The action that was really taken at the last step, if it was not the guard's.
                A guard with no policy needs it at every step but an episode's first.

        Returns:
            A `Decision`, with the action, the alarm and the repaired observation.

        Example:
            >>> vf.Guard.load("zoo:pong").step(None).alarm
            True
        """
        batch = self._single.step([obs], executed=self._as_batch(executed))
        columns = (getattr(batch, field.name) for field in fields(Decision))
        rows = (None if column is None else row_of(column, 0) for column in columns)
        values: list[Any] = [row.item() if isinstance(row, np.generic) else row for row in rows]
        return Decision(*values)

    def _as_batch(self, executed: Any) -> Array | None:
        return None if executed is None else as_array(executed).reshape((1, -1) if self.core.spec.bounds else -1)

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
        return self._serving(self.core.spec, n)

    @default_modes()
    def _serving(self, spec: Spec, envs: int) -> BatchedGuard:
        """For envs with the same images. Guards that are made alike share a runtime, which is slow to start."""
        require_positive("The number of envs", envs)
        if (spec, envs) not in self._runtimes:
            core = self.core if spec == self.core.spec else self.core.serving(spec, self.policy)
            self._runtimes[spec, envs] = Runtime(core, envs, self._asked_runtime)
        return BatchedGuard(self._runtimes[spec, envs], self._seed)


def guard_to_play(source: Guard | StrPath, policy: Policy, **settings: Any) -> Guard:
    """The guard for a run. One that was fitted without a policy gets it later, together with the env's spec."""
    if not isinstance(source, Guard) and stored.is_in(zoo.resolve(source, "guard")):
        source = Guard.load(source)  # which says why it cannot play
    file = source.file if isinstance(source, Guard) else GuardFile.load(zoo.resolve(source, "guard"))
    policy = policy if file.has_policy else no_policy(file.spec, policy.device)
    return Guard(file, policy, **settings) if isinstance(source, Guard) else Guard.load(source, policy, **settings)
