"""Which Atari game a user's env plays, and how its frames are made, read through any wrappers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from ale_py.vector_env import AtariVectorEnv

from visual_foresight.core.errors import SettingError
from visual_foresight.envs.games import game_name
from visual_foresight.envs.wrapped_atari import SKIP

Description = dict[str, Any]

SKIP_ATTRIBUTES = ("_skip", "frame_skip", "num_repeats")  # of SB3's and Gymnasium's wrappers


def describe_atari(env: Any, measured: int | None = None) -> list[Description]:
    """The `game`, `preprocessing` and `frame_skip`, where known, of each distinct Atari env in an env or vector env.

    `measured` is the number of frames that a step was seen to take. An env that skips frames twice is refused.
    """
    base = env.unwrapped
    if isinstance(base, AtariVectorEnv):  # it keeps its settings only if `make_vec` or we made it
        settings = base.spec.kwargs if base.spec else {}
        return [_description(settings.get("game"), None, [settings.get("frameskip")], measured)]
    chains = _call(env, "__str__")

    def attribute(name: str) -> list[Any]:
        return (
            _call(env, "get_wrapper_attr", name) if all(_call(env, "has_wrapper_attr", name)) else [None] * len(chains)
        )

    if chains and all("<AtariGame " in chain or "<WrappedAtari " in chain for chain in chains):
        rows = zip(attribute("rom"), attribute("preprocessing"), [SKIP] * len(chains), strict=True)
    elif chains and all(_call(env, "has_wrapper_attr", "ale")):
        rows = zip(attribute("_game"), [None] * len(chains), attribute("_frameskip"), strict=True)
    else:
        return []
    found = [
        _description(rom, preprocessing, [skip, *more], measured)
        for (rom, preprocessing, skip), *more in zip(rows, *map(attribute, SKIP_ATTRIBUTES), strict=True)
    ]
    return [each for place, each in enumerate(found) if each not in found[:place]]


def _call(env: Any, method: str, *arguments: str) -> list[Any]:
    """Call a method in each env, which may live in another process. Some vector envs cannot be asked."""
    if isinstance(env, gym.Env):
        return [getattr(env, method)(*arguments)]
    with suppress(NotImplementedError):
        if call := getattr(env.unwrapped, "call", None) or getattr(env, "env_method", None):
            return list(call(method, *arguments) or ())
    return []


def _description(rom: str | None, preprocessing: str | None, declared: list[Any], measured: int | None) -> Description:
    """Describe one env. Each declared skip is a number, or a range to draw from."""
    skips = [range(*each) if isinstance(each, tuple) else [each] for each in declared if isinstance(each, int | tuple)]
    skips = [each for each in skips if each[-1] > 1]
    words = [f"{each[0]} to {each[-1]}" if len(each) > 1 else f"{each[0]}" for each in skips]
    if len(skips) > 1 or (skips and (measured or 0) > skips[0][-1]):
        second = f"another of {words[1]}" if len(skips) > 1 else f"a wrapper that makes a step {measured} frames long"
        raise SettingError(
            f"The env skips frames twice: it has a frame skip of {words[0]}, and {second}. "
            "Make the emulator with frameskip=1, or leave out the wrapper's skip."
        )
    skip = words[0] if words else measured and str(measured)
    known = {"game": rom and game_name(rom), "preprocessing": preprocessing, "frame_skip": skip}
    return {key: value for key, value in known.items() if value}


class SkipMeter:
    """A user's own wrapper may skip frames without saying so. The emulator's count over one step shows it."""

    def __init__(self, check: Callable[[int], object] | None = None) -> None:
        self.skip: int | None = None
        self._check = check
        self._last: int | None = None

    def see(self, frame_number: int | None = None, interrupted: bool = True) -> None:
        """A step is `interrupted` if an episode or a stack starts or ends in it."""
        last, self._last = self._last, None if interrupted or frame_number is None else int(frame_number)
        if self.skip is None and last is not None and self._last is not None and self._last > last:
            if self._check:
                self._check(self._last - last)
            self.skip = self._last - last
