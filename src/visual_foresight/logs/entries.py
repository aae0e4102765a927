"""Which arrays of a log make up the observation, and in what layout."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from visual_foresight.core.errors import FileError, ForesightError, ForesightWarning, MismatchError, ObservationError
from visual_foresight.core.frames import ROUNDING, Array
from visual_foresight.core.gradients import probe_images
from visual_foresight.core.spec import DEEPEST_STACK, LAYOUTS, Entry, Layout, is_image, layout_seen_in, readings
from visual_foresight.envs.spaces import PIXELS
from visual_foresight.logs.formats import Log
from visual_foresight.logs.npz_arrays import Rows, words_of
from visual_foresight.policies.checking import checked_outputs
from visual_foresight.policies.policy import Policy

WATCHED_STEPS = 200
PIXELS_AT_ONCE = 2**21
PREFIX = re.compile(
    r"^(data/)?(obs[./_]|observations[./_]|observation[/_])?"
)  # LeRobot's `observation.` is in its keys
OTHER_STEP = re.compile(r"\b(next(ob|state|frame|im)\w*|next|tp1|(new|prev|final|terminal) ob\w*|(o|obs|state)2)\b")

Logged = dict[str, Entry]  # the entry that each array holds, as it was logged; a plain image has no keys


@dataclass(frozen=True)
class Arrays:
    """The arrays of a log's first episode. Each `for_` gives the layout to record in, and the arrays to fill it."""

    path: Path
    log: Log
    rows: dict[str, Array | Rows]
    layout: str | None

    def for_guard(self, known: Layout, policy: Policy | None) -> tuple[Layout, Logged]:
        logged, entries = {}, list(known.entries or known.cameras)
        for entry in known.entries or known.cameras:
            name = self._find(entry.name) if entry.path else None
            if not name and known.cameras == (entry,) and (self.log.images or not entry.path):
                name = self._image(self.log.images or self._cameras())
            if name in logged or (not name and (entry in known.cameras or _uses(policy, known, entry))):
                raise self._lacks(entry.name, "guard")
            if name:
                logged[name] = self._camera(name, entry.path, entry.camera) if entry in known.cameras else entry
            else:
                entries.remove(entry)
        return _layout(entries), logged

    def for_policy(self, policy: Policy | None) -> tuple[Layout, Logged]:
        if self.log.paths:
            return self._stacked(self._entries(self.log.paths), policy)
        if policy is None:
            cameras = self._cameras()
            is_plain = len(cameras) == 1 and cameras[0] in self.log.images and not re.search(r"obs\w*[./]", cameras[0])
            if is_plain or not cameras:
                return self.plain(cameras or self.log.images, None)
            logged = self._entries(_namings(self._present())[0])
            return self._stacked({name: each for name, each in logged.items() if name in cameras}, None)
        if policy.inputs:
            return self._stacked(_in_order(self._input(*each) for each in policy.inputs.items()), policy)
        try:
            with warnings.catch_warnings():  # torch warns when a policy for a Dict looks up a key in a tensor
                warnings.filterwarnings("ignore", "Using a non-tuple sequence")
                return self.plain(self.log.images, policy)
        except ForesightError as error:
            if policy.input_shape or not self._cameras():
                raise
            failures = []
            for paths in _namings(self._present()):
                try:
                    return self._pruned(*self._stacked(self._entries(paths), policy), policy)
                except MismatchError as failure:
                    failures.append(failure.__cause__ or failure)
            raise type(error)(f"{error} A dict of its arrays was tried too. {failures[0]}") from error

    def plain(self, names: list[str], policy: Policy | None) -> tuple[Layout, Logged]:
        return self._stacked({(name := self._image(names)): self._camera(name, ())}, policy)

    def _stacked(self, logged: Logged, policy: Policy | None) -> tuple[Layout, Logged]:
        """The log's frames, stacked as deep as the policy takes them."""
        frames = [each.camera.frame_shape for each in logged.values() if each.kind in LAYOUTS]
        if not frames:
            raise FileError(f"No entry of {self.path} holds {PIXELS}. It has {self.log.contents}.")
        if policy is None:
            return _layout(list(logged.values())), logged
        failures = []
        for depth in range(DEEPEST_STACK + 1):
            try:
                layout = _layout([_deepened(each, depth) for each in logged.values()])
                if policy.count_outputs(layout):
                    return layout, logged
            except MismatchError as error:
                failures.append(error)
        raise MismatchError(
            f"The policy takes no stack of the frames in {self.path}, which have the shape "
            f"{' and '.join(map(str, frames))}. A log must hold what the policy saw, after any preprocessing. "
            f"{failures[0]}"
        ) from failures[0]

    def _pruned(self, layout: Layout, logged: Logged, policy: Policy) -> tuple[Layout, Logged]:
        """Logs also hold values, clocks and the like, which a guard would later expect in every observation."""
        unused = [each for each in layout.others if not _uses(replace(policy, layout=layout), layout, each)]
        needed = {name: each for name, each in logged.items() if each not in unused}
        return _layout([each for each in layout.entries if each not in unused]), needed

    def _image(self, names: list[str]) -> str:
        if not names:
            raise FileError(
                f"{self.path} needs the arrays observations and actions, but has {self.log.contents}. "
                f"Observations hold {PIXELS}, with a row for each step."
            )
        return self._only(names, "observations")

    def _find(self, wanted: str) -> str | None:
        exact = [name for name in self.rows if wanted in (name, PREFIX.sub("", name).replace("/", "."))]
        found = [wanted] if wanted in exact else exact or [name for name in self.rows if _key(name) == _key(wanted)]
        return self._only(found, f"entry {wanted}") if found else None

    def _only(self, names: list[str], what: str) -> str:
        if len(names) > 1:
            raise FileError(f"The {what} of {self.path} could be {' or '.join(names)}. Keep only one.")
        return names[0]

    def _lacks(self, entry: str, owner: str) -> FileError:
        return FileError(
            f"The {owner} takes the entry {entry}, and {self.path} has no such array with a row for each step. "
            f"It has {self.log.contents}."
        )

    def _present(self) -> list[str]:
        """The arrays that could be entries of this step's observation."""
        return [name for name in self.log.free if not OTHER_STEP.search(" ".join(words_of(name)))]

    def _cameras(self) -> list[str]:
        return [name for name in self._present() if _is_camera(self.rows[name])]

    def _input(self, key: str, shape: tuple[int, ...]) -> tuple[str, Entry]:
        if not (name := self._find(key)):
            raise self._lacks(key, "policy")
        entry = self._camera(name, (key,)) if is_image(shape, False) else self._entry(name, (key,))
        return name, entry if entry.kind in LAYOUTS else replace(entry, shape=shape)

    def _entries(self, paths: dict[str, tuple[str, ...]]) -> Logged:
        return _in_order((name, self._entry(name, keys)) for name, keys in paths.items())

    def _entry(self, name: str, keys: tuple[str, ...]) -> Entry:
        if _is_camera(rows := self.rows[name]):
            return self._camera(name, keys)
        if rows.dtype.kind in "SU":
            return Entry(keys, (), "text", str(rows[:1].flat[0]))
        if is_image(rows.shape[1:], False):
            message = f"{name} in {self.path} has the shape of an image but does not hold {PIXELS}. It is not guarded."
            warnings.warn(message, ForesightWarning, stacklevel=1)
        return Entry(keys, rows.shape[1:], "float" if rows.dtype.kind == "f" else "int")

    def _camera(self, name: str, keys: tuple[str, ...], known: Layout | None = None) -> Entry:
        shape, where = self.rows[name].shape[1:], f"{name} in {self.path}" if keys else self.path
        try:
            ways = readings(shape)
            if self.layout and (not keys or len(ways) > 1):
                form = Layout(shape, layout=self.layout)
            elif fitting := [each for each in ways if known and each.frame_shape == known.frame_shape]:
                form = fitting[0]
            else:
                watched = islice(pixels(self.path, name, self.rows[name]), WATCHED_STEPS)
                form = layout_seen_in(list(watched)) if len(ways) > 1 else ways[0]
        except ObservationError as error:
            raise ObservationError(f"{where}: {error}") from error
        if known and known.frame_shape != form.frame_shape:
            raise MismatchError(
                f"The guard takes frames of shape {known.frame_shape}, but {where} has {form.frame_shape}."
            )
        return Entry(keys, shape, form.layout)


