"""From any log to a recording."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from visual_foresight.core.cameras import from_cameras
from visual_foresight.core.errors import FileError, ForesightWarning, SettingError
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.frames import Array
from visual_foresight.core.spec import LAYOUTS, Bounds, Layout, Spec, actions_in_words
from visual_foresight.envs.spaces import actions_of
from visual_foresight.logs.dataset import EVERYTHING, Selection
from visual_foresight.logs.entries import Arrays, pixels
from visual_foresight.logs.footage import Footage
from visual_foresight.logs.formats import Episode, Log, open_log
from visual_foresight.logs.opening import is_dataset, open_dataset
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.logs.values import checked_actions, count_clipped, entry_values, range_seen
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy

SAY_THE_RANGE = "save action_low and action_high in the log that the guard is fitted on."


def as_recording(
    source: StrPath,
    scratch: Path,
    policy: Policy | None,
    known: Spec | None = None,
    layout: str | None = None,
    selection: Selection = EVERYTHING,
    fitted_on: Header | None = None,
) -> Recording:
    """Open our own recording or a dataset, or copy another log into the empty folder `scratch`.

    `known` is a guard's spec, and `fitted_on` is its `env`, which names the cameras and actions that it reads.
    """
    path, policy = Path(source), None if policy is None or is_absent(policy) else policy
    if is_dataset(path):
        return Footage.of(open_dataset(path, selection.or_as(fitted_on or {})), policy, known, fitted_on or {})
    if selection != EVERYTHING:
        raise SettingError(f"--camera, --action and --table go with a video dataset, and {path} is not one.")
    if (path / MANIFEST).is_file():
        return Recording.open(path)
    log = open_log(path)
    first = next(log.episodes(()), None)
    if first is None:
        raise FileError(f"{path} holds no episode.")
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
        actions = checked_actions(path, episode.actions, spec, "policy" if policy else "guard", SAY_THE_RANGE)
        clipped += count_clipped(episode.actions, actions)
        others = [
            entry_values(path, name, episode.observations[name][:], each)
            for name, each in logged.items()
            if name not in cameras
        ]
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


def _action_range(
    path: Path, log: Log, layout: Layout, policy: Policy | None, known: Spec | None
) -> tuple[int, Bounds | None]:
    if known and not policy:
        return known.actions, known.bounds
    if log.action_space is not None:
        return actions_of(log.action_space)
    if not policy:
        count, bounds = range_seen(path, np.concatenate([each.actions for each in log.episodes(())]))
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
