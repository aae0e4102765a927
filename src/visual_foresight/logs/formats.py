"""Other people's logs: NumPy archives and Minari datasets."""

import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from visual_foresight.core.errors import FileError, ForesightWarning, MissingExtraError, needs_extra
from visual_foresight.core.files import reading, require_file
from visual_foresight.core.frames import Array
from visual_foresight.logs.episode_marks import episode_borders
from visual_foresight.logs.npz_arrays import Rows, StoredArray, roles_of, stored_arrays

JPEG_START = b"\xff\xd8"
LOSSLESS_MINARI = ("0.4.", "0.5.0", "0.5.1", "0.5.2")  # releases from before JPEG


class Episode(NamedTuple):
    """One row for each step: what was seen, the action then taken, and its reward."""

    observations: Array | Rows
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
        arrays = stored_arrays(path)
        used = [
            _only(path, arrays, role) for role in ("observations", "actions", "rewards", "action_low", "action_high")
        ]
        seen, taken, paid, low, high = used
        if not seen or not taken:
            found = ", ".join(f"{each.name} {each.shape}" for each in arrays) or "none"
            raise FileError(f"{path} needs the arrays observations and actions, but has {found}.")
        if seen.dtype.hasobject:
            raise FileError(f"{seen.name} in {path} holds Python objects, which need allow_pickle. Save plain pixels.")
        actions, steps = taken.whole, len(taken.whole)
        rewards = paid.whole.reshape(-1).astype(np.float32) if paid else np.zeros(steps)
        if len(rewards) != steps or not np.isfinite(rewards).all():
            raise FileError(f"{path} has {steps} actions, but {np.isfinite(rewards).sum()} finite rewards.")
        borders, unused = episode_borders(path, [each for each in arrays if each not in used], steps)
        # Some logs also keep the observation after an episode's last action.
        extra = {steps: 0, steps + 1: 0, steps + len(borders) + 1: 1}.get(seen.shape[0])
        if extra is None or not steps:
            raise FileError(f"{path} has {steps} actions for {seen.shape[0]} observations.")
        space = Box(low.whole.astype(np.float32), high.whole.astype(np.float32)) if low and high else None
    if unused:
        names = ", ".join(each.name for each in unused)
        warnings.warn(f"These arrays of {path} were not used: {names}.", ForesightWarning, stacklevel=1)

    def episodes() -> Iterator[Episode]:
        for index, (start, end) in enumerate(zip([0, *borders.tolist()], [*borders.tolist(), steps], strict=True)):
            yield Episode(Rows(seen, start + extra * index, end - start), actions[start:end], rewards[start:end])
        seen.verify()

    return Log(episodes, space)


def _only(path: Path, arrays: list[StoredArray], role: str) -> StoredArray | None:
    found = [each for each in arrays if role in roles_of(each.name)]
    if role == "observations":  # a robot's `states` may lie beside its `images`
        found = [each for each in found if len(each.shape) > 2] or [each for each in found if each.dtype.hasobject]
    if len(found) > 1:
        raise FileError(f"The {role} of {path} could be {' or '.join(each.name for each in found)}. Keep only one.")
    return found[0] if found else None


def _open_minari(path: Path) -> Log:
    folder = next((each for each in (path, path / "data") if (each / "metadata.json").is_file()), None)
    if folder is None:
        raise FileError(f"{path} is not a log: it holds neither recording.json nor Minari's metadata.json.")
    with needs_extra("minari"):
        from minari.dataset.minari_storage import MinariStorage

    with reading(folder):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= set(metadata):
            raise FileError(f"{path} does not list its spaces, and Minari would run the env's code to find them.")
        try:
            listed = MinariStorage.read(folder)
        except ImportError as error:
            raise MissingExtraError(f"{path} is in the format {metadata['data_format']}: {error}") from error
        is_jpeg = _holds_jpeg(folder, metadata, listed.observation_space.shape)
        # Minari itself takes data from before its flag for JPEG, and fails on it.
        storage = type(listed)(folder, listed.observation_space, listed.action_space, jpeg_encoding=is_jpeg)
    if is_jpeg:
        warnings.warn(
            f"The frames of {path} are JPEG, which changes pixels by more than most attacks do. A guard will take "
            "that for noise. Collect them with jpeg_encoding=False.",
            ForesightWarning,
            stacklevel=1,
        )

    def episodes() -> Iterator[Episode]:
        with reading(folder):
            for each in storage.get_episodes(range(storage.total_episodes)):
                if isinstance(each["observations"], dict | tuple) or isinstance(each["actions"], dict | tuple):
                    raise FileError(f"{path} has Dict or Tuple spaces; plain pixels and actions are needed.")
                yield Episode(each["observations"][:-1], each["actions"], each["rewards"])

    return Log(episodes, storage.action_space)


def _holds_jpeg(folder: Path, metadata: dict[str, Any], shape: tuple[int, ...] | None) -> bool:
    """The bytes are the judge where they can be: older datasets lack the flag, and newer ones set it on raw frames."""
    if metadata["data_format"] != "hdf5":
        is_image = shape is not None and len(shape) in (2, 3) and min(shape[:2]) >= 32
        is_old = metadata["minari_version"].startswith(LOSSLESS_MINARI)
        return is_image and bool(metadata.get("jpeg_encoding", not is_old))
    import h5py

    with h5py.File(folder / "main_data.hdf5", "r") as file:
        stored = file["episode_0/observations"]
        return isinstance(stored, h5py.Dataset) and stored[0].ndim == 1 and stored[0][:2].tobytes() == JPEG_START
