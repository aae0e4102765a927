"""From any log to a recording."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from visual_foresight.core.cameras import from_cameras
from visual_foresight.core.errors import FileError, ForesightWarning, MismatchError
from visual_foresight.core.files import StrPath
from visual_foresight.core.frames import Array
from visual_foresight.core.observations import encoded
from visual_foresight.core.spec import LAYOUTS, MOST_ACTIONS, Bounds, Entry, Layout, Spec, actions_in_words
from visual_foresight.envs.spaces import actions_of
from visual_foresight.logs.entries import Arrays, pixels
from visual_foresight.logs.formats import Episode, Log, open_log
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy

SAY_THE_RANGE = "save action_low and action_high in the log that the guard is fitted on."


def as_recording(
    source: StrPath, scratch: Path, policy: Policy | None, known: Spec | None = None, layout: str | None = None
) -> Recording:
    """Open our own recording, or copy another log into the empty folder `scratch`. `known` is a guard's spec."""
    path = Path(source)
    if (path / MANIFEST).is_file():
        return Recording.open(path)
    log = open_log(path)
    first = next(log.episodes(()), None)
    if first is None:
        raise FileError(f"{path} holds no episode.")
    policy = None if policy is None or is_absent(policy) else policy
    arrays = Arrays(path, log, first.observations, layout)
    taken, logged = arrays.for_guard(known, policy) if known else arrays.for_policy(policy)
    spec = taken.with_actions(*_action_range(path, log, taken, policy, known))
    cameras = {name: each.camera for name, each in logged.items() if each.kind in LAYOUTS}
    recording = Recording(scratch, spec, {"log": path.name, "env": {"name": path.name}})
    breaks = clipped = 0

    def newest_frames(episode: Episode) -> Iterator[Array]:
        nonlocal breaks
        forms, earlier = cameras.values(), None
        for images in zip(*(pixels(path, name, episode.observations[name]) for name in cameras), strict=True):
            stacks = [form.planes(image[None])[0] for form, image in zip(forms, images, strict=True)]
            breaks += earlier is not None and not all(map(Layout.follows, forms, earlier, stacks))
            earlier = stacks
            newest = [torch.tensor(stack[None, -form.colours :]) for form, stack in zip(forms, stacks, strict=True)]
            yield from_cameras(spec, newest).numpy()

    for index, episode in enumerate(log.episodes(logged)):
        actions = _actions(path, episode, spec, "policy" if policy else "guard")
        clipped += (abs(actions - episode.actions.reshape(actions.shape)) > 1e-5).reshape(len(actions), -1).any(1).sum()
        others = [_values(path, name, episode, each) for name, each in logged.items() if name not in cameras]
        steps = zip(actions, episode.rewards.tolist(), *others, strict=True)
        recording.add_episode(index, newest_frames(episode), steps, cut=False)
    if breaks:
        _warn(
            f"At {breaks:,} of {len(recording):,} steps, the stacks in {path} do not follow one another: the log is "
            "shuffled, lacks its episodes' ends, or was changed in older frames. Only the newest frame of each stack "
            "is read."
        )
    if clipped and known and not policy:  # that guard's range may be only what its log happened to show
        _warn(
            f"At {clipped:,} of {len(recording):,} steps, the action in {path} is clipped to the guard's range "
            f"{spec.bounds}. If the env allows more, this may raise false alarms: {SAY_THE_RANGE}"
        )
    return recording


def _warn(message: str) -> None:
    warnings.warn(message, ForesightWarning, stacklevel=1)


def _values(path: Path, name: str, episode: Episode, entry: Entry) -> list[Array]:
    """An entry that is no camera. An axis of length 1 more or less makes no difference."""
    rows = episode.observations[name][:]
    is_text = rows.dtype.kind in "SU"
    if np.squeeze(rows[0]).shape != tuple(side for side in entry.shape if side != 1) or is_text != (
        entry.kind == "text"
    ):
        wanted = "a text" if entry.kind == "text" else f"numbers of shape {entry.shape}"
        raise MismatchError(f"{entry.name} must be {wanted}, but {name} in {path} is {rows.dtype} of {rows.shape[1:]}.")
    rows = np.char.decode(rows, "utf-8", "replace") if rows.dtype.kind == "S" else rows
    return [encoded(entry, row) for row in rows.reshape(-1, *entry.shape)]


def _action_range(
    path: Path, log: Log, layout: Layout, policy: Policy | None, known: Spec | None
) -> tuple[int, Bounds | None]:
    if known and not policy:
        return known.actions, known.bounds
    if log.action_space is not None:
        return actions_of(log.action_space)
    if not policy:
        count, bounds = _range_seen(path, np.concatenate([each.actions for each in log.episodes(())]))
        _warn(
            f"{path} does not say which actions there are, so the guard knows only what it shows: "
            f"{actions_in_words(count, bool(bounds))}{f' within {bounds}' if bounds else ''}. "
            f"If there are more, {SAY_THE_RANGE}"
        )
        return count, bounds
    count, bounds = policy.count_outputs(layout), known.bounds if known else policy.bounds
    if policy.output == "actions" and not bounds:
        raise FileError(f"{path} needs the arrays action_low and action_high, since its actions are continuous.")
    return count, bounds


def _range_seen(path: Path, actions: Array) -> tuple[int, Bounds | None]:
    if actions.dtype.kind not in "biuf" or not actions.size or not np.isfinite(actions).all():
        raise FileError(f"The actions of {path} must be numbers, and none may be NaN or infinite.")
    parts = actions.reshape(len(actions), -1).astype(np.float32)  # as they are stored
    if parts.shape[1] == 1 and np.isin(parts, np.arange(MOST_ACTIONS)).all():
        return max(int(parts.max()) + 1, 2), None
    low, high = parts.min(0), parts.max(0)
    room = (low == high) * np.maximum(abs(low), 1)  # for a part that never moves
    return len(low), tuple(zip((low - room).tolist(), (high + room).tolist(), strict=True))


def _actions(path: Path, episode: Episode, spec: Spec, owner: str) -> Array:
    actions = episode.actions
    if actions.dtype.kind not in "biuf" or actions.size != len(actions) * (spec.actions if spec.bounds else 1):
        wanted = f"{spec.actions} numbers" if spec.bounds else "one whole number"
        raise MismatchError(f"The {owner}'s action is {wanted}, but {path} has {actions.dtype} of {actions.shape}.")
    actions = actions.reshape(-1, *spec.action_shape).astype(float)
    if not np.isfinite(actions).all():
        raise FileError(f"{path} has actions that are NaN or infinite.")
    if spec.bounds:
        return np.asarray(actions.clip(*np.transpose(spec.bounds)))
    if (stray := actions[~np.isin(actions, np.arange(spec.actions))]).size:
        hint = f" To allow it, {SAY_THE_RANGE}" * (owner == "guard")
        raise MismatchError(
            f"The {owner} has the actions 0 to {spec.actions - 1}, but {path} has the action {stray[0]:g}.{hint}"
        )
    return actions
