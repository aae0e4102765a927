"""Each camera's part of a batch in the inner form. A plain image is a single camera, which has all of it."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.errors import require_among
from visual_foresight.core.spec import Layout


def by_camera(layout: Layout, batch: Tensor) -> list[Tensor]:
    """Cut a batch of frames or stacks into one batch for each camera."""
    if len(layout.cameras) == 1:
        return [batch]
    shapes = [each.camera.frame_shape for each in layout.cameras]
    bands = batch.unflatten(1, (-1, layout.colours)).split([height for _, height, _ in shapes], dim=3)
    return [
        band[:, :, :colours, :, :width].flatten(1, 2) for band, (colours, _, width) in zip(bands, shapes, strict=True)
    ]


def from_cameras(layout: Layout, batches: Sequence[Tensor]) -> Tensor:
    """The inverse of `by_camera`."""
    if len(batches) == 1:
        return batches[0]
    bands = []
    for batch, entry in zip(batches, layout.cameras, strict=True):
        colours, _, width = entry.camera.frame_shape
        padding = (0, layout.frame_shape[2] - width, 0, 0, 0, layout.colours - colours)
        bands.append(functional.pad(batch.unflatten(1, (-1, colours)), padding))
    return torch.cat(bands, dim=3).flatten(1, 2)


@lru_cache(maxsize=8)
def covered(layout: Layout, camera: str | None, device: torch.device) -> Tensor | None:
    """Which pixels of a frame belong to the named camera, or to any camera. It is None if they all do."""
    if camera is not None:
        require_among("camera", camera, [each.name for each in layout.cameras if each.path])
    parts = [torch.full((1, *each.camera.frame_shape), camera in (None, each.name)) for each in layout.cameras]
    mask = from_cameras(layout, parts)
    return None if mask.all() else mask.to(device)
