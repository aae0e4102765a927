"""The environments that a rollout plays in."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from visual_foresight.core import user_code
from visual_foresight.core.errors import SettingError, require_between
from visual_foresight.envs.atari import PROTOCOL_STICKY, AtariGame, make_atari
from visual_foresight.envs.describing import SkipMeter, describe_atari
from visual_foresight.envs.games import is_game
from visual_foresight.envs.named import make_env, own_name
from visual_foresight.envs.spaces import Env, actions_of, random_action, spec_of
from visual_foresight.envs.wrapped_atari import FRAME_NUMBER, STACK, WrappedAtari

EnvMaker = Callable[[], Env]


class EnvPool:
    """Makes copies of an env from its id or factory. An env instance runs one episode at a time, unless it is ours.

    `sticky`, `preprocessing` and `stack` are settings of an Atari game. `noise` is the camera's, in gray levels.
    """

    def __init__(
        self,
        env: str | Env | EnvMaker,
        sticky: float | None = None,
        *,
        noise: float = 0.0,
        preprocessing: str | None = None,
        layout: str | None = None,
        stack: int = STACK,
    ) -> None:
        require_between("noise", noise, 0, 255)
        self._make, self.noise = _maker(env, sticky, preprocessing, stack), noise
        first = self._make() if self._make else env
        if not isinstance(first, gym.Env):
            raise SettingError(f"An env is a name, a factory or one Gymnasium env, not a {type(first).__name__}.")
        if isinstance(env, str) and env in gym.registry and not is_game(env):
            self._make = partial(gym.make, gym.spec(env))  # another process may not have registered it
        self._envs: list[Env] = [first]
        self.spec = spec_of(first, layout)
        # What stored files and results say about the env.
        self.description: dict[str, Any] = {"noise": noise} if noise else {}
        if isinstance(first, AtariGame | WrappedAtari):
            self.description |= {"game": first.game, "preprocessing": first.preprocessing, "sticky": first.sticky}
        elif own := own_name(env):
            self.description |= {"game": own}
        else:
            self.description |= {"name": first.spec.id if first.spec else type(first.unwrapped).__name__}
            if describe_atari(first):
                self.description |= describe_atari(first, _measured_skip(first))[0]

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process makes its own envs."""
        return vars(self) | {"_envs": [] if self._make else self._envs}

    @property
    def is_one_instance(self) -> bool:
        return self._make is None

    def take(self, count: int) -> list[Env]:
        """At most `count` envs."""
        while self._make and len(self._envs) < count:
            env = self._make()
            if any(env.unwrapped is each.unwrapped for each in self._envs):
                raise SettingError("The env's factory returned the same env twice. It must make a new one each time.")
            self._envs.append(env)
        return self._envs[:count]

    def playable(self, seeds: Iterable[int]) -> Iterable[int]:
        """The seeds that can be played, out of those asked for."""
        return seeds

    def with_noise(self, noise: float) -> "EnvPool":
        """The same envs, with other camera noise."""
        require_between("noise", noise, 0, 255)
        pool = object.__new__(type(self))
        vars(pool).update(vars(self), noise=noise, description=self.description | {"noise": noise})
        return pool


EnvSource = str | Env | EnvMaker | EnvPool


def pool_of(
    env: EnvSource,
    preprocessing: str | None = None,
    *,
    sticky: float | None = None,
    noise: float = 0.0,
    layout: str | None = None,
    varied: bool = False,
    stack: int = STACK,
) -> EnvPool:
    """The pool for whatever a user passes as an env. `preprocessing` and `stack` apply only to an Atari game's name.

    Greedy Atari play has at most 30 starts, so training and calibration ask for `varied` play, with sticky actions.
    """
    if isinstance(env, EnvPool):
        return env.with_noise(noise) if noise else env
    named = isinstance(env, str) and is_game(env)
    if varied and sticky is None and (named or (isinstance(env, AtariGame | WrappedAtari) and not env.sticky)):
        sticky = PROTOCOL_STICKY
    return EnvPool(env, sticky, noise=noise, preprocessing=preprocessing if named else None, layout=layout, stack=stack)


def _measured_skip(env: Env) -> int | None:
    meter, rng = SkipMeter(), np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(2):
        _, _, terminated, truncated, info = env.step(random_action(*actions_of(env.action_space), rng))
        if terminated or truncated:
            break
        meter.see(info.get(FRAME_NUMBER), interrupted=False)
    # SB3's EpisodicLifeEnv would go on with this episode at the next reset, and ignore that reset's seed.
    env.set_wrapper_attr("was_real_done", True, force=False)
    return meter.skip


def _maker(env: str | Env | EnvMaker, sticky: float | None, preprocessing: str | None, stack: int) -> EnvMaker | None:
    if isinstance(env, AtariGame | WrappedAtari):
        sticky, preprocessing = env.sticky if sticky is None else sticky, preprocessing or env.preprocessing
        stack, env = env.stack, env.game
    if isinstance(env, str) and is_game(env):
        return partial(make_atari, env, sticky=sticky or 0.0, preprocessing=preprocessing or "gymnasium", stack=stack)
    if sticky or preprocessing:
        raise SettingError("Sticky actions and preprocessing are settings of Atari games. Other envs play as given.")
    if not isinstance(env, str):
        return env if callable(env) and not isinstance(env, gym.Env) else None
    return user_code.factory(env) if user_code.code_file(env) else partial(make_env, env)
