"""What is usual for a camera, as calibration found it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.files import Header
from visual_foresight.core.scaling import reduction_for
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.camera.optics import Pose

STEADY_LEVELS = 6  # a pixel that is usually off by this much counts half
EDGE_LEVELS, FLAT_SHARE = 30, 0.1
MAPS = 5
CONCERNS = ("fault", "unexplained", "size", "harm", "aim")  # the kinds of evidence that can open an incident


class Scene(NamedTuple):
    """One camera's clean frames, pixel by pixel, at the reduced size if they are large."""

    usual: Tensor
    lowest: Tensor
    highest: Tensor
    steadiness: Tensor  # from 0 to 1: how closely the pixel keeps to `usual`
    predictability: Tensor  # and to its prediction
    stress: Tensor  # what its misfit counts for. A moved camera shows at the edges, which are few.

    @classmethod
    def from_levels(cls, maps: Tensor) -> "Scene":
        """`maps` holds the first three fields, and the usual distances from `usual` and from the prediction."""
        edges = functional.max_pool2d(maps[:1], 3, 1, 1) + functional.max_pool2d(-maps[:1], 3, 1, 1) > EDGE_LEVELS
        weights = 1 / (1 + (maps[3:, None] / STEADY_LEVELS).square())
        return cls(
            maps[0, None] / 255, maps[1, None] / 255, maps[2, None] / 255, weights[0], weights[1], FLAT_SHARE + edges
        )


@dataclass(frozen=True, eq=False)
class Norms:
    """Each limit lies above what clean play reached. A tuple has an entry for each camera."""

    maps: tuple[Tensor, ...]  # bytes, as `Scene.from_levels` takes them
    noise: tuple[float, ...]  # the standard deviation, in gray levels
    surprise: tuple[float, ...]  # a misfit to the prediction that few clean frames pass
    misfits: tuple[tuple[float, ...], ...]  # to the prediction and to the scene, past which an alignment is sought
    slight: tuple[tuple[float, ...], ...]  # for each part of a pose, a size that clean play suggested too
    foreign: tuple[float, ...]  # solid spots that are unlike the scene
    repeats: tuple[float, ...]  # of one frame, in a row
    missed: tuple[float, ...]  # motion that was predicted in those steps
    blank: tuple[float, ...]  # above 0 if clean play has frames with no contrast
    pauses: int = 0  # repeats after which the world itself goes on, which looks like the start of a delay
    skips: int = 0  # repeats after which the picture catches up
    delay: float = math.inf  # evidence for another delay
    unrelated: float = math.inf  # evidence that frames do not follow the actions
    replay: float = math.inf  # steps that repeat an earlier stretch
    horizon: int = 0  # steps for which predicting is worth more than the stale frame
    looks_ahead: bool = True  # under a delay; not if that was seen to lower the score
    delay_steps: float | None = None  # roughly how long a delay takes to find from the actions; None if too long
    effect: float = 0.0  # how far restoring a clean frame moves the policy's outputs
    tolerances: tuple[float, ...] = ()  # of each kind of concern, from harmless changes
    restored_levels: float = 0  # a change of exposure within these is left to the restoration
    learning: bool = False  # faults are looked for, but none is acted on

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Norms) and self.to_header() == other.to_header()
        return is_alike and all(map(torch.equal, self.maps, cast(Norms, other).maps))

    def to_header(self) -> Header:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name not in ("maps", "learning")}

    def to_tensors(self) -> dict[str, Tensor]:
        return {str(camera): maps for camera, maps in enumerate(self.maps)}

    @classmethod
    def from_stored(cls, header: Header, tensors: Mapping[str, Tensor], spec: Spec) -> "Norms":
        cameras, factor = len(spec.cameras), reduction_for(spec)
        maps = tuple(tensors[str(each)] for each in range(cameras))
        for each, entry in zip(maps, spec.cameras, strict=True):
            colours, height, width = entry.camera.frame_shape
            if each.shape != (MAPS, colours, -(-height // factor), -(-width // factor)):
                raise ValueError("its scene does not fit its spec")
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
            ("noise", "surprise", "foreign", "repeats", "missed", "blank"), (cameras,)
        )
        shapes |= {"misfits": (cameras, 2), "slight": (cameras, len(Pose._fields)), "tolerances": (len(CONCERNS),)}
        values: Header = {name: _numbers(header[name], shape) for name, shape in shapes.items()}
        values |= {name: float(header[name]) for name in ("delay", "unrelated", "replay", "effect")}
        values |= {name: int(header[name]) for name in ("pauses", "skips", "horizon")}
        values["restored_levels"] = float(header.get("restored_levels", 0))
        return cls(maps, **values, looks_ahead=bool(header["looks_ahead"]), delay_steps=header["delay_steps"])


def _numbers(values: Any, shape: tuple[int, ...]) -> Any:
    if shape and len(values) != shape[0]:
        raise ValueError("the norms of its cameras do not fit its spec")
    return tuple(_numbers(each, shape[1:]) for each in values) if shape else float(values)


@lru_cache(maxsize=16)
def scene_of(maps: Tensor, device: torch.device) -> Scene:
    return Scene.from_levels(maps.to(device).float())
