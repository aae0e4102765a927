"""From any log to a recording."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from visual_foresight.core.errors import FileError, ForesightWarning, MismatchError, ObservationError
from visual_foresight.core.files import StrPath
from visual_foresight.core.frames import Array
from visual_foresight.core.spec import DEEPEST_STACK, Layout, Spec, layout_seen_in, readings
from visual_foresight.envs.spaces import actions_of
from visual_foresight.logs.formats import Episode, Log, open_log
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.policies.policy import Policy

WATCHED_STEPS = 200
PIXELS_AT_ONCE = 2**21


def as_recording(
    source: StrPath, scratch: Path, policy: Policy, known: Spec | None = None, layout: str | None = None
) -> Recording:
    """Open our own recording, or copy another log into the empty folder `scratch`. `known` is a guard's spec."""
    path = Path(source)
    if (path / MANIFEST).is_file():
        return Recording.open(path)
    log = open_log(path)
    first = next(log.episodes(), None)
    if first is None:
        raise FileError(f"{path} holds no episode.")
    try:
        logged = _layout(path, first, known, layout)
    except ObservationError as error:
        raise ObservationError(f"{path}: {error}") from error
    spec = _spec(path, log, logged, policy, known)
    recording = Recording(scratch, spec, {"log": path.name, "env": {"name": path.name}})
    breaks = 0

    def newest_frames(episode: Episode) -> Iterator[Array]:
        nonlocal breaks
        earlier = None
        for observation in _observations(path, episode):
            (stack,) = logged.planes(observation[None])
            breaks += earlier is not None and not logged.follows(earlier, stack)
            earlier = stack
            yield stack[-logged.colours :]

    for index, episode in enumerate(log.episodes()):
        steps = zip(_actions(path, episode, spec), episode.rewards.tolist(), strict=True)
        recording.add_episode(index, newest_frames(episode), steps, cut=False)
    if breaks:
        warnings.warn(
            f"At {breaks:,} of {len(recording):,} steps, the stacks in {path} do not follow one another: the log is "
            "shuffled, lacks its episodes' ends, or was changed in older frames. Only the newest frame of each stack "
            "is read.",
            ForesightWarning,
            stacklevel=1,
        )
    return recording


def _observations(path: Path, episode: Episode) -> Iterator[Array]:
    """Yield the observations as uint8, with only a few in memory at a time."""
    count = PIXELS_AT_ONCE // max(math.prod(episode.observations.shape[1:]), 1) + 1
    for start in range(0, len(episode.observations), count):
        yield from _as_bytes(path, episode.observations[start : start + count])


def _as_bytes(path: Path, observations: Array) -> Array:
    if observations.dtype == np.uint8:
        return observations
    if observations.dtype.kind == "f":
        levels: Array = np.rint(observations.astype(np.float32) * 255)
        if levels.min() >= 0 and levels.max() <= 255:
            return levels.astype(np.uint8)
    raise FileError(f"The pixels of {path} must be uint8, or floats in [0, 1]; these are {observations.dtype}.")


def _layout(path: Path, episode: Episode, known: Spec | None, name: str | None) -> Layout:
    shape = episode.observations.shape[1:]
    if name:
        return Layout(shape, layout=name)
    fitting = [each for each in readings(shape) if known and each.frame_shape == known.frame_shape]
    return fitting[0] if fitting else layout_seen_in(list(islice(_observations(path, episode), WATCHED_STEPS)))


def _spec(path: Path, log: Log, logged: Layout, policy: Policy, known: Spec | None) -> Spec:
    """The log's frames, stacked as deep as the policy takes them."""
    if known and known.frame_shape != logged.frame_shape:
        raise MismatchError(
            f"The guard takes frames of shape {known.frame_shape}, but {path} has {logged.frame_shape}."
        )
    layout = known or _depth_taken(path, logged, policy)
    if log.action_space is not None:
        count, bounds = actions_of(log.action_space)
    else:
        count, bounds = policy.count_outputs(layout), known.bounds if known else policy.bounds
        if policy.output == "actions" and not bounds:
            raise FileError(f"{path} needs the arrays action_low and action_high, since its actions are continuous.")
    return Spec(layout.shape, count, bounds, layout=layout.layout)


def _depth_taken(path: Path, logged: Layout, policy: Policy) -> Layout:
    colours, height, width = logged.frame_shape
    deeper = [
        Layout((depth, height, width, 3), layout="rgb-last")
        if colours == 3
        else Layout((depth, height, width), layout="gray-first")
        for depth in range(1, DEEPEST_STACK + 1)
    ]
    for layout in (logged, *deeper):
        with suppress(MismatchError):
            if policy.input_shape in (None, layout.stack_shape) and policy.count_outputs(layout):
                return layout
    raise MismatchError(
        f"The policy takes no stack of the frames in {path}, which have the shape {logged.frame_shape}. "
        "A log must hold what the policy saw, after any preprocessing."
    )


def _actions(path: Path, episode: Episode, spec: Spec) -> Array:
    actions = episode.actions
    if actions.dtype.kind not in "iuf" or actions.size != len(actions) * (spec.actions if spec.bounds else 1):
        wanted = f"{spec.actions} numbers" if spec.bounds else "one whole number"
        raise MismatchError(f"The policy's action is {wanted}, but {path} has {actions.dtype} of {actions.shape}.")
    actions = actions.reshape(-1, *spec.action_shape)
    if not np.isfinite(actions).all():
        raise FileError(f"{path} has actions that are NaN or infinite.")
    if spec.bounds:
        return np.asarray(actions.clip(*np.transpose(spec.bounds)))
    if (stray := actions[~np.isin(actions, np.arange(spec.actions))]).size:
        raise MismatchError(
            f"The policy has the actions 0 to {spec.actions - 1}, but {path} has the action {stray[0]}."
        )
    return actions
