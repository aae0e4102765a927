"""Training examples from a recording. No window reaches into another episode."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.errors import SettingError
from visual_foresight.core.frames import Array, to_unit
from visual_foresight.core.observations import Others
from visual_foresight.core.scaling import reduced, shrunk_bytes
from visual_foresight.logs.recording import Recording

HELD_OUT_EVERY = 10


class Batch(NamedTuple):
    past: Tensor  # (count, history * colours, height, width)
    actions: Tensor  # (count, history + horizon - 1): the action after each frame but the last
    future: Tensor  # (count, horizon, colours, height, width)
    others: Others  # the entries that come with the first future frame


class Windows:
    """The frames to predict within some stretches of a recording, each with the past before it."""

    def __init__(
        self, recording: Recording, stretches: list[tuple[int, int, int]], shows_target: bool, factor: int
    ) -> None:
        """A stretch is (its episode's first step, the first step to predict, the step after the last).

        With `shows_target`, which is for an autoencoder, the past ends with the frame to predict.
        Frames are reduced by `factor`.
        """
        self._recording, self._shift, self._factor = recording, int(shows_target), factor
        self._episode_starts, self._firsts, self._ends = np.array(stretches, np.int64).reshape(-1, 3).T

    def count(self, horizon: int = 1) -> int:
        return int(self._counts(horizon).sum())

    def sample(self, count: int, horizon: int, rng: np.random.Generator) -> Array:
        """Indices for `batch`."""
        if not self.count(horizon):
            raise SettingError(f"No episode in {self._recording.folder} is long enough to train on. Record more steps.")
        return rng.integers(self.count(horizon), size=count)

    def spread(self, most: int) -> Array:
        """Evenly spaced indices for `batch`, at a horizon of 1."""
        return np.linspace(0, self.count() - 1, min(most, self.count())).astype(np.int64)

    def follows_on(self, indices: Array) -> Array:
        """Whether each index, at a horizon of 1, is in the same episode as the one before it."""
        return ~np.isin(indices, [0, *self._counts(1).cumsum()])

    def batch(self, indices: Array, history: int, horizon: int, device: torch.device) -> Batch:
        counts = self._counts(horizon)
        totals = counts.cumsum()
        stretch = np.searchsorted(totals, indices, side="right")
        targets = self._firsts[stretch] + indices - (totals - counts)[stretch]
        wanted = targets[:, None] + np.arange(-history, horizon)
        steps = np.maximum(wanted, self._episode_starts[stretch, None])
        frames = to_unit(self._frames(steps), device)
        taken = self._recording.steps["action"][steps]
        taken[wanted != steps] = 0
        actions = torch.from_numpy(taken[:, :-1]).to(
            device, torch.float32 if self._recording.spec.bounds else torch.long
        )
        others = tuple(torch.from_numpy(each).to(device) for each in self._recording.others(targets))
        return Batch(frames[:, self._shift : history + self._shift].flatten(1, 2), actions, frames[:, history:], others)

    def _frames(self, steps: Array) -> Array:
        """One window at a time, since reading a mapped file also brings in the pages around each frame."""
        frames = np.empty((*steps.shape, *reduced(self._recording.spec, self._factor).frame_shape), np.uint8)
        for place, window in enumerate(steps):
            frames[place] = shrunk_bytes(self._recording.frames[window], self._factor)
        return frames

    def _counts(self, horizon: int) -> Array:
        counts: Array = np.maximum(self._ends - self._firsts - horizon + 1, 0)
        return counts


def split(recording: Recording, shows_target: bool = False, factor: int = 1) -> tuple[Windows, Windows]:
    """Training and held-out windows: every tenth episode is held out, or the end of the only episode."""
    ends = np.cumsum([episode.steps for episode in recording.episodes]).tolist()
    episodes = [(start, start + 1, end) for start, end in zip([0, *ends], ends, strict=False)]
    if len(episodes) == 1:
        border = ends[0] - ends[0] // HELD_OUT_EVERY
        training, held_out = [(0, 1, border)], [(0, border, ends[0])]
    else:
        training, held_out = [g for i, g in enumerate(episodes) if i % HELD_OUT_EVERY], episodes[::HELD_OUT_EVERY]
    parts = Windows(recording, training, shows_target, factor), Windows(recording, held_out, shows_target, factor)
    if not all(part.count() for part in parts):
        raise SettingError(f"{recording.folder} holds {len(recording)} steps, too few to train on. Record more.")
    return parts
