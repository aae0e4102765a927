"""Transforms around Gymnasium's envs and vector envs."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from visual_foresight.core.errors import SettingError
from visual_foresight.core.frames import Array
from visual_foresight.core.observations import row_of
from visual_foresight.envs.describing import SkipMeter
from visual_foresight.envs.wrapped_atari import FRAME_NUMBER, NEW_STACK, Info
from visual_foresight.wrappers.transforms import Transform


class TransformedEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], transform: Transform, meter: SkipMeter) -> None:
        super().__init__(env)
        self._transform, self._meter = transform, meter

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        self._meter.see()
        return self._transformed(*self.env.reset(seed=seed, options=options), executed=None)

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._meter.see(info.get(FRAME_NUMBER), terminated or truncated or bool(info.get(NEW_STACK)))
        executed = np.reshape(action, (1, *(self.action_space.shape or ())))
        observation, info = self._transformed(observation, info, executed)
        return observation, reward, terminated, truncated, info

    def _transformed(self, observation: Any, info: Info, executed: Array | None) -> tuple[Array, Info]:
        first = np.array([executed is None or bool(info.get(NEW_STACK))])
        observations, notes = self._transform([observation], first, executed)
        return row_of(observations, 0), info | {name: values.item(0) for name, values in notes.items()}


class TransformedVectorEnv(VectorWrapper):
    """An episode's last observation passes through only where the env returns it, and not in `final_obs`."""

    def __init__(self, env: VectorEnv[Any, Any, Any], transform: Transform, meter: SkipMeter) -> None:
        super().__init__(env)
        # ale-py's metadata is shared between envs, so its attribute is the one to believe.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        self._mode, self._transform, self._meter = AutoresetMode(mode), transform, meter
        if self._mode is AutoresetMode.DISABLED:
            raise SettingError("A vector env must reset itself, in the same step or the next.")
        self._ended = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        if options and "reset_mask" in options:
            raise SettingError("Some of the envs cannot be reset alone: the others' histories would slip by a step.")
        self._ended = np.zeros(self.num_envs, bool)
        self._meter.see()
        return self._transformed(*self.env.reset(seed=seed, options=options), ~self._ended, None)

    def step(self, actions: Any) -> tuple[Array, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        ended_before, self._ended = self._ended, terminated | truncated
        first = (self._ended if self._mode is AutoresetMode.SAME_STEP else ended_before) | info.get(NEW_STACK, False)
        self._meter.see(info.get(FRAME_NUMBER, [None])[0], first[0] or self._ended[0])
        observations, info = self._transformed(observations, info, first, np.asarray(actions))
        return observations, rewards, terminated, truncated, info

    def _transformed(self, observations: Array, info: Info, first: Array, executed: Array | None) -> tuple[Array, Info]:
        observations, notes = self._transform(observations, first, executed)
        return observations, info | notes | {f"_{name}": np.ones(self.num_envs, bool) for name in notes}
