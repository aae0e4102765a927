"""The environments that a rollout plays in."""

from typing import Any

import gymnasium as gym
import numpy as np

from visual_foresight.envs.atari import PROTOCOL_STICKY, AtariGame, make_atari
from visual_foresight.errors import MismatchError, SettingError
from visual_foresight.frames import Spec

Env = gym.Env[Any, Any]


class EnvPool:
    """As many copies of an Atari game as are asked for. Any other env cannot be copied, and plays alone.

    `sticky` replaces the setting of an Atari game.
    """

    def __init__(self, env: str | Env, sticky: float | None = None) -> None:
        if isinstance(env, str):
            env = make_atari(env, sticky=sticky or 0.0)
        elif isinstance(env, AtariGame):
            env = make_atari(env.game, sticky=env.sticky if sticky is None else sticky)
        elif not isinstance(env, gym.Env):
            raise SettingError(f"An env is a game's name or one Gymnasium env, not a {type(env).__name__}.")
        self._envs: list[Env] = [env]
        self.spec = _spec_of(env)
        # What stored files and results say about the env.
        self.description: dict[str, Any] = (
            {"game": env.game, "preprocessing": "gymnasium", "sticky": env.sticky}
            if isinstance(env, AtariGame)
            else {"name": env.spec.id if env.spec else type(env.unwrapped).__name__}
        )

    def take(self, count: int) -> list[Env]:
        """At most `count` envs."""
        first = self._envs[0]
        while isinstance(first, AtariGame) and len(self._envs) < count:
            self._envs.append(make_atari(first.game, sticky=first.sticky))
        return self._envs[:count]


EnvSource = str | Env | EnvPool


def pool_of(env: EnvSource) -> EnvPool:
    return env if isinstance(env, EnvPool) else EnvPool(env)


def varied_pool_of(env: EnvSource) -> EnvPool:
    """For training and calibration. Greedy Atari play has at most 30 starts, unless actions are sticky."""
    if isinstance(env, str) or (isinstance(env, AtariGame) and not env.sticky):
        return EnvPool(env, PROTOCOL_STICKY)
    return pool_of(env)


def _spec_of(env: Env) -> Spec:
    seen, actions = env.observation_space, env.action_space
    if not isinstance(seen, gym.spaces.Box) or seen.dtype != np.uint8:
        raise MismatchError(f"The env must show uint8 pixels, but its observation space is {seen}.")
    if not isinstance(actions, gym.spaces.Discrete) or actions.start != 0:
        raise MismatchError(f"The env must have discrete actions that start at 0, but its action space is {actions}.")
    return Spec(seen.shape, int(actions.n))
