"""From Gymnasium's spaces to a spec."""

from typing import Any

import gymnasium as gym
import numpy as np

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.spec import Bounds, Spec, layout_seen_in, readings

Env = gym.Env[Any, Any]
Space = gym.Space[Any]

WATCHED_STEPS = 30


def pixel_shape(space: Space) -> tuple[int, ...]:
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
        raise MismatchError(
            f"The env shows vectors of {space.shape[0]}, and a guard needs uint8 pixels. "
            "gymnasium.wrappers.AddRenderObservation gives them."
        )
    if not isinstance(space, gym.spaces.Box) or space.dtype != np.uint8:
        raise MismatchError(f"The env must show uint8 pixels, but its observation space is {space}.")
    return space.shape


def actions_of(space: Space) -> tuple[int, Bounds | None]:
    if isinstance(space, gym.spaces.Discrete) and space.start == 0:
        return int(space.n), None
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
        return space.shape[0], tuple(zip(space.low.tolist(), space.high.tolist(), strict=True))
    raise MismatchError(f"Actions must be Discrete from 0, or a Box with one axis, but the env has {space}.")


def spec_of(env: Env, layout: str | None = None) -> Spec:
    """An env's spec. If the shape leaves the layout open, a few steps are played to find it."""
    shape, (count, bounds) = pixel_shape(env.observation_space), actions_of(env.action_space)
    if not layout and len(readings(shape)) > 1:
        seen, rng = [np.array(env.reset(seed=0)[0])], np.random.default_rng(0)
        for _ in range(WATCHED_STEPS):
            observation, _, terminated, truncated, _ = env.step(random_action(count, bounds, rng))
            if terminated or truncated:
                break
            seen.append(np.array(observation))
        layout = layout_seen_in(seen).layout
    return Spec(shape, count, bounds, layout=layout or "")


def random_action(count: int, bounds: Bounds | None, rng: np.random.Generator) -> Any:
    return rng.uniform(*np.transpose(bounds)).astype(np.float32) if bounds else int(rng.integers(count))
