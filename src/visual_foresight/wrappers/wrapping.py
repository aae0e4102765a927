"""One function to guard and one to attack, for every kind of env."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.errors import SettingError
from visual_foresight.core.spec import Spec, readings
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.describing import SkipMeter, describe_atari
from visual_foresight.envs.spaces import actions_of, pixel_shape
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.wrappers.gymnasium_envs import TransformedEnv, TransformedVectorEnv
from visual_foresight.wrappers.transforms import AttackTransform, GuardTransform, Transform


def guard_env(env: Any, guard: Guard) -> Any:
    """A Gymnasium env or vector env, or an SB3 `VecEnv`, that shows what the guard would have the policy act on.

    Each `info` gains `alarm`, `incident` and `guard_score`.
    """
    spec = _spec(env, guard, None)
    meter = _checked(env, spec, guard)
    return _wrapped(env, GuardTransform(guard, spec, _count(env)), meter)


def attack_env(
    env: Any,
    policy: PolicySource,
    attacker: Attacker,
    *,
    guard: Guard | None = None,
    layout: str | None = None,
    seed: int = 0,
) -> Any:
    """The same kinds of env, showing attacked frames. Each `info` gains `attacked`.

    An aware attacker needs the `guard` that will be wrapped around this env.
    """
    spec = _spec(env, guard, layout)
    meter = _checked(env, spec, guard)
    return _wrapped(env, AttackTransform(attacker, load_policy(policy), guard, spec, _count(env), seed), meter)


def _is_sb3(env: object) -> bool:
    return any(kind.__name__ == "VecEnv" and "stable_baselines3" in kind.__module__ for kind in type(env).__mro__)


def _count(env: Any) -> int:
    return 1 if isinstance(env, gym.Env) else int(env.num_envs)


def _spec(env: Any, guard: Guard | None, layout: str | None) -> Spec:
    if not isinstance(env, gym.Env | VectorEnv) and not _is_sb3(env):
        raise SettingError(f"A Gymnasium env or vector env, or an SB3 VecEnv, is needed, not a {type(env).__name__}.")
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    shape = pixel_shape(getattr(env, f"{prefix}observation_space"))
    if guard and not layout:
        layout = max(readings(shape), key=lambda each: each.frame_shape == guard.file.spec.frame_shape).layout
    return Spec(shape, *actions_of(getattr(env, f"{prefix}action_space")), layout=layout or "")


def _checked(env: Any, spec: Spec, guard: Guard | None) -> SkipMeter:
    """Refuse an env that does not fit. Its steps are the user's to take, so the meter checks again at the second."""

    def check(measured: int | None = None) -> bool:
        descriptions = describe_atari(env, measured)
        if guard:
            for description in descriptions:
                guard.require_fits(guard.policy, spec, description)
        return bool(descriptions)

    return SkipMeter(check if check() else None)


def _wrapped(env: Any, transform: Transform, meter: SkipMeter) -> Any:
    if isinstance(env, gym.Env):
        return TransformedEnv(env, transform, meter)
    if isinstance(env, VectorEnv):
        return TransformedVectorEnv(env, transform, meter)
    from visual_foresight.wrappers.sb3_envs import TransformedVecEnv

    return TransformedVecEnv(env, transform, meter)
