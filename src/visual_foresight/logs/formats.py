"""Other people's logs: NumPy archives and Minari datasets."""

import json
import warnings
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from itertools import pairwise
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from visual_foresight.core.errors import FileError, ForesightWarning, MissingExtraError, needs_extra
from visual_foresight.core.files import reading, require_file
from visual_foresight.core.frames import Array
from visual_foresight.logs.episode_marks import episode_borders, refuse_unknown_marks
from visual_foresight.logs.npz_arrays import Rows, StoredArray, roles_of, stored_arrays

LOGS = "a recording's folder, an .npz file, a LeRobot or Minari dataset, a video or a folder of images"
JPEG_START = b"\xff\xd8"
LOSSLESS_MINARI = ("0.4.", "0.5.0", "0.5.1", "0.5.2")  # releases from before JPEG


class Episode(NamedTuple):
    """One row for each step: what was seen, the action then taken, and its reward."""

    observations: dict[str, Array | Rows]  # by name, each array that could be part of them
    actions: Array
    rewards: Array


class Log(NamedTuple):
    episodes: Callable[[Collection[str]], Iterator[Episode]]  # given the arrays in use, it checks the others
    action_space: Any  # Gymnasium's, if the log says
    images: list[str]  # the arrays that are named as a plain observation usually is
    free: list[str]  # those with a row for each step and no other role
    paths: dict[str, tuple[str, ...]]  # each array's keys in a Dict observation, if the log says
    contents: str  # for messages


def open_log(path: Path) -> Log:
    return _open_minari(path) if path.is_dir() else _open_npz(path)


def _open_npz(path: Path) -> Log:
    require_file(path)
    with reading(path):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise FileError(f"{path} is not a log: give {LOGS}.")
        arrays = stored_arrays(path)
        contents = ", ".join(f"{each.name} {each.shape}" + " of objects" * each.dtype.hasobject for each in arrays)
        used = [_only(path, arrays, role) for role in ("actions", "rewards", "action_low", "action_high")]
        taken, paid, low, high = used
        if not taken:
            raise FileError(f"{path} needs the arrays observations and actions, but has {contents or 'none'}.")
        named = [each for each in arrays if "observations" in roles_of(each.name)]
        images = [each for each in named if len(each.shape) > 2]  # a robot's `states` may lie beside its `images`
        if pickled := next((each for each in images or named if each.dtype.hasobject), None):
            raise FileError(
                f"{pickled.name} in {path} holds Python objects, which need allow_pickle. "
                "Save plain pixels, or one array for each entry of a Dict."
            )
        actions, steps = taken.whole, len(taken.whole)
        rewards = paid.whole.reshape(-1).astype(np.float32) if paid else np.zeros(steps)
        if len(rewards) != steps or not np.isfinite(rewards).all():
            raise FileError(f"{path} has {steps} actions, but {np.isfinite(rewards).sum()} finite rewards.")
        arrays = [each for each in arrays if each not in used]
        marked, unknown = episode_borders(path, arrays, steps)
        borders = sorted({0, *marked.tolist(), steps})
        # Some logs also keep the observation after an episode's last action.
        extra = {steps: 0, steps + 1: 0, steps + len(borders) - 1: 1}
        per_step = [each for each in arrays if each.size and each.shape and each.shape[0] in extra]
        if len(images) == 1 and images[0] not in per_step:
            refuse_unknown_marks(path, [] if marked.size else unknown, steps)
            raise FileError(f"{path} has {steps} actions for {images[0].shape[0]} observations.")
        seen = {each.name: each for each in per_step if not each.dtype.hasobject}
        space = _action_space(actions, low.whole, high.whole) if low and high else None

    def episodes(names: Collection[str]) -> Iterator[Episode]:
        if names and (unused := [each for each in unknown if each.name not in names]):
            with reading(path):
                refuse_unknown_marks(path, [] if marked.size else unused, steps)
            misfits = {each: f" ({each.shape[0]} rows for {steps} actions)" for each in unused if each.shape[2:]}
            listed = ", ".join(each.name + ("" if each in per_step else misfits.get(each, "")) for each in unused)
            warnings.warn(f"These arrays of {path} were not used: {listed}.", ForesightWarning, stacklevel=1)
        for index, (start, end) in enumerate(pairwise(borders)):
            rows = {name: Rows(each, start + extra[each.shape[0]] * index, end - start) for name, each in seen.items()}
            yield Episode({**rows}, actions[start:end], rewards[start:end])
        for name in names:
            seen[name].verify()

    free = [name for name, each in seen.items() if each in unknown and each.dtype.kind in "biufSU"]
    return Log(episodes, space, [each.name for each in images], free, {}, contents)


