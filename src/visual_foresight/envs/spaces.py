"""From Gymnasium's spaces to a spec."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from visual_foresight.core.errors import ForesightWarning, MismatchError
from visual_foresight.core.observations import entry_of
from visual_foresight.core.spec import LAYOUTS, Bounds, Entry, Layout, Spec, is_image, layout_seen_in, readings

Env = gym.Env[Any, Any]
Space = gym.Space[Any]

WATCHED_STEPS = 30
PIXELS = "uint8 pixels, or floats from 0 to 1"
ADD_PIXELS = "gymnasium.wrappers.AddRenderObservation gives them."


def holds_pixels(space: Space) -> bool:
    if not isinstance(space, gym.spaces.Box):
        return False
    return space.dtype == np.uint8 or (space.low.dtype.kind == "f" and space.low.min() == 0 and space.high.max() == 1)


def layout_of(space: Space, choose: Callable[[Entry, list[Layout]], str]) -> Layout:
    """An observation space's layout. `choose` names that of a camera, given the ways to read its shape."""
    if isinstance(space, gym.spaces.Dict):
        entries = list(_entries(space, (), choose))
        if not any(each.kind in LAYOUTS for each in entries):
            raise MismatchError(f"No entry of the env's observations holds {PIXELS}: {space}. {ADD_PIXELS}")
        return Layout.of_entries(entries)
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
        raise MismatchError(f"The env shows vectors of {space.shape[0]}, and a guard needs {PIXELS}. {ADD_PIXELS}")
    if not holds_pixels(space):
        raise MismatchError(f"The env must show {PIXELS}, but its observation space is {space}.")
    shape = space.shape or ()
    return Layout(shape, layout=choose(Entry((), shape, "int"), readings(shape)))


def _entries(space: Space, path: tuple[str, ...], choose: Callable[[Entry, list[Layout]], str]) -> Iterator[Entry]:
    if isinstance(space, gym.spaces.Dict):
        for key, inner in space.items():
            yield from _entries(inner, (*path, key), choose)
        return
    if space.shape is None or space.dtype is None or space.dtype.kind not in "biuf":
        own = copy.deepcopy(space)  # seeding would disturb the user's own samples
        own.seed(0)
        if not isinstance(example := own.sample(), str):
            raise MismatchError(f"The entry {'.'.join(path)} is {space}. Only images, numbers and text are supported.")
        yield Entry(path, (), "text", example)
        return
    entry = Entry(path, space.shape, "float" if space.dtype.kind == "f" else "int")
    if is_image(entry.shape, space.dtype == np.uint8):
        if holds_pixels(space):
            entry = Entry(path, entry.shape, choose(entry, readings(entry.shape)))
        else:
            message = f"{entry.name} has the shape of an image but does not hold {PIXELS}: {space}."
            warnings.warn(f"{message} It is neither guarded nor attacked.", ForesightWarning, stacklevel=1)
    yield entry


def actions_of(space: Space) -> tuple[int, Bounds | None]:
    if isinstance(space, gym.spaces.Discrete) and space.start == 0:
        return int(space.n), None
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 1:
        return space.shape[0], tuple(zip(space.low.tolist(), space.high.tolist(), strict=True))
    raise MismatchError(f"Actions must be Discrete from 0, or a Box with one axis, but the env has {space}.")


def spec_of(env: Env, layout: str | None = None) -> Spec:
    """An env's spec. If a shape leaves the layout open, a few steps are played to find it."""

    @cache
    def watched() -> list[Any]:
        seen, rng = [copy.deepcopy(env.reset(seed=0)[0])], np.random.default_rng(0)
        for _ in range(WATCHED_STEPS):
            observation, _, terminated, truncated, _ = env.step(random_action(*actions_of(env.action_space), rng))
            if terminated or truncated:
                break
            seen.append(copy.deepcopy(observation))
        return seen

    def choose(camera: Entry, ways: list[Layout]) -> str:
        return declared_layout(camera, ways, layout, env) or (
            layout_seen_in([np.asarray(entry_of(each, camera)) for each in watched()]).layout
        )

    return layout_of(env.observation_space, choose).with_actions(*actions_of(env.action_space))


def declared_layout(camera: Entry, ways: list[Layout], layout: str | None, env: Any) -> str | None:
    """A camera's layout, if its shape, the user or the env says it. In a Dict, `layout` is for the cameras in doubt."""
    if layout and (not camera.path or len(ways) > 1):
        return layout
    said = [each for each in ways if len(ways) == 1 or each.layout == getattr(env, "metadata", {}).get("layout")]
    return said[0].layout if said else None


def random_action(count: int, bounds: Bounds | None, rng: np.random.Generator) -> Any:
    return rng.uniform(*np.transpose(bounds)).astype(np.float32) if bounds else int(rng.integers(count))
