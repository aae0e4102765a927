"""Other people's logs: NumPy archives and Minari datasets."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visual_foresight.errors import FileError, ForesightWarning
from visual_foresight.extras import needs_extra
from visual_foresight.files import open_zip, reading, require_file
from visual_foresight.frames import Array

OBSERVATION_KEYS = ("observations", "obs", "frames")
END_KEYS = ("terminations", "truncations", "terminals", "timeouts", "dones")
MOST_NPZ_BYTES = 32 * 2**30
JPEG_START = b"\xff\xd8"


class Episode(NamedTuple):
    """One row for each step: what was seen, the action then taken, and its reward."""

    observations: Array
    actions: Array
    rewards: Array


class Log(NamedTuple):
    episodes: Callable[[], Iterator[Episode]]
    action_space: Any = None  # Gymnasium's, if the log says


def open_log(path: Path) -> Log:
    return _open_minari(path) if path.is_dir() else _open_npz(path)


def _open_npz(path: Path) -> Log:
    require_file(path)
    with reading(path):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise FileError(f"{path} is not a log: give a recording's folder, an .npz file or a Minari dataset.")
        open_zip(path, MOST_NPZ_BYTES).close()
        with np.load(path, allow_pickle=False) as arrays:
            episodes = _episodes(path, arrays)
            low, high = arrays.get("action_low"), arrays.get("action_high")
        if low is None or high is None:
            return Log(episodes.__iter__)
        from gymnasium.spaces import Box

        return Log(episodes.__iter__, Box(low.astype(np.float32), high.astype(np.float32)))


def _episodes(path: Path, arrays: Mapping[str, Array]) -> list[Episode]:
    key = next((key for key in OBSERVATION_KEYS if key in arrays), None)
    if key is None or "actions" not in arrays:
        raise FileError(f"{path} needs the arrays observations and actions, but has {', '.join(arrays) or 'none'}.")
    observations, actions = arrays[key], arrays["actions"]
    steps = len(actions)
    columns = {name: arrays[name].reshape(-1) for name in ("rewards", "episode_starts", *END_KEYS) if name in arrays}
    for name, column in columns.items():
        if len(column) != steps:
            raise FileError(f"{path} has {steps} actions, but {len(column)} {name}.")
    starts = columns.get("episode_starts", np.zeros(steps)).astype(bool)
    for name in set(END_KEYS) & set(columns):
        starts[1:] |= columns[name][:-1].astype(bool)
    borders = np.flatnonzero(starts[1:]) + 1
    # Some logs also keep the observation after an episode's last action.
    extra = {steps: 0, steps + 1: 0, steps + len(borders) + 1: 1}.get(len(observations))
    if extra is None or not steps:
        raise FileError(f"{path} has {steps} actions for {len(observations)} observations.")
    seen = np.split(observations, borders + extra * np.arange(1, len(borders) + 1))
    rewards = np.split(columns.get("rewards", np.zeros(steps)), borders)
    return [Episode(o[: len(a)], a, r) for o, a, r in zip(seen, np.split(actions, borders), rewards, strict=True)]


def _open_minari(path: Path) -> Log:
    folder = next((each for each in (path, path / "data") if (each / "metadata.json").is_file()), None)
    if folder is None:
        raise FileError(f"{path} is not a log: it holds neither recording.json nor Minari's metadata.json.")
    with needs_extra("minari"):
        import minari

    with reading(folder):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= set(metadata):
            raise FileError(f"{path} does not list its spaces, and Minari would run the env's code to find them.")
        dataset = minari.MinariDataset(folder)
        if _holds_jpeg(folder, metadata, dataset.observation_space.shape):
            warnings.warn(
                f"The frames of {path} are JPEG, which changes pixels by more than most attacks do. A guard will take "
                "that for noise. Collect them with jpeg_encoding=False.",
                ForesightWarning,
                stacklevel=1,
            )

    def episodes() -> Iterator[Episode]:
        with reading(folder):
            for each in dataset.iterate_episodes():
                if isinstance(each.observations, dict | tuple) or isinstance(each.actions, dict | tuple):
                    raise FileError(f"{path} has Dict or Tuple spaces; plain pixels and actions are needed.")
                yield Episode(each.observations[:-1], each.actions, each.rewards)

    return Log(episodes, dataset.action_space)


def _holds_jpeg(folder: Path, metadata: dict[str, Any], shape: tuple[int, ...] | None) -> bool:
    """The bytes are the judge where they can be: older datasets lack the flag, and newer ones set it on raw frames."""
    if metadata.get("data_format", "hdf5") != "hdf5":
        is_image = shape is not None and len(shape) in (2, 3) and min(shape[:2]) >= 32
        return is_image and bool(metadata.get("jpeg_encoding", True))
    with needs_extra("minari"):
        import h5py

    with h5py.File(folder / "main_data.hdf5", "r") as file:
        stored = file["episode_0/observations"]
        return isinstance(stored, h5py.Dataset) and stored[0].ndim == 1 and stored[0][:2].tobytes() == JPEG_START
