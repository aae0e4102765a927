"""Observations as envs give them and as networks take them, to and from the inner form.

Inside, an observation is one batch of images, and a tuple with a batch for each other entry of a Dict.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.errors import ObservationError
from visual_foresight.core.frames import Array, as_array, unit_array
from visual_foresight.core.spec import Entry, Layout

Others = tuple[Tensor, ...]

TEXT_BYTES = 512  # a text travels as bytes, so that it is batched, restarted and recorded like any other entry
TYPES = {"float": "<f4", "int": "<i8", "text": "u1"}


def entry_of(obs: Any, entry: Entry) -> Any:
    for key in entry.path:
        if not isinstance(obs, Mapping) or key not in obs:
            given = f"only {', '.join(map(str, obs))}" if isinstance(obs, Mapping) else f"a {type(obs).__name__}"
            raise ObservationError(f"Expected a Dict observation with the entry {entry.name}, got {given}.")
        obs = obs[key]
    return obs


def with_entries(obs: Any, entries: Iterable[Entry], values: Iterable[Any]) -> Any:
    """A copy of `obs` with these entries set. A plain image is replaced as a whole."""

    def put(inner: Any, path: tuple[str, ...], value: Any) -> Any:
        return {**(inner or {}), path[0]: put((inner or {}).get(path[0]), path[1:], value)} if path else value

    for entry, value in zip(entries, values, strict=True):
        obs = put(obs, entry.path, value)
    return obs


def map_entries(change: Callable[..., Any], *observations: Any) -> Any:
    if isinstance(first := observations[0], Mapping):
        return {key: map_entries(change, *(each[key] for each in observations)) for key in first}
    return change(*observations)


def row_of(batch: Any, index: int) -> Any:
    return map_entries(lambda rows: rows[index], batch)


def stored_shape(entry: Entry) -> tuple[int, ...]:
    return (TEXT_BYTES,) if entry.kind == "text" else entry.shape


def encoded(entry: Entry, value: Any) -> Array:
    """One value of an entry that is no camera."""
    if entry.kind == "text":
        if len(text := str(value).encode()) > TEXT_BYTES:
            raise ObservationError(f"The text {entry.name} has {len(text):,} bytes, and the limit is {TEXT_BYTES}.")
        return np.frombuffer(text.ljust(TEXT_BYTES, b"\0"), np.uint8).copy()
    if (array := as_array(value)).shape != entry.shape or array.dtype.kind not in "biuf":
        raise ObservationError(
            f"{entry.name} must be numbers of shape {entry.shape}, not {array.dtype} of {array.shape}."
        )
    return array.astype(TYPES[entry.kind])


def decoded(entry: Entry, rows: Any) -> Any:
    """A batch of an entry as a network takes it: a tensor, or a list of strings."""
    return [bytes(row).rstrip(b"\0").decode() for row in rows.tolist()] if entry.kind == "text" else rows


def placeholder(entry: Entry) -> Any:
    """A value for an entry where only the images matter. Floats are not 0, which a network might divide by."""
    return entry.example if entry.kind == "text" else np.full(entry.shape, 0.5).astype(TYPES[entry.kind])


def placeholders(layout: Layout, envs: int, device: torch.device) -> Others:
    return as_others([[encoded(each, placeholder(each)) for each in layout.others]] * envs, device)


def as_others(rows: Sequence[Sequence[Array]], device: torch.device) -> Others:
    """From each env's encoded entries to one batch for each entry."""
    return tuple(torch.from_numpy(np.stack(column)).to(device) for column in zip(*rows, strict=True))


def split(layout: Layout, obs: Any) -> tuple[Array, list[Array]]:
    """An env's observation as planes, of bytes unless a camera gives floats, and its other entries."""
    parts = [each.camera.planes(as_array(entry_of(obs, each))[None]) for each in layout.cameras]
    if any(each.dtype != np.uint8 for each in parts):
        parts = list(map(unit_array, parts))
    planes = (
        parts[0] if len(parts) == 1 else from_cameras(layout, [torch.tensor(each.copy()) for each in parts]).numpy()
    )
    return planes[0].copy(), [encoded(each, entry_of(obs, each)) for each in layout.others]


def unsplit(layout: Layout, planes: Array, others: Sequence[Array]) -> Any:
    """The inverse of `split`."""
    parts = zip(layout.cameras, by_camera(layout, torch.from_numpy(planes[None])), strict=True)
    images = [each.camera.from_planes(part.numpy())[0] for each, part in parts]
    values = [decoded(each, value[None])[0] for each, value in zip(layout.others, others, strict=True)]
    return with_entries(None, (*layout.cameras, *layout.others), (*images, *values))


def network_input(layout: Layout, images: Tensor, others: Others) -> Any:
    """What policies and defences take: the images, or a dict with a batch for each entry."""
    if not layout.entries:
        return images
    others = others or placeholders(layout, len(images), images.device)
    values = [decoded(each, rows.clone()) for each, rows in zip(layout.others, others, strict=True)]
    # The entries get the env's order, since a network may join them in the order in which they come.
    ordered = with_entries(None, layout.entries, [None] * len(layout.entries))
    return with_entries(ordered, (*layout.cameras, *layout.others), (*by_camera(layout, images), *values))


def images_of(layout: Layout, given: Any) -> Tensor:
    """The images of what `network_input` returns."""
    return from_cameras(layout, [torch.as_tensor(entry_of(given, each)) for each in layout.cameras])
