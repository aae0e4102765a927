"""Where the episodes of an .npz log start."""

from pathlib import Path

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.frames import Array
from visual_foresight.logs.npz_arrays import StoredArray, roles_of

FLAGS = ("ends", "continues", "starts", "step types")


def episode_borders(path: Path, arrays: list[StoredArray], steps: int) -> tuple[Array, list[StoredArray]]:
    """Every marked border from 0 to `steps`, and those of `arrays` that are no marks."""
    marks = {each: found for each in arrays if (found := _borders(path, each, steps)) is not None}
    unused = [each for each in arrays if each not in marks]
    inner = {each.name: set(found.tolist()) - {0, steps} for each, found in marks.items()}
    for name, ours in inner.items():
        for other, theirs in inner.items():
            if ours and not ours & theirs and all(step + 1 in theirs for step in ours):
                raise FileError(f"{name} and {other} in {path} end the episodes one step apart. Keep the right one.")
    return np.unique(np.concatenate([np.zeros(0, int), *marks.values()])), unused


def refuse_unknown_marks(path: Path, unused: list[StoredArray], steps: int) -> None:
    if suspects := [each.name for each in unused if _may_mark(each, steps)]:
        raise FileError(
            f"{path} has arrays that may mark episodes, under unknown names: {', '.join(suspects)}. "
            "Add `dones`, which is true at the last step of each episode, or leave those arrays out."
        )


def _borders(path: Path, array: StoredArray, steps: int) -> Array | None:
    """The borders that `array` marks, from 0 to `steps`. It is None if the array is no known kind of mark."""
    role = next((each for each in roles_of(array.name) if each in (*FLAGS, "lengths", "ids", "counters")), None)
    per_step = array.size == steps
    if not role or (role in ("ids", "counters") and not per_step) or (role in FLAGS and not array.shape):
        return None
    values = array.whole.reshape(-1)
    if role == "ids":
        borders = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        if len(borders) > len(np.unique(values)):
            raise FileError(f"{array.name} in {path} returns to an earlier episode. Sort the log by episode and step.")
        return borders
    if values.dtype.kind not in "biuf":
        raise FileError(f"{array.name} in {path} must hold numbers, not {values.dtype}.")
    if role == "counters":
        borders = np.flatnonzero(values[1:] <= values[:-1]) + 1
        # A counter of frames restarts a little above 0, after a varying number of no-ops.
        if (values[borders] > np.median(values)).any() or 2 * len(borders) > steps:
            raise FileError(f"{array.name} in {path} does not count each episode's steps. Sort the log, or drop it.")
        return borders
    if role == "step types" and per_step:
        return np.flatnonzero(values == 0)
    if role in FLAGS and per_step and np.isin(values, (0, 1)).all():
        return np.flatnonzero(values == (role != "continues")) + (role != "starts")
    if (listed := _listed(role, values, steps, is_scalar=not array.shape)) is not None:
        return listed
    problem = f"{array.name} holds other values than 0 and 1" if per_step else f"{len(values)} {array.name}"
    raise FileError(f"{path} has {steps} actions, but {problem}. They do not divide the log into episodes.")


def _listed(role: str, values: Array, steps: int, is_scalar: bool) -> Array | None:
    """Borders from one number for each episode. The last end shows whether ends are inclusive."""
    if not values.size or not ((values >= 0) & (values <= steps) & (values % 1 == 0)).all():
        return None
    values = values.astype(int)
    if role == "lengths":
        values = np.cumsum(values.repeat(steps // max(values[0], 1)) if is_scalar else values)
        fits = values[-1] == steps
    elif role == "ends":
        values += values[-1] == steps - 1
        fits = values[-1] == steps
    else:
        fits = role == "starts" and values[0] == 0
    return values if fits and (np.diff(values) > 0).all() else None


def _may_mark(array: StoredArray, steps: int) -> bool:
    """Whether it looks like flags, ids or a counter that restarts, or like a list of episodes' ends or lengths."""
    if not 1 < array.size <= 2 * steps:
        return False
    if array.dtype.hasobject or array.dtype.names:
        return array.size >= steps
    values = array.whole.reshape(-1)
    if values.dtype.kind not in "biuf":
        return array.size >= steps and len(np.unique(values)) > 1
    values = values.astype(float)
    changes, whole = np.diff(values), (values.round() == values).all()
    if array.size < steps:
        ascends = (changes >= 0).all() and values[-1] <= 2 * steps and len(values) / 2 < len(set(values))
        return bool(whole and (ascends or steps <= values.sum() <= steps + len(values)))
    return bool(changes.any() and (changes <= 0).any() and (whole or (changes >= 0).mean() > 0.75))
