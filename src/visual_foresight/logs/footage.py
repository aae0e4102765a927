"""A dataset as a recording. Its frames stay in its videos, and are decoded each time that they are played."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch

from visual_foresight.core.cameras import from_cameras
from visual_foresight.core.errors import ForesightWarning, MismatchError
from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array
from visual_foresight.core.progress import progress
from visual_foresight.core.scaling import reduced, reduction_for, shrunk_bytes
from visual_foresight.core.spec import LARGEST_SIDE, LAYOUTS, Bounds, Layout, Spec
from visual_foresight.logs.dataset import Dataset, Episode
from visual_foresight.logs.entries import Arrays, Logged
from visual_foresight.logs.findings import Finding
from visual_foresight.logs.formats import Log
from visual_foresight.logs.recording import LoggedStep, RecordedEpisode, Recording
from visual_foresight.logs.values import checked_actions, count_clipped, entry_values, range_seen
from visual_foresight.policies.policy import Policy

IDLE = 2, None  # the actions of a guard that has none to go by: 0 is always taken
REMEDY = "fit it on episodes that show all actions."


@dataclass(frozen=True)
class View:
    """How a dataset's episodes become the steps of a guard."""

    dataset: Dataset
    logged: Logged  # the cameras and other columns, in the order of their entries
    uses_actions: bool
    is_gray: bool

    @property
    def cameras(self) -> list[str]:
        return sorted((name for name, each in self.logged.items() if each.kind in LAYOUTS), key=self._entry_name)

    def actions(self, episode: Episode) -> Array | None:
        return episode.actions if self.uses_actions else np.zeros((episode.steps, 1))

    def others(self, episode: Episode) -> list[list[Array]] | None:
        names = [name for name, each in self.logged.items() if each.kind not in LAYOUTS]
        if (columns := episode.columns(names)) is None:
            return None
        pairs = zip(names, columns, strict=True)
        return [entry_values(self.dataset.path, name, column, self.logged[name]) for name, column in pairs]

    def frames(self, episode: Episode, spec: Spec, start: int) -> Iterator[Array]:
        streams = [_images(episode, name, self.is_gray, start) for name in self.cameras]
        for images in zip(*streams, strict=False):
            yield from_cameras(spec, [torch.from_numpy(each).permute(2, 0, 1)[None] for each in images])[0].numpy()

    def _entry_name(self, name: str) -> str:
        return self.logged[name].name


class Footage(Recording):
    """It has no files of its own, so its steps come only from `replay`. An episode's seed is the dataset's index.

    An episode is left out if anything that the guard needs is lacking, and ends with its shortest video or its table.
    """

    def __init__(self, view: View, spec: Spec) -> None:
        dataset = view.dataset
        env = {"name": dataset.path.name, "cameras": view.cameras}
        env["actions"] = list(dataset.action_keys) * view.uses_actions
        super().__init__(dataset.path, spec, {"log": dataset.path.name, "env": env})
        self._view, self._starts = view, list[tuple[int, int]]()  # each episode's place in the dataset, and first step

    @classmethod
    def of(cls, dataset: Dataset, policy: Policy | None, known: Spec | None, fitted_on: Header) -> "Footage":
        """`known` is a guard's spec, and `fitted_on` is its `env`."""
        layout, view = _view(dataset, policy, known, fitted_on)
        given = (known.actions, known.bounds) if known else _range_of(policy, layout)
        spec, clipped = given and layout.with_actions(*given), 0
        episodes, starts, extremes = [], [], np.zeros((0, dataset.action_size or 1), np.float32)
        with progress("Opening the episodes") as report:
            for place, episode in enumerate(dataset):
                report(place / len(dataset), f"{place:,} episodes")
                actions = view.actions(episode)
                if actions is None or set(view.cameras) - set(episode.clips) or view.others(episode) is None:
                    continue
                steps = min(episode.steps, *(episode.clips[name].length for name in view.cameras))
                episodes.append(RecordedEpisode(episode.index, steps, 0.0, steps < episode.steps))
                starts.append((place, 0))
                if spec:
                    owner = "policy" if policy else "guard"
                    clipped += count_clipped(actions, checked_actions(dataset.path, actions, spec, owner, REMEDY))
                elif view.uses_actions:
                    extremes = _extremes(np.concatenate([extremes, actions]))
        if not episodes:
            raise dataset.unusable("has no episode with all the cameras and actions that a guard needs")
        footage = cls(view, spec or layout.with_actions(*range_seen(dataset.path, extremes) if extremes.size else IDLE))
        footage.episodes, footage._starts = episodes, starts
        if clipped and not policy:
            message = f"At {clipped:,} of {len(footage):,} steps, the action lies outside the guard's range"
            warnings.warn(f"{message}. It is clipped, which may raise false alarms.", ForesightWarning, stacklevel=1)
        return footage

    @property
    def indices(self) -> Sequence[int]:
        return [episode.seed for episode in self.episodes]

    @property
    def findings(self) -> list[Finding]:
        return self._view.dataset.findings

    def replay(self, place: int) -> Iterator[LoggedStep]:
        view, (listed, start) = self._view, self._starts[place]
        episode = view.dataset[listed]
        actions, others = view.actions(episode), view.others(episode)
        if actions is None or others is None or set(view.cameras) - set(episode.clips):
            raise view.dataset.unusable("has changed while it was being read")
        actions = checked_actions(view.dataset.path, actions, self.spec, "guard", REMEDY)
        actions = actions.astype(self._step_type["action"].base)
        frames = islice(view.frames(episode, self.spec, start), self.episodes[place].steps)
        for step, frame in enumerate(frames, start):
            yield LoggedStep(frame, actions[step], 0.0, [each[step] for each in others])

    def copied(self, folder: Path, most_steps: int) -> Recording:
        """A recording to train on, of episodes from all over. Large frames are reduced, as `record` does it."""
        factor = reduction_for(self.spec)
        copy, total = Recording(folder, reduced(self.spec, factor), self.settings), min(most_steps, len(self))

        def frames(place: int, rows: list[tuple[object, ...]]) -> Iterator[Array]:
            for step in islice(self.replay(place), total - (done := len(copy))):
                rows.append((step.action, step.reward, *(step.others if factor == 1 else ())))
                report((done + len(rows)) / total, f"{done + len(rows):,} steps")
                yield shrunk_bytes(step.frame, factor)

        with progress("Decoding") as report:
            # Always the same order, so that a larger budget adds to the steps that a checkpoint was trained on.
            for place in np.random.default_rng(0).permutation(len(self.episodes)).tolist():
                if len(copy) < total:
                    rows: list[tuple[object, ...]] = []
                    copy.add_episode(self.episodes[place].seed, frames(place, rows), rows, self.episodes[place].cut)
        return copy

    def _stretch(self, first: int, last: int) -> "Footage":
        part = Footage(self._view, self.spec)
        for place, skipped, episode in self._within(first, last):
            listed, start = self._starts[place]
            part.episodes.append(episode)
            part._starts.append((listed, start + skipped))
            if skipped and next(part.replay(-1), None) is None:  # it would start in a damaged part of the video
                del part.episodes[-1], part._starts[-1]
        return part


