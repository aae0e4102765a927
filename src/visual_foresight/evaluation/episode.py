"""One episode, as a rollout sees it."""

import zlib
from typing import Any

import numpy as np
import torch

from visual_foresight.attacks.context import AttackState
from visual_foresight.core.cameras import covered
from visual_foresight.core.errors import MismatchError
from visual_foresight.core.frames import ROUNDING, Array, as_levels
from visual_foresight.core.observations import split
from visual_foresight.envs.pool import EnvPool
from visual_foresight.envs.spaces import Env
from visual_foresight.envs.wrapped_atari import NEW_STACK


class Episode:
    """An episode in progress. `planes` is its observation in the inner shape, after the camera's noise.

    `others` are the remaining entries of a Dict observation.
    """

    planes: Array
    _true_planes: Array

    def __init__(self, pool: EnvPool, env: Env, seed: int) -> None:
        self.env, self.seed, self._spec, self._noise = env, seed, pool.spec, pool.noise
        self.rng, attacker_rng, self._camera_rng, self.policy_rng = np.random.default_rng(seed).spawn(4)
        self.attack_state = AttackState(attacker_rng)
        self.steps, self.score, self.reward = 0, 0.0, 0.0
        self.over = self.cut = False
        self.fingerprint = 0  # of every frame and action so far: equal episodes have equal ones
        self._see(env.reset(seed=seed)[0], is_fresh=True)

    def advance(self, action: Array, max_steps: int) -> None:
        observation, reward, terminated, truncated, info = self.env.step(action if action.ndim else int(action))
        self.steps, self.reward, self.score = self.steps + 1, float(reward), self.score + float(reward)
        self.cut = not terminated and (bool(truncated) or self.steps >= max_steps)
        self.over = bool(terminated) or self.cut
        self._see(observation, is_fresh=bool(info.get(NEW_STACK)))
        self.fingerprint = zlib.crc32(self._true_planes[-1].tobytes() + action.tobytes(), self.fingerprint)

    def forget_frames(self) -> None:
        """Results keep every episode, so one that is over must be small."""
        self.planes = self._true_planes = np.empty(0)
        self.attack_state = AttackState(self.attack_state.rng, wins=self.attack_state.wins)

    def _see(self, observation: Any, is_fresh: bool) -> None:
        spec = self._spec
        planes, self.others = split(spec, observation)
        if planes.dtype != np.uint8 and not -ROUNDING <= planes.min() <= planes.max() <= 1 + ROUNDING:
            raise MismatchError(
                f"The env's float pixels must lie in [0, 1], but they run from {planes.min():g} to {planes.max():g}."
            )
        if not (is_fresh or self.over or spec.follows(self._true_planes, planes)):
            raise MismatchError(
                f"The env's observations, of shape {spec.shape}, are not a stack of its latest frames, oldest first. "
                "Wrap it in gymnasium.wrappers.FrameStackObservation, or give its `layout`."
            )
        self.is_fresh = self.attack_state.is_fresh = is_fresh
        self._true_planes = planes
        self.planes = self._filmed(as_levels(planes)) if self._noise else planes

    def _filmed(self, planes: Array) -> Array:
        """A frame gets its noise once, as it joins the stack."""
        frames = planes.reshape(-1, *self._spec.frame_shape)
        noise = self._noise * self._camera_rng.standard_normal(frames[-1].shape, np.float32)
        if (shown := covered(self._spec, None, torch.device("cpu"))) is not None:
            noise *= shown[0].numpy()
        newest = (frames[-1] + noise).round().clip(0, 255).astype(np.uint8)
        if self.is_fresh:
            return np.concatenate([newest if np.array_equal(each, frames[-1]) else each for each in frames])
        return np.concatenate([self.planes[len(newest) :], newest])
