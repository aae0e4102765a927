"""A caller's observations, step after step, to the inner form and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.errors import ObservationError
from visual_foresight.core.frames import as_array, refuse_byte_scale, remembering, unit_array
from visual_foresight.core.observations import (
    Others,
    as_others,
    encoded,
    entry_of,
    map_entries,
    placeholder,
    with_entries,
)
from visual_foresight.core.spec import Layout


class Converter:
    """Takes a caller's observations in, and hands images back in the layout and type in which they came.

    A lost image becomes NaN. Where single frames come and the policy takes a stack, it keeps the stack.
    """

    def __init__(self, layout: Layout, envs: int, device: torch.device) -> None:
        self._layout, self._envs, self._device = layout, envs, device
        self._forms = [(each.camera, True) for each in layout.cameras]  # the layout, and whether it holds bytes
        self.restart()

    def restart(self) -> None:
        self._passing = [with_entries({}, self._layout.others, map(placeholder, self._layout.others))] * self._envs
        self._stacks: Tensor | None = None
        self._seen_a_frame = False

    def inward(self, obs: Any, started: Tensor) -> tuple[Tensor, Others]:
        """Convert a batch or a list of observations. `started` is false for the envs that begin an episode."""
        layout, rows = self._layout, self._rows(obs)
        stacks = from_cameras(layout, [self._camera(place, rows, started) for place in range(len(layout.cameras))])
        self._stacks = stacks
        if not layout.entries:
            return stacks, ()
        # Where the whole observation is lost, the other entries keep their last values.
        self._passing = [last if row is None else row for row, last in zip(rows, self._passing, strict=True)]
        others = [[encoded(each, entry_of(row, each)) for each in layout.others] for row in self._passing]
        return stacks, as_others(others, self._device)

    def outward(self, stacks: Tensor) -> Any:
        """The last observations, as a batch with these images. The images also replace what was lost."""
        images = [
            form.from_batch(part[:, -form.stack_shape[0] :], is_bytes)
            for part, (form, is_bytes) in zip(by_camera(self._layout, stacks), self._forms, strict=True)
        ]
        if self._stacks is not None and any(form.stack < self._layout.stack for form, _ in self._forms):
            self._stacks = torch.where(self._stacks.isfinite(), self._stacks, stacks)
        if not self._layout.entries:
            return images[0]
        rows = (with_entries(row, self._layout.cameras, [None] * len(images)) for row in self._passing)
        return with_entries(map_entries(_batched, *rows), self._layout.cameras, images)

    def frames(self, frames: Tensor) -> Any:
        """A batch of single frames, or a dict with one for each camera."""
        parts = zip(by_camera(self._layout, frames), self._forms, strict=True)
        return with_entries(
            None, self._layout.cameras, [form.frames_from_batch(part, is_bytes) for part, (form, is_bytes) in parts]
        )

    def _rows(self, obs: Any) -> Any:
        if isinstance(obs, Mapping):
            try:
                return [
                    map_entries(lambda rows, env=env: None if rows is None else self._counted(rows)[env], obs)
                    for env in range(self._envs)
                ]
            except TypeError as error:
                raise ObservationError("Each entry of a batch of observations needs one row for each env.") from error
        obs = [None] * self._envs if obs is None else obs
        return self._counted(obs if isinstance(obs, list | tuple) else np.atleast_1d(as_array(obs)))

    def _counted(self, rows: Any) -> Any:
        if len(rows) != self._envs:
            raise ObservationError(f"Expected observations of {self._envs} envs, got {len(rows)}.")
        return rows

    def _camera(self, place: int, rows: Sequence[Any], started: Tensor) -> Tensor:
        entry = self._layout.cameras[place]
        images = [None if row is None else entry_of(row, entry) for row in rows]
        if any(isinstance(each, Mapping) for each in images):
            raise ObservationError(f"Expected an image of shape {entry.shape}, got a dict.")
        given = {env: as_array(each) for env, each in enumerate(images) if each is not None}
        for image in given.values():
            self._forms[place] = entry.camera.in_shape(image.shape), image.dtype == np.uint8
        form = self._forms[place][0]
        planes = np.full((self._envs, *form.stack_shape), np.nan, np.float32)
        for env, image in given.items():
            own = form if image.shape == form.shape else form.in_shape(image.shape)
            planes[env] = unit_array((own if own.stack == form.stack else form).planes(image[None]))[0]
            if not self._seen_a_frame:
                refuse_byte_scale(planes[env])
        self._seen_a_frame |= bool(given) and place == len(self._forms) - 1
        batch = torch.from_numpy(planes).to(self._device)
        if form.stack == self._layout.stack:
            return batch
        padded = batch.repeat(1, self._layout.stack, 1, 1)
        if self._stacks is None:
            return padded
        return remembering(by_camera(self._layout, self._stacks)[place], batch, started)


def _batched(*values: Any) -> Any:
    return np.stack(values) if all(isinstance(each, np.ndarray | np.generic) for each in values) else values
