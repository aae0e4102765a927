"""A log's actions and other entries, checked against what a guard or a policy takes."""

from pathlib import Path

import numpy as np

from visual_foresight.core.errors import FileError, MismatchError
from visual_foresight.core.frames import Array
from visual_foresight.core.observations import encoded
from visual_foresight.core.spec import MOST_ACTIONS, Bounds, Entry, Spec


def entry_values(path: Path, name: str, rows: Array, entry: Entry) -> list[Array]:
    """An entry that is no camera. An axis of length 1 more or less makes no difference."""
    is_text = rows.dtype.kind in "SU"
    if np.squeeze(rows[0]).shape != tuple(side for side in entry.shape if side != 1) or is_text != (
        entry.kind == "text"
    ):
        wanted = "a text" if entry.kind == "text" else f"numbers of shape {entry.shape}"
        raise MismatchError(f"{entry.name} must be {wanted}, but {name} in {path} is {rows.dtype} of {rows.shape[1:]}.")
    rows = np.char.decode(rows, "utf-8", "replace") if rows.dtype.kind == "S" else rows
    return [encoded(entry, row) for row in rows.reshape(-1, *entry.shape)]


def range_seen(path: Path, actions: Array) -> tuple[int, Bounds | None]:
    if actions.dtype.kind not in "biuf" or not actions.size or not np.isfinite(actions).all():
        raise FileError(f"The actions of {path} must be numbers, and none may be NaN or infinite.")
    parts = actions.reshape(len(actions), -1).astype(np.float32)  # as they are stored
    if parts.shape[1] == 1 and np.isin(parts, np.arange(MOST_ACTIONS)).all():
        return max(int(parts.max()) + 1, 2), None
    low, high = parts.min(0), parts.max(0)
    room = (low == high) * np.maximum(abs(low), 1)  # for a part that never moves
    return len(low), tuple(zip((low - room).tolist(), (high + room).tolist(), strict=True))


def checked_actions(path: Path, actions: Array, spec: Spec, owner: str, remedy: str) -> Array:
    if actions.dtype.kind not in "biuf" or actions.size != len(actions) * (spec.actions if spec.bounds else 1):
        wanted = f"{spec.actions} numbers" if spec.bounds else "one whole number"
        raise MismatchError(f"The {owner}'s action is {wanted}, but {path} has {actions.dtype} of {actions.shape}.")
    actions = actions.reshape(-1, *spec.action_shape).astype(float)
    if not np.isfinite(actions).all():
        raise FileError(f"{path} has actions that are NaN or infinite.")
    if spec.bounds:
        return np.asarray(actions.clip(*np.transpose(spec.bounds)))
    if (stray := actions[~np.isin(actions, np.arange(spec.actions))]).size:
        hint = f" To allow it, {remedy}" * (owner == "guard")
        raise MismatchError(
            f"The {owner} has the actions 0 to {spec.actions - 1}, but {path} has the action {stray[0]:g}.{hint}"
        )
    return actions


def count_clipped(logged: Array, checked: Array) -> int:
    """The steps at which `checked_actions` changed the action."""
    return int((abs(checked - logged.reshape(checked.shape)) > 1e-5).reshape(len(checked), -1).any(1).sum())
