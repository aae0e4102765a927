"""One episode, as a rollout sees it."""

import zlib
from typing import Any

import numpy as np

from visual_foresight.attacks.context import AttackState
from visual_foresight.core.errors import MismatchError
from visual_foresight.core.frames import Array, as_array
from visual_foresight.envs.pool import EnvPool
from visual_foresight.envs.spaces import Env
from visual_foresight.envs.wrapped_atari import NEW_STACK


class Episode:
    """An episode in progress. `planes` is its observation in the inner shape, after the camera's noise."""

    def __init__(self, pool: EnvPool, env: Env, seed: int) -> None:
        self.env, self.seed, self._spec, self._noise = env, seed, pool.spec, pool.noise
        self.rng, attacker_rng, self._camera_rng = np.random.default_rng(seed).spawn(3)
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

    def _see(self, observation: Any, is_fresh: bool) -> None:
        spec = self._spec
        planes = spec.planes(as_array(observation)[None])[0].copy()
        if not (is_fresh or self.over or spec.follows(self._true_planes, planes)):
            raise MismatchError(
                f"The env's observations, of shape {spec.shape}, are not a stack of its latest frames, oldest first. "
                "Wrap it in gymnasium.wrappers.FrameStackObservation, or give its `layout`."
            )
        self.is_fresh = self.attack_state.is_fresh = is_fresh
        self._true_planes: Array = planes
        self.planes: Array = self._filmed(planes) if self._noise else planes

    def _filmed(self, planes: Array) -> Array:
        """A frame gets its noise once, as it joins the stack."""
        frames = planes.reshape(-1, *self._spec.frame_shape)
        noise = self._noise * self._camera_rng.standard_normal(frames[-1].shape, np.float32)
        newest = (frames[-1] + noise).round().clip(0, 255).astype(np.uint8)
        if self.is_fresh:
            return np.concatenate([newest if np.array_equal(each, frames[-1]) else each for each in frames])
        return np.concatenate([self.planes[len(newest) :], newest])
