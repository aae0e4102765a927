"""What an environment shows and accepts, and the conversion to the one form used inside.

That form is a float32 batch in [0, 1] of shape (envs, stack * colours, height, width), oldest frame first.
The cameras of a Dict observation lie one below the other in it, and whatever they leave uncovered is black.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.errors import MismatchError, ObservationError, require_among
from visual_foresight.core.frames import Array, to_bytes

SMALLEST_SIDE, LARGEST_SIDE, DEEPEST_STACK, MOST_ACTIONS = 5, 1024, 15, 4096
USUAL_SIDE = 16  # a shorter axis is taken for a side only if there is no other way to read the shape
LAYOUTS = ("gray-first", "gray-last", "rgb-first", "rgb-last")  # the colours, and where the channels are

Bounds = tuple[tuple[float, float], ...]  # the lowest and highest value of each part of a continuous action


@dataclass(frozen=True)
class Entry:
    """One entry of a Dict observation."""

    path: tuple[str, ...]  # its keys, from the outermost in
    shape: tuple[int, ...]
    kind: str  # a camera's layout, or "float", "int" or "text"
    example: str = ""  # of a text

    def __post_init__(self) -> None:
        require_among("kind of entry", self.kind, (*LAYOUTS, "float", "int", "text"))
        object.__setattr__(self, "path", tuple(self.path))
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @cached_property
    def camera(self) -> "Layout":
        return Layout(self.shape, layout=self.kind)


@dataclass(frozen=True)
class Layout:
    """The shape of one observation, and how to read it. `layout` may be left out where the shape allows only one.

    Frames and colours share one axis, or there are four axes and the frames come first.
    A Dict observation has `entries`, and `shape` is then that of its cameras together.
    """

    shape: tuple[int, ...]
    layout: str = field(default="", kw_only=True)
    entries: tuple[Entry, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        entries = (Entry(**each) if isinstance(each, dict) else each for each in self.entries)
        object.__setattr__(self, "entries", tuple(entries))
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if not self.layout:
            object.__setattr__(self, "layout", _only(readings(self.shape)).layout)
        require_among("layout", self.layout, LAYOUTS)
        if not self._is_possible():
            raise _not_frames(self.shape, f" in the layout {self.layout}")
        if self.entries and (self.shape, self.layout) != _together(self.cameras):
            raise ObservationError(f"The cameras do not add up to the shape {self.shape}.")

    @staticmethod
    def of_entries(entries: Sequence[Entry]) -> "Layout":
        shape, layout = _together([each for each in entries if each.kind in LAYOUTS])
        return Layout(shape, layout=layout, entries=tuple(entries))

    @cached_property
    def cameras(self) -> tuple[Entry, ...]:
        """They are sorted, so that the order of a Dict does not matter. A plain image is one camera with no name."""
        found = sorted((each for each in self.entries if each.kind in LAYOUTS), key=lambda each: each.name)
        return tuple(found) or (Entry((), self.shape, self.layout),)

    @cached_property
    def others(self) -> tuple[Entry, ...]:
        """The entries that pass through to the policy."""
        return tuple(each for each in self.entries if each.kind not in LAYOUTS)

    def with_actions(self, actions: int, bounds: Bounds | None) -> "Spec":
        return Spec(self.shape, actions, bounds, layout=self.layout, entries=self.entries)

    @property
    def colours(self) -> int:
        return 3 if self.layout.startswith("rgb") else 1

    @property
    def stack(self) -> int:
        return self.stack_shape[0] // self.colours

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """The shape of one frame in the inner form."""
        return self.colours, *self.stack_shape[1:]

    @property
    def stack_shape(self) -> tuple[int, int, int]:
        """The shape of one observation in the inner form."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // (height * width), height, width

    def planes(self, observations: Array) -> Array:
        """A batch of observations in the inner shape, with its type unchanged."""
        if observations.shape[1:] != self.shape:
            raise ObservationError(f"Expected an observation of shape {self.shape}, got {observations.shape[1:]}.")
        return (np.moveaxis(observations, -1, -3) if self.channels_last else observations).reshape(
            -1, *self.stack_shape
        )

    def in_shape(self, shape: tuple[int, ...]) -> "Layout":
        """How the same frames lie in `shape`, which may have its channels on the other side, or only one frame."""
        if shape != self.shape:
            with suppress(ObservationError):
                for each in readings(shape):
                    if each.frame_shape == self.frame_shape and each.stack in (self.stack, 1):
                        return each
        return self

    def from_planes(self, planes: Array) -> Array:
        """The inverse of `planes`."""
        if not self.channels_last:
            return planes.reshape(-1, *self.shape)
        return np.moveaxis(planes.reshape(-1, *self.shape[:-3], self.shape[-1], *self.shape[-3:-1]), -3, -1)

    def from_batch(self, batch: Tensor, eight_bit: bool) -> Array:
        return self.from_planes(_pixels(batch, eight_bit))

    def frames_from_batch(self, batch: Tensor, eight_bit: bool) -> Array:
        """Single frames: (height, width) if gray, and else with the colours on the user's side."""
        frames = _pixels(batch, eight_bit)
        return frames[:, 0] if self.colours == 1 else np.moveaxis(frames, 1, -1) if self.channels_last else frames

    def follows(self, earlier: Array, later: Array) -> bool:
        """Whether one stack of planes is the other with a frame added."""
        return np.array_equal(later[: -self.colours], earlier[self.colours :])

    @property
    def channels_last(self) -> bool:
        return self.layout.endswith("last")

    def _is_possible(self) -> bool:
        if len(self.shape) not in ((3, 4) if self.channels_last else (2, 3, 4)) or min(self.shape) < 1:
            return False
        planes, *sides = self.stack_shape
        return (
            (len(self.shape) < 4 or self.shape[-1 if self.channels_last else 1] == self.colours)
            and planes % self.colours == 0
            and self.stack <= DEEPEST_STACK
            and (bool(self.entries) or all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in sides))
        )


