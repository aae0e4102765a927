"""What is normal for a robot's cameras, in a file."""

from dataclasses import dataclass

import numpy as np
import torch

from visual_foresight.core.files import (
    Header,
    StrPath,
    header_of,
    load_tensors,
    open_tensors,
    prefixed,
    reading,
    save_tensors,
    under,
)
from visual_foresight.inspection.judging import Normal
from visual_foresight.inspection.motion import Timing
from visual_foresight.inspection.pictures import reduced_size
from visual_foresight.inspection.signs import FLOORS
from visual_foresight.inspection.takes import FLOW_CELLS, Take

KIND = "camera guard"


@dataclass(frozen=True, eq=False)
class Cameras:
    normals: dict[str, Normal]
    sizes: dict[str, tuple[int, int]]  # each one's height and width
    action_keys: list[str]
    action_size: int
    source: Header  # the dataset's name, and the counts of steps and incidents in its sample

    @property
    def uses_actions(self) -> bool:
        return any(each.timing for each in self.normals.values())

    def save(self, path: StrPath) -> None:
        cameras, tensors = [], dict[str, torch.Tensor]()
        for number, (name, normal) in enumerate(self.normals.items()):
            takes = [
                {"scale": each.scale, "punctual": each in normal.punctual, "strongest": normal.strongest[each]}
                for each in normal.sample
            ]
            learnt = {"timing": normal.timing and normal.timing._asdict(), "takes": takes}
            cameras.append({"name": name, "size": self.sizes[name], **normal.description, **learnt})
            for place, take in enumerate(normal.sample):
                arrays = {key: torch.tensor(each) for key, each in vars(take).items() if isinstance(each, np.ndarray)}
                tensors |= prefixed(f"{number}.{place}", arrays)
        actions = {"action_keys": self.action_keys, "action_size": self.action_size}
        save_tensors(path, KIND, {"source": self.source, **actions, "cameras": cameras}, tensors)

    @classmethod
    def load(cls, path: StrPath) -> "Cameras":
        header, tensors = load_tensors(path, KIND)
        normals, sizes = {}, {}
        with reading(path):
            action_size = int(header["action_size"])
            for number, camera in enumerate(header["cameras"]):
                name, (height, width) = str(camera.pop("name")), map(int, camera.pop("size"))
                timing, takes, sample = camera.pop("timing"), camera.pop("takes"), []
                for place, each in enumerate(takes):
                    arrays: Header = {key: value.numpy() for key, value in under(f"{number}.{place}", tensors).items()}
                    # No later episode has a negative index, so each is judged by the whole sample.
                    sample.append(
                        Take(-1, 0, name, float(each["scale"]), arrays.pop("actions", None), appearances=[], **arrays)
                    )
                    _require_shapes(sample[-1], height, width, action_size)
                punctual = [take for take, each in zip(sample, takes, strict=True) if each["punctual"]]
                normal = Normal(sample, camera["stated_frame_rate"], timing and Timing(**timing), punctual)
                normal.description, normal.strongest = camera, {}
                for take, each in zip(sample, takes, strict=True):
                    normal.strongest[take] = {kind: float(each["strongest"][kind]) for kind in FLOORS}
                normals[name], sizes[name] = normal, (height, width)
            return cls(normals, sizes, list(map(str, header["action_keys"])), action_size, dict(header["source"]))


def is_in(path: StrPath) -> bool:
    with open_tensors(path) as file:
        return bool(header_of(path, file)["format"] == KIND)


def _require_shapes(take: Take, height: int, width: int, action_size: int) -> None:
    frame, steps = (*reduced_size(height, width)[::-1], 3), len(take)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("usual", "lowest", "highest"), frame)
    shapes |= {"actions": (steps, action_size), "flow": (steps, 2 * FLOW_CELLS[0] * FLOW_CELLS[1]), "pose": (steps, 4)}
    for name, value in vars(take).items():
        if isinstance(value, np.ndarray) and value.shape != shapes.get(name, (steps,)):
            raise ValueError(f"its tensor {name} does not fit its header")
