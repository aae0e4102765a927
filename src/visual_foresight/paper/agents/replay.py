"""Prioritised n-step replay that lives in a file, so that it outlasts a killed run."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import writing
from visual_foresight.core.frames import Array

PRIORITY_FLOOR = 1e-3
ROWS_PER_BLOCK = 64


class Transitions(NamedTuple):
    slots: Array
    stacks: Array
    actions: Array
    returns: Array
    discounts: Array  # of the value of `later_stacks`; zero where the bootstrap ends
    later_stacks: Array
    chances: Array  # proportional to the chance of being drawn


class Replay:
    """A ring of rows, one for each step of all the envs. A frame is stored once.

    A row can be drawn once the `horizon` rows after it are written, so no return spans two runs.
    """

    def __init__(self, path: Path, capacity: int, envs: int, stack_shape: tuple[int, ...], horizon: int) -> None:
        self._depth, self._horizon = stack_shape[0], horizon
        self._rows = ROWS_PER_BLOCK * -(-capacity // (envs * ROWS_PER_BLOCK))
        table = (self._rows, envs)
        layout = np.dtype(
            [
                ("written", np.int64),
                ("priority", np.float32, table),
                ("reward", np.float32, table),
                ("action", np.uint8, table),
                ("age", np.uint8, table),
                ("stop", np.bool_, table),
            ]
        )
        self._tables, frames = _open_files(path, layout, (*table, *stack_shape[1:]))
        self._frames = np.asarray(frames)
        self._priority, self._reward, self._action, self._age, self._stop = (
            np.asarray(self._tables[name][0]) for name in ("priority", "reward", "action", "age", "stop")
        )
        self._blocks = self._priority.reshape(-1, ROWS_PER_BLOCK * envs)
        self._block_sums = self._blocks.sum(1, dtype=np.float64)
        self._top_priority = float(self._priority.max()) or 1.0
        self._written = self._first_row = int(self._tables["written"][0])

    def __len__(self) -> int:
        return int(min(self._written, self._rows) * self._priority.shape[1])

    def add(self, frames: Array, ages: Array, actions: Array, rewards: Array, stops: Array) -> None:
        """Add one row. `ages` counts steps since each episode began; `stops` marks those that end the bootstrap."""
        row = self._written % self._rows
        # Rows whose stacks reach back to the one being overwritten can no longer be drawn.
        self._set_rows((row + np.arange(self._depth)) % self._rows, 0.0)
        self._frames[row], self._age[row] = frames, np.minimum(ages, self._depth - 1)
        self._action[row], self._reward[row], self._stop[row] = actions, rewards, stops
        if self._written - self._horizon >= self._first_row:
            self._set_rows(np.array([(row - self._horizon) % self._rows]), self._top_priority)
        self._written += 1
        self._tables["written"][0] = self._written

    @property
    def ready(self) -> bool:
        return bool(self._block_sums.any())

    def sample(self, count: int, n_step: int, gamma: float, rng: np.random.Generator) -> Transitions:
        blocks = _draw(self._block_sums[None], (np.arange(count) + rng.random(count)) / count)
        slots = blocks * self._blocks.shape[1] + _draw(self._blocks[blocks], rng.random(count))
        rows, envs = np.divmod(slots, self._priority.shape[1])
        ahead = (rows[:, None] + np.arange(n_step)) % self._rows, envs[:, None]
        going = np.cumprod(~self._stop[ahead], axis=1)
        counted = np.concatenate([np.ones((count, 1)), going[:, :-1]], axis=1)
        returns = (self._reward[ahead] * counted * gamma ** np.arange(n_step)).sum(1)
        return Transitions(
            slots,
            self._stacks(rows, envs),
            self._action[rows, envs].astype(np.int64),
            returns.astype(np.float32),
            (going[:, -1] * gamma**n_step).astype(np.float32),
            self._stacks((rows + n_step) % self._rows, envs),
            self._priority[rows, envs],
        )

    def prioritise(self, slots: Array, errors: Array, exponent: float) -> None:
        priorities = (np.abs(errors) + PRIORITY_FLOOR) ** exponent
        self._priority.reshape(-1)[slots] = priorities
        # It decays, or one early outlier would set the priority of every new row for good.
        self._top_priority = max(0.999 * self._top_priority, float(priorities.max()))
        self._sum_blocks(slots // self._blocks.shape[1])

    def _stacks(self, rows: Array, envs: Array) -> Array:
        back = np.minimum(np.arange(self._depth - 1, -1, -1), self._age[rows, envs][:, None])
        stacks: Array = self._frames[(rows[:, None] - back) % self._rows, envs[:, None]]
        return stacks

    def _set_rows(self, rows: Array, priority: float) -> None:
        self._priority[rows] = priority
        self._sum_blocks(rows // ROWS_PER_BLOCK)

    def _sum_blocks(self, blocks: Array) -> None:
        self._block_sums[blocks] = self._blocks[blocks].sum(1, dtype=np.float64)


def _draw(weights: Array, uniform: Array) -> Array:
    """For each number in [0, 1), the index whose share of its row of `weights` holds it."""
    totals = weights.cumsum(1, dtype=np.float64)
    indices: Array = (totals <= np.minimum(uniform, 1 - 1e-12)[:, None] * totals[:, -1:]).sum(1)
    return indices


def _open_files(folder: Path, layout: np.dtype[Any], frames_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The stored tables and frames if both are whole, or else new ones."""
    tables_path, frames_path = folder / "tables.npy", folder / "frames.npy"
    try:
        tables, frames = np.load(tables_path, mmap_mode="r+"), np.load(frames_path, mmap_mode="r+")
        if tables.dtype == layout and frames.shape == frames_shape:
            return tables, frames
    except (OSError, ValueError, EOFError):
        pass
    with writing(folder):
        folder.mkdir(exist_ok=True)
        # A mapped file that meets a full disk kills the process, so look first.
        needed = int(np.prod(frames_shape)) + layout.itemsize
        if shutil.disk_usage(folder).free < needed:
            raise FileError(f"The replay buffer needs {needed / 1e9:.1f} GB in {folder}. Free some, or lower `replay`.")
        tables = np.lib.format.open_memmap(tables_path, "w+", layout, (1,))
        return tables, np.lib.format.open_memmap(frames_path, "w+", np.uint8, frames_shape)