@dataclass(frozen=True)
class Spec(Layout):
    """A layout, and the actions: how many there are, or with `bounds`, how many parts a continuous one has."""

    actions: int
    bounds: Bounds | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        fewest = 2 if self.bounds is None else 1
        if not fewest <= self.actions <= MOST_ACTIONS or self.actions % 1:
            raise MismatchError(f"There must be {fewest} to {MOST_ACTIONS} actions, not {self.actions}.")
        if self.bounds is not None:
            bounds = tuple((float(low), float(high)) for low, high in self.bounds)
            object.__setattr__(self, "bounds", bounds)
            if len(bounds) != self.actions or not all(-math.inf < low < high < math.inf for low, high in bounds):
                raise MismatchError(f"Each part of a continuous action needs a finite range, not {bounds}.")

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (self.actions,) if self.bounds else ()

    def no_actions(self, envs: int, device: torch.device) -> Tensor:
        """What stands for the last action at an episode's start."""
        return torch.zeros(envs, *self.action_shape, dtype=torch.float32 if self.bounds else torch.long, device=device)

    def of_stacks(self, stack_shape: tuple[int, ...]) -> "Spec":
        """The same actions and colours, with plain images of another inner shape."""
        return replace(self, shape=stack_shape, layout=self.layout.replace("last", "first"), entries=())

    def require_same(self, name: str, other: "Spec", other_name: str, any_stack: bool = False) -> None:
        """Raise unless the images and actions match. The layouts may differ, since the inner form does not."""
        ours, theirs = (actions_in_words(each.actions, bool(each.bounds)) for each in (self, other))
        if ours != theirs:
            raise MismatchError(f"The {name} has {ours}, but the {other_name} has {theirs}.")
        if self.bounds and other.bounds and not np.allclose(self.bounds, other.bounds):
            raise MismatchError(f"The {name} has actions within {self.bounds}, the {other_name} {other.bounds}.")
        if self.frame_shape != other.frame_shape or not (any_stack or self.stack == other.stack):
            raise MismatchError(
                f"The {name} has observations of shape {self.shape} ({self.layout}), "
                f"the {other_name} {other.shape} ({other.layout})."
            )
        own, others = ([(each.name, each.camera.frame_shape) for each in spec.cameras] for spec in (self, other))
        if len(own) == len(others) > 1 and own != others:
            raise MismatchError(f"The {name} has the cameras {dict(own)}, the {other_name} {dict(others)}.")


def actions_in_words(count: int, continuous: bool) -> str:
    return f"a continuous action of {count} parts" if continuous else f"{count} actions"


def readings(shape: Sequence[int]) -> list[Layout]:
    """Every layout that fits `shape`; there is at least one."""
    found = []
    for name in LAYOUTS:
        with suppress(ObservationError):
            found.append(Layout(tuple(shape), layout=name))
    if not found:
        raise _not_frames(tuple(shape))
    return [each for each in found if min(each.frame_shape[1:]) >= USUAL_SIDE] or found


def is_image(shape: Sequence[int], is_bytes: bool) -> bool:
    """Whether an array has the shape of frames. Only bytes with three axes may be as small as MiniGrid's 7x7."""
    try:
        return min(readings(shape)[0].frame_shape[1:]) >= USUAL_SIDE or (is_bytes and len(shape) > 2)
    except ObservationError:
        return False


def _together(cameras: Sequence[Entry]) -> tuple[tuple[int, ...], str]:
    """The shape and layout of the one image that holds these cameras."""
    if len(cameras) == 1:
        return cameras[0].shape, cameras[0].kind
    if len(stacks := {each.camera.stack for each in cameras}) > 1:
        depths = ", ".join(f"{each.name} has {each.camera.stack}" for each in cameras)
        raise MismatchError(f"All cameras must stack the same number of frames, but {depths}.")
    colours, heights, widths = zip(*(each.camera.frame_shape for each in cameras), strict=True)
    return (stacks.pop() * max(colours), sum(heights), max(widths)), "rgb-first" if 3 in colours else "gray-first"


def layout_seen_in(observations: Sequence[Array]) -> Layout:
    """Tells three gray frames from one in colour, by how the planes of successive observations move up."""
    candidates = readings(observations[0].shape)
    if any(not np.array_equal(each, observations[0]) for each in observations):
        fitting = [each for each in candidates if _moves_up(each, observations)]
        candidates = [each for each in fitting if each.stack > 1] or fitting or candidates
    return _only(candidates)


def _moves_up(layout: Layout, observations: Sequence[Array]) -> bool:
    return all(layout.follows(*pair) for pair in pairwise(layout.planes(np.stack(observations))))


def _only(candidates: list[Layout]) -> Layout:
    if len(candidates) > 1:
        ways = " or ".join(f"{each.layout} (a stack of {each.stack})" for each in candidates)
        raise ObservationError(f"Observations of shape {candidates[0].shape} could be {ways}. Say which with `layout`.")
    return candidates[0]


def _not_frames(shape: tuple[int, ...], manner: str = "") -> ObservationError:
    return ObservationError(
        f"An observation of shape {shape} is not a stack of frames{manner}. Expected up to {DEEPEST_STACK} gray or RGB "
        f"frames, with sides of {SMALLEST_SIDE} to {LARGEST_SIDE} pixels."
    )


def _pixels(batch: Tensor, eight_bit: bool) -> Array:
    return to_bytes(batch) if eight_bit else batch.detach().cpu().numpy().copy()
