"""One observation that comes with no env to describe it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.errors import ObservationError
from visual_foresight.core.frames import as_array, refuse_byte_scale, to_unit
from visual_foresight.core.observations import Others, as_others, split
from visual_foresight.core.spec import LAYOUTS, Entry, Layout, is_image, readings


def single_input(obs: Any, input_shape: tuple[int, ...] | None, device: torch.device) -> tuple[Layout, Tensor, Others]:
    """The observation's layout, and the observation as a batch of one."""
    if isinstance(obs, Mapping):
        entries = list(_entries(obs, ()))
        if not any(each.kind in LAYOUTS for each in entries):
            raise ObservationError(f"None of the entries {', '.join(map(str, obs))} is an image.")
        layout = Layout.of_entries(entries)
    else:
        layout = _layout_of(as_array(obs).shape, input_shape)
    planes, others = split(layout, obs)
    if planes.dtype.kind == "f":
        refuse_byte_scale(planes)
        if not np.isfinite(planes).all():
            raise ObservationError("The observation holds NaN or infinite pixels.")
    return layout, to_unit(planes[None], device), as_others([others], device)


def _entries(obs: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[Entry]:
    for key, value in obs.items():
        if isinstance(value, Mapping):
            yield from _entries(value, (*path, key))
        elif isinstance(value, str):
            yield Entry((*path, key), (), "text")
        else:
            array = as_array(value)
            is_float, is_bytes = array.dtype.kind == "f", array.dtype == np.uint8
            if (is_float or is_bytes) and is_image(array.shape, is_bytes):
                yield Entry((*path, key), array.shape, _layout_of(array.shape, None).layout)
            else:
                yield Entry((*path, key), array.shape, "float" if is_float else "int")


def _layout_of(shape: tuple[int, ...], input_shape: tuple[int, ...] | None) -> Layout:
    """Only the place of the channels matters to a policy. Three of them are taken for colours."""
    candidates = [each for each in readings(shape) if input_shape in (None, each.stack_shape)]
    if not candidates:
        raise ObservationError(f"Expected an observation of shape {input_shape}, got {shape}.")
    if len({each.channels_last for each in candidates}) > 1:
        raise ObservationError(f"The channels of an observation of shape {shape} could be first or last.")
    return candidates[-1]