def _only(path: Path, arrays: list[StoredArray], role: str) -> StoredArray | None:
    found = [each for each in arrays if role in roles_of(each.name)]
    if len(found) > 1:
        raise FileError(f"The {role} of {path} could be {' or '.join(each.name for each in found)}. Keep only one.")
    return found[0] if found else None


def _action_space(actions: Array, low: Array, high: Array) -> Any:
    """Two single numbers bound every part of an action, or are the first and last of the discrete actions."""
    if not low.ndim and low == 0 and actions.dtype.kind in "iu" and actions.size == len(actions):
        return Discrete(int(high) + 1)
    low, high = (np.full(each.shape or actions[0].size, each, np.float32) for each in (low, high))
    return Box(low, high)


def _open_minari(path: Path) -> Log:
    folder = next((each for each in (path, path / "data") if (each / "metadata.json").is_file()), None)
    if folder is None:
        raise FileError(f"{path} is not a log: give {LOGS}.")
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
        spaces = _leaves(listed.observation_space, ())
        if any(isinstance(each, Dict | Tuple) for each in (*spaces.values(), listed.action_space)):
            raise FileError(f"{path} has Tuple spaces or Dict actions, which are not supported.")
        is_jpeg = any(_holds_jpeg(folder, metadata, keys, each.shape or ()) for keys, each in spaces.items())
        # Minari itself takes data from before its flag for JPEG, and fails on it.
        storage = type(listed)(folder, listed.observation_space, listed.action_space, jpeg_encoding=is_jpeg)
    if is_jpeg:
        warnings.warn(
            f"The frames of {path} are JPEG, which changes pixels by more than most attacks do. A guard will take "
            "that for noise. Collect them with jpeg_encoding=False.",
            ForesightWarning,
            stacklevel=1,
        )

    paths = {".".join(keys) or "observations": keys for keys in spaces}

    def episodes(names: Collection[str]) -> Iterator[Episode]:
        with reading(folder):
            for each in storage.get_episodes(range(storage.total_episodes)):
                seen = {name: reduce(getitem, keys, each["observations"]) for name, keys in paths.items()}
                yield Episode({name: np.asarray(seen[name][:-1]) for name in seen}, each["actions"], each["rewards"])

    contents = ", ".join(f"{name} {spaces[keys].shape or ()}" for name, keys in paths.items())
    images, entries = (list(paths), {}) if () in spaces else ([], paths)
    return Log(episodes, storage.action_space, images, list(entries), entries, contents)


def _leaves(space: Any, keys: tuple[str, ...]) -> dict[tuple[str, ...], Any]:
    if not isinstance(space, Dict):
        return {keys: space}
    return {path: leaf for key, inner in space.items() for path, leaf in _leaves(inner, (*keys, key)).items()}


def _holds_jpeg(folder: Path, metadata: dict[str, Any], keys: tuple[str, ...], shape: tuple[int, ...]) -> bool:
    """The bytes are the judge where they can be: older datasets lack the flag, and newer ones set it on raw frames."""
    if metadata["data_format"] != "hdf5":
        is_image = len(shape) in (2, 3) and min(shape[:2]) >= 32
        is_old = metadata["minari_version"].startswith(LOSSLESS_MINARI)
        return is_image and bool(metadata.get("jpeg_encoding", not is_old))
    import h5py

    with h5py.File(folder / "main_data.hdf5", "r") as file:
        first = file["/".join(("episode_0", "observations", *keys))][0]
        return len(shape) > 1 and first.ndim == 1 and first[:2].tobytes() == JPEG_START
