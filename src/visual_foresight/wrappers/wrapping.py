"""One function to guard and one to attack, for every kind of env."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.errors import SettingError
from visual_foresight.core.spec import Entry, Layout, Spec
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.describing import SkipMeter, describe_atari
from visual_foresight.envs.spaces import actions_of, declared_layout, layout_of
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.wrappers.gymnasium_envs import TransformedEnv, TransformedVectorEnv
from visual_foresight.wrappers.transforms import AttackTransform, GuardTransform, Transform


def guard_env(env: Any, guard: Guard) -> Any:
    """Put a guard around an env, so that your own loop and policy run unchanged.

    Args:
        env: A Gymnasium env or vector env, or an SB3 `VecEnv`.
        guard: The guard. The wrapper keeps a history of its own.

    Returns:
        An env of the same kind that shows the repaired frames. Each `info` gains `alarm`, `incident`, `guard_score`,
        `cause`, `cause_size` and `cause_message`.

    Example:
        >>> env = vf.guard_env(vf.make_atari("Pong"), vf.Guard.load("zoo:pong"))
        >>> env.reset(seed=0)[1]["incident"]
        False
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
    """Put an attacker around an env.

    Args:
        env: A Gymnasium env or vector env, or an SB3 `VecEnv`.
        policy: The attack's victim, as `load_policy` takes it.
        attacker: What perturbs the frames. Its epsilon must be a whole number of gray levels.
        guard: The guard that will be wrapped around the result. An aware attacker needs it.
        layout: Where the channels are, if the shape leaves it open.
        seed: The seed of the attacker's random choices.

    Returns:
        An env of the same kind that shows the attacked frames. Each `info` gains `attacked`.

    Example:
        >>> env = vf.attack_env(vf.make_atari("Pong"), "zoo:pong", vf.Attacker("fgsm", "8/255"))
        >>> env.reset(seed=0)[1]["attacked"]
        True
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

    def choose(camera: Entry, ways: list[Layout]) -> str:
        if guard and not layout:
            known = [each.camera for each in guard.file.spec.cameras]
            return max(ways, key=lambda way: any(way.frame_shape == each.frame_shape for each in known)).layout
        return declared_layout(camera, ways, layout, env) or Layout(camera.shape).layout

    found = layout_of(getattr(env, f"{prefix}observation_space"), choose)
    return found.with_actions(*actions_of(getattr(env, f"{prefix}action_space")))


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
