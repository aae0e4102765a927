"""A robot's videos and actions, whatever their layout on disk. Only one episode is read at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from visual_foresight.core.errors import FileError, SettingError, unknown
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.frames import Array
from visual_foresight.logs.findings import Finding, FlawError

T = TypeVar("T")

MOST_EPISODES, MOST_STEPS, MOST_CAMERAS = 1_000_000, 2_000_000, 32  # the steps are those of one episode
MOST_PIXELS, MOST_NUMBERS = 4096 * 4096, 64_000_000  # in a frame, and in an episode's table
SAMPLED_EPISODES = 5  # they tell the usual size of a camera's frames and of an action


@dataclass(frozen=True)
class Selection:
    """What to read of a dataset. Whatever is left out is found by its usual name."""

    cameras: Sequence[str] = ()
    actions: Sequence[str] = ()  # columns, which are joined in this order
    table: StrPath | None = None  # the file with the actions of a plain video or a folder of images
    preferred: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, cameras: Sequence[str] | None, actions: Sequence[str] | None, table: StrPath | None) -> "Selection":
        """From a user's arguments, in which one name may stand for a list."""
        names = ((each,) if isinstance(each, str) else tuple(each or ()) for each in (cameras, actions))
        return cls(next(names), next(names), table)

    def or_as(self, fitted_on: Header) -> "Selection":
        """Where nothing is chosen, prefer what a guard was fitted on. `fitted_on` is the guard file's `env`."""
        return replace(self, preferred={what: fitted_on.get(f"{what}s") or () for what in ("camera", "action")})

    def pick(self, what: Literal["camera", "action"], names: Sequence[str]) -> list[str]:
        """Those of `names` that are asked for. The last part of one will do, as `top` for `observation.images.top`."""
        found, preferred = [], self.preferred.get(what, ())
        for each in self.cameras if what == "camera" else self.actions:
            fitting = [each] if each in names else [name for name in names if name.endswith(f".{each}")]
            if not fitting:
                raise unknown(what, each, names)
            if len(fitting) > 1:
                raise SettingError(f"The {what} {each!r} could be {' or '.join(fitting)}. Give its full name.")
            found += fitting
        return list(dict.fromkeys(found or (preferred if set(preferred) <= set(names) else ())))


EVERYTHING = Selection()


class Clip(NamedTuple):
    """One camera's frames in one episode."""

    path: Path
    length: int
    read: Callable[[int], Iterator[Array]]  # the frames from this step on, as (height, width, 3) bytes
    is_cut: bool = False


Table = Callable[[Sequence[str]], list[Array]]  # reads these columns of one episode


class Listing(NamedTuple):
    """Where an episode is. Nothing has been opened yet."""

    number: int
    table: Table | None
    clips: Mapping[str, Callable[[], Clip]]


@dataclass(frozen=True, eq=False)
class Episode:
    """Row `i` of `actions` is the action taken on seeing frame `i`."""

    dataset: "Dataset"
    listing: Listing
    steps: int  # the rows of its table, or without one, the frames of its longest video
    actions: Array | None  # (steps, numbers) float32; None if there is no table, or it cannot be read
    clips: Mapping[str, Clip]  # of the cameras that can be read

    @property
    def index(self) -> int:
        """The dataset's own number for it."""
        return self.listing.number

    def frames(self, camera: str, factor: int = 1, start: int = 0) -> Iterator[Array]:
        """Yield (height, width, 3) RGB bytes from step `start` on, with each square of `factor` pixels averaged.

        There are fewer than `steps` if the video is short or damaged, and the dataset then has a finding.
        """
        clip = self.clips[camera]
        step, end = start, min(self.steps, clip.length)
        try:
            for frame in islice(clip.read(start), end - start) if start < end else ():
                _require_size(clip, frame, self.dataset.cameras[camera])
                yield frame if factor == 1 else np.array(Image.fromarray(frame).reduce(factor))
                step += 1
            if step < end:
                raise FlawError("unreadable", f"Not all frames of {clip.path} can be decoded.")
        except FlawError as flaw:
            self.dataset.note(Finding(self.index, camera, flaw.kind, f"{flaw} Reading stopped at step {step}."))

    def columns(self, names: Sequence[str]) -> list[Array] | None:
        """Other columns of its table, such as the joints' positions."""
        with self.dataset.noting(self.index):
            return self.listing.table(names) if names and self.listing.table else []
        return None


