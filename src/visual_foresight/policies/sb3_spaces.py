"""The observations that a Stable-Baselines3 policy takes, and the way from our form of them to its own."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.spec import Layout, is_image, readings

WRAP_IT = "Pass a function that turns pixels in [0, 1] into the model's input and returns the scores of its actions."
KINDS = "Box, Discrete, MultiDiscrete or MultiBinary"
# A key and its space, as a dict or an OrderedDict prints them.
PRINTED_ENTRY = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")[:,] (\w*)(?:\(((?:[^()]|\([^()]*\))*)\))?""")


class Space(NamedTuple):
    """What matters of a Gymnasium space. Only a Box has bounds, and only a one-hot space has `classes`."""

    shape: tuple[int, ...]
    dtype: str = "int64"
    lows: frozenset[float] = frozenset()
    highs: frozenset[float] = frozenset()
    classes: tuple[int, ...] = ()

    @property
    def is_camera(self) -> bool:
        """Whether we take it for one, in a Dict."""
        is_bytes = self.dtype == "uint8"
        is_unit = self.dtype.startswith("float") and min(self.lows) == 0 and max(self.highs) == 1
        return (is_bytes or is_unit) and is_image(self.shape, is_bytes)

    @property
    def is_sb3_image(self) -> bool:
        """Whether SB3 divides it by 255, unless `normalize_images` is off."""
        return len(self.shape) == 3 and self.dtype == "uint8" and self.lows == {0} and self.highs == {255}


class Cameras:
    """The cameras among the entries of a Dict. `name` is the model's, for messages."""

    def __init__(self, name: object, spaces: dict[str, Space]) -> None:
        self._spaces = spaces
        self._layouts = {key: _layout(name, key, each.shape) for key, each in spaces.items() if each.is_camera}
        for key, space in spaces.items():
            # Beside a camera, a depth map passes through. Pixels up to 255 must not: an env may give them as uint8.
            is_needed = not self._layouts or space.highs == {255}
            if is_needed and space.lows and not space.is_camera and is_image(space.shape, False):
                raise MismatchError(
                    f"{name} takes {key} as {space.dtype} from {min(space.lows):g} to {max(space.highs):g}, but a "
                    f"camera in a Dict is uint8, or floats from 0 to 1. VecNormalize may have scaled it. {WRAP_IT}"
                )
        if not self._layouts:
            entries = ", ".join(map(str, spaces))
            raise MismatchError(f"{name} has no image among its entries ({entries}); a pixel policy is needed.")

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        cameras = {key: each.stack_shape for key, each in self._layouts.items()}
        return {str(key): cameras.get(key, each.shape) for key, each in self._spaces.items()}

    def as_in_spaces(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The model's entries in its order, with each camera in the shape and on the scale of its space."""
        given = {key: obs[key] for key in self._spaces}
        for key, layout in self._layouts.items():
            batch, shape = given[key], layout.shape
            if layout.channels_last:
                batch = batch.reshape(-1, *shape[:-3], shape[-1], *shape[-3:-1])
                batch = batch.permute(*range(batch.ndim - 3), *(batch.ndim - each for each in (2, 1, 3)))
            elif len(shape) != 3:
                batch = batch.reshape(-1, *shape)
            given[key] = batch * 255 if self._spaces[key].dtype == "uint8" else batch
        return given


def live_space(name: str, space: Any) -> Space:
    kinds = {each.__name__ for each in type(space).__mro__}
    if "Box" in kinds:
        return Space(space.shape, str(space.dtype), frozenset(np.unique(space.low)), frozenset(np.unique(space.high)))
    if "MultiBinary" in kinds:
        return Space(space.shape)
    if kinds & {"Discrete", "MultiDiscrete"}:
        return Space(space.shape, classes=tuple(np.ravel(space.n if "Discrete" in kinds else space.nvec).tolist()))
    raise MismatchError(f"{name} takes {space}, which is not a {KINDS} space.")


def printed_spaces(name: object, printed: str) -> dict[str, Space]:
    """The entries of a Dict space, in its order, from its `spaces` as Python prints them."""
    spaces = {}
    for key, kind, arguments in PRINTED_ENTRY.findall(printed):
        if kind == "Box" and (box := re.fullmatch(r"([^,]+), ([^,]+), \((.*)\), (\w+)", arguments)):
            space = Space(_integers(box[3]), box[4], frozenset(numbers(box[1])), frozenset(numbers(box[2])))
        elif kind == "Discrete":
            space = Space((), classes=_integers(arguments)[:1])
        elif kind == "MultiDiscrete" and (sizes := re.match(r"\[[\d\s]+]", arguments)):
            space = Space((len(classes := _integers(sizes[0])),), classes=classes)
        elif kind == "MultiBinary":
            space = Space(_integers(arguments))
        else:
            raise MismatchError(f"{name} has the entry {key}, which cannot be read as a {KINDS} space.")
        spaces[ast.literal_eval(key)] = space
    return spaces


def numbers(printed: str) -> list[float]:
    """Those of an array as NumPy prints it."""
    words = re.sub(r"[][]|\.\.\.", " ", printed).split()
    return [float(word == "True" if word in ("True", "False") else word) for word in words]


def largest_pixel(name: object, space: Space) -> float:
    """The number that the model's env gave for a pixel that is 1 to us, where one image is the whole observation."""
    if space.dtype == "uint8":
        return 255
    if space.lows != {0} or space.highs not in ({1}, {255}):
        raise MismatchError(
            f"{name} takes {space.dtype} observations from {min(space.lows):g} to {max(space.highs):g}, not pixels "
            f"from 0 to 1 or from 0 to 255. A wrapper such as VecNormalize may have scaled them. {WRAP_IT}"
        )
    return int(max(space.highs))


def _layout(name: object, key: str, shape: tuple[int, ...]) -> Layout:
    """Small frames can be read in two ways. A wrong guess gives another shape than the env's, except for a cube."""
    ways = readings(shape)
    if len({each.channels_last for each in ways}) > len({each.stack_shape for each in ways}):
        raise MismatchError(f"{name} takes {key} of shape {shape}, whose channels could be first or last. {WRAP_IT}")
    return min(ways, key=lambda each: each.frame_shape[1] != each.frame_shape[2])


def _integers(printed: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\b\d+", printed)))