def _view(dataset: Dataset, policy: Policy | None, known: Spec | None, fitted_on: Header) -> tuple[Layout, View]:
    """Match the cameras and columns to the guard's or the policy's entries, as for any log."""
    is_gray, rows = bool(known and known.colours == 1), dict[str, Array]()
    for name, size in dataset.cameras.items():
        height, width = (math.ceil(side / _factor(size)) for side in size)
        rows[name] = np.zeros((1, height, width, 1 if is_gray else 3), np.uint8)
        if (height, width) != size and not known:
            message = f"A guard takes up to {LARGEST_SIDE} pixels a side, so {name} is read at {width}x{height}"
            warnings.warn(f"{message}. Give Guard.step frames of that size.", ForesightWarning, stacklevel=1)
    has_tables = any(each.table for each in dataset.listings)
    uses_actions = fitted_on.get("actions") != [] if known else bool(policy or has_tables)
    if uses_actions and not dataset.action_size:
        raise dataset.unusable("has no actions that can be read, and the guard needs them (--table, --action)")
    if known and len(known.cameras) == 1 and not known.entries and len(rows) > 1:
        raise MismatchError(f"The guard takes one camera. Choose it with --camera: {', '.join(rows)}.")
    # A single camera gives a guard for plain images, whatever it is called.
    plain = list(rows) if len(rows) == 1 else []
    if policy and dataset.other_keys:
        columns = next(filter(None, (episode.columns(dataset.other_keys) for episode in dataset)), [])
        rows |= dict(zip(dataset.other_keys, columns, strict=False))
    contents = ", ".join(f"{name} {each.shape[1:]}" for name, each in rows.items())
    log = Log(lambda names: iter(()), None, plain, list(rows), {}, contents)
    arrays = Arrays(dataset.path, log, {**rows}, "gray-last" if is_gray else "rgb-last")
    if known:
        layout, logged = arrays.for_guard(known, policy)
    elif policy or not plain:
        layout, logged = arrays.for_policy(policy)
    else:
        layout, logged = arrays.plain(plain, None)
    return layout, View(dataset, logged, uses_actions, is_gray)


def _factor(size: tuple[int, int]) -> int:
    return math.ceil(max(size) / LARGEST_SIDE)


def _images(episode: Episode, camera: str, is_gray: bool, start: int) -> Iterator[Array]:
    for frame in episode.frames(camera, _factor(episode.dataset.cameras[camera]), start):
        yield cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None] if is_gray else frame


def _range_of(policy: Policy | None, layout: Layout) -> tuple[int, Bounds | None] | None:
    """None where only the dataset can tell."""
    if not policy or (policy.output == "actions" and not policy.bounds):
        return None
    return policy.count_outputs(layout), policy.bounds


def _extremes(actions: Array) -> Array:
    """A few rows from which `range_seen` tells the same as from all: the ends, and the least whole of each part."""
    least_whole = np.take_along_axis(actions, (actions % 1).argmax(0)[None], 0)[0]
    return np.stack([actions.min(0), actions.max(0), least_whole])