@dataclass(eq=False)
class Dataset:
    """Iterate over it for its episodes, or take one by its place. Make one with `open_dataset`."""

    path: Path
    fps: float | None  # as its files state it; a folder of images has none
    listings: list[Listing]
    action_keys: Sequence[str]
    other_keys: Sequence[str] = ()  # the other columns of numbers
    cameras: dict[str, tuple[int, int]] = field(default_factory=dict)  # each one's height and width
    action_size: int = 0
    _found: dict[Finding, None] = field(default_factory=dict)  # an ordered set, since an episode may be read again

    @property
    def findings(self) -> list[Finding]:
        """What has been found so far. An episode adds its own as it is opened, and as its frames are read."""
        return sorted(self._found, key=lambda each: -1 if each.episode is None else each.episode)

    def note(self, finding: Finding) -> None:
        self._found[finding] = None

    @contextmanager
    def noting(self, episode: int | None, camera: str | None = None) -> Iterator[None]:
        """A flaw ends the block, and becomes a finding."""
        try:
            yield
        except FlawError as flaw:
            self.note(Finding(episode, camera, flaw.kind, str(flaw)))

    def unusable(self, problem: str) -> FileError:
        causes = [each for each in self.findings if each.kind != "left_out"] or self.findings
        return FileError(" ".join([f"{self.path} {problem}.", *map(str, causes[:1])]))

    def measure(self, cameras: Sequence[str]) -> None:
        """Take the sizes from the files, since metadata orders a shape in either way and is often out of date."""
        for camera in cameras:
            sizes = (self._opened(listing, camera) for listing in self.listings)
            if usual := _usual(opened[1].shape[:2] for opened in sizes if opened):
                self.cameras[camera] = usual
        if not self.cameras:
            raise self.unusable("has no video or image that can be read")
        self.action_size = _usual(each.shape[1] for each in map(self._actions, self.listings) if each is not None) or 0

    def __len__(self) -> int:
        return len(self.listings)

    def __iter__(self) -> Iterator[Episode]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, place: int) -> Episode:
        listing = self.listings[place]
        actions = self._actions(listing)
        clips = {name: opened[0] for name in self.cameras if (opened := self._opened(listing, name))}
        steps = max((clip.length for clip in clips.values()), default=0) if actions is None else len(actions)
        for name, clip in clips.items():
            if clip.is_cut:
                message = f"{clip.path} is cut short, after {clip.length:,} frames of the episode."
                self.note(Finding(listing.number, name, "cut", message))
            elif clip.length != steps:
                other = f"another camera has {steps:,}" if actions is None else f"its table has {steps:,} rows"
                message = f"{clip.path} has {clip.length:,} frames of the episode, but {other}."
                self.note(Finding(listing.number, name, "length", message))
        return Episode(self, listing, steps, actions, clips)

    def _opened(self, listing: Listing, camera: str) -> tuple[Clip, Array] | None:
        """The clip and its first frame."""
        with self.noting(listing.number, camera):
            clip = listing.clips[camera]()
            if not clip.length or (first := next(clip.read(0), None)) is None:
                raise FlawError("cut" if clip.is_cut else "length", f"{clip.path} has no frame of the episode.")
            _require_size(clip, first, self.cameras.get(camera, first.shape[:2]))
            return clip, first
        return None

    def _actions(self, listing: Listing) -> Array | None:
        if not self.action_keys or not listing.table:
            return None
        with self.noting(listing.number), np.errstate(over="ignore"):
            columns = listing.table(self.action_keys)
            actions = np.concatenate([each.reshape(len(each), -1) for each in columns], axis=1, dtype=np.float32)
            if (bad := np.flatnonzero(~np.isfinite(actions).all(1))).size:
                raise FlawError("unreadable", f"The action of step {bad[0]} is empty, NaN or infinite.")
            if self.action_size not in (0, size := actions.shape[1]):
                raise FlawError("size", f"Its actions have {size} numbers, and the others have {self.action_size}.")
            return actions
        return None


def _usual(sizes: Iterator[T]) -> T | None:
    return next((size for size, _ in Counter(islice(sizes, SAMPLED_EPISODES)).most_common(1)), None)


def _require_size(clip: Clip, frame: Array, size: tuple[int, ...]) -> None:
    if frame.shape[:2] != size:
        found, usual = (f"{each[1]}x{each[0]}" for each in (frame.shape, size))
        raise FlawError("size", f"{clip.path} has a frame of {found}, and the others are {usual}.")