def pixels(path: Path, name: str, rows: Array | Rows) -> Iterator[Array]:
    """Yield the images as uint8, with only a few in memory at a time."""
    count = PIXELS_AT_ONCE // max(math.prod(rows.shape[1:]), 1) + 1
    for start in range(0, len(rows), count):
        if not _holds_pixels(images := rows[start : start + count]):
            raise FileError(f"{name} in {path} must be uint8, or floats in [0, 1]; these pixels are {images.dtype}.")
        yield from images if images.dtype == np.uint8 else np.rint(images.astype(np.float32) * 255).astype(np.uint8)


def _holds_pixels(images: Array) -> bool:
    is_unit = images.dtype.kind == "f" and -ROUNDING <= float(images.min()) <= float(images.max()) < 1 + ROUNDING
    return is_unit or images.dtype == np.uint8


def _is_camera(rows: Array | Rows) -> bool:
    return is_image(rows.shape[1:], rows.dtype == np.uint8) and _holds_pixels(rows[:1])


def _key(name: str) -> str:
    """`top`, `obs/top` and `observation.images.top` name the same entry."""
    words = words_of(name)
    return "".join(word for word in words if word not in ("ob", "observation", "image")) or "".join(words[-1:]) or name


def _namings(names: list[str]) -> list[dict[str, tuple[str, ...]]]:
    """The keys that these arrays may have had in the Dict, the likeliest first."""
    nested = {name: tuple(PREFIX.sub("", name).split("/")) for name in names}
    dotted = {name: tuple(".".join(keys).removeprefix("observation.").split(".")) for name, keys in nested.items()}
    ways: list[dict[str, tuple[str, ...]]] = [nested, {name: (name,) for name in names}, dotted]
    return [each for each in ways if len(set(each.values())) == len(names)]


def _in_order(entries: Iterable[tuple[str, Entry]]) -> Logged:
    """Gymnasium sorts a Dict's keys, and a guard's cameras must come in the env's order."""
    return dict(sorted(entries, key=lambda pair: pair[1].path))


def _layout(entries: list[Entry]) -> Layout:
    return Layout.of_entries(entries) if entries[0].path else entries[0].camera


def _deepened(entry: Entry, depth: int) -> Entry:
    """A depth of 0 leaves it as it was logged."""
    if not depth or entry.kind not in LAYOUTS:
        return entry
    colours, *sides = entry.camera.frame_shape
    shape, kind = ((depth, *sides, 3), "rgb-last") if colours == 3 else ((depth, *sides), "gray-first")
    return Entry(entry.path, shape, kind)


def _uses(policy: Policy | None, layout: Layout, entry: Entry) -> bool:
    """Whether a policy that is fitted to a Dict fails without this entry, or gives other outputs."""
    if policy and policy.layout:
        without = replace(policy, layout=_layout([each for each in layout.entries if each != entry]))
        images = probe_images(layout, policy.device)
        with suppress(MismatchError):
            return not torch.equal(*(checked_outputs(each.at(None), images) for each in (policy, without)))
    return bool(policy and policy.layout)
