"""Episodes on disk: two files that only grow, and a manifest that says how much of them counts."""

import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header, StrPath, load_json, reading, save_json, writing
from visual_foresight.core.frames import Array
from visual_foresight.core.observations import TYPES, stored_shape
from visual_foresight.core.spec import Spec
from visual_foresight.logs.findings import Finding

MANIFEST, FRAMES, STEPS = "recording.json", "frames.bin", "steps.bin"


@dataclass(frozen=True)
class RecordedEpisode:
    seed: int
    steps: int
    score: float
    cut: bool  # stopped by a budget or a cap, not by the env

    def __post_init__(self) -> None:
        if type(self.steps) is not int or self.steps < 1 or not isinstance(self.score, int | float):
            raise ValueError(f"an episode has {self.steps!r} steps and the score {self.score!r}")


class LoggedStep(NamedTuple):
    frame: Array
    action: Any
    reward: float
    others: list[Array]


class Recording:
    """Step `i` holds the newest frame shown, the action then taken, its reward, and a Dict's other entries.

    Episodes follow one another.
    """

    def __init__(self, folder: StrPath, spec: Spec, settings: Header) -> None:
        """An empty recording. Nothing is written until the first episode is added."""
        self.folder, self.spec, self.settings = Path(folder), spec, settings
        self.episodes: list[RecordedEpisode] = []
        self.seconds = 0.0
        self._first = 0  # the step in the files that it starts at
        self._others = [f"entry {place}" for place in range(len(spec.others))]
        others = [
            (name, TYPES[each.kind], stored_shape(each)) for name, each in zip(self._others, spec.others, strict=True)
        ]
        action = "action", "<f4" if spec.bounds else "<i4", spec.action_shape
        self._step_type = np.dtype([action, ("reward", "<f4"), *others])

    @classmethod
    def open(cls, folder: StrPath) -> "Recording":
        manifest = Path(folder) / MANIFEST
        if not manifest.is_file():
            raise FileError(f"{folder} is not a recording: it holds no {MANIFEST}. Make one with `foresight record`.")
        header = load_json(manifest, "recording")
        with reading(manifest):
            recording = cls(
                folder, Spec(**header["spec"]), header["settings"] | {"env": dict(header["settings"]["env"])}
            )
            recording.episodes = [RecordedEpisode(**episode) for episode in header["games"]]
            recording.seconds = float(header["seconds"])
            for name, size in recording._sizes().items():
                path = recording.folder / name
                if size and (not path.exists() or path.stat().st_size < size):
                    raise FileError(f"{path} is cut short: it should hold {size:,} bytes.")
        return recording

    def __len__(self) -> int:
        return sum(episode.steps for episode in self.episodes)

    @property
    def frames(self) -> Array:
        """(steps, colours, height, width) uint8, read from disk on demand."""
        return self._mapped(FRAMES, np.dtype((np.uint8, self.spec.frame_shape)))

    @property
    def steps(self) -> Array:
        """Fields `action` and `reward`."""
        return self._mapped(STEPS, self._step_type)

    def others(self, steps: Any) -> list[Array]:
        """The entries that are no images, at these steps."""
        return [np.array(self.steps[name][steps]) for name in self._others]

    @property
    def indices(self) -> Sequence[int]:
        """The number by which a user knows each episode."""
        return range(len(self.episodes))

    @property
    def findings(self) -> list[Finding]:
        """What was wrong with the files, of those read so far. Only a dataset is read in spite of its flaws."""
        return []

    def replay(self, place: int) -> Iterator[LoggedStep]:
        """The steps of the episode at this place. There is at least one."""
        start = sum(episode.steps for episode in self.episodes[:place])
        for step in range(start, start + self.episodes[place].steps):
            row = self.steps[step]
            yield LoggedStep(self.frames[step].copy(), row["action"].copy(), float(row["reward"]), self.others(step))

    def add_episode(self, seed: int, frames: Iterable[Array], steps: Iterable[tuple[Any, ...]], cut: bool) -> None:
        """Append an episode. A step is (action, reward, *others). Each frame is written as it comes."""
        table = cache(lambda: np.array(list(steps), self._step_type))  # `steps` may grow while the frames come
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self.episodes:
                self._save_manifest()
            for name, size in self._sizes().items():
                with (self.folder / name).open("ab") as file:
                    file.truncate(size)  # a killed run may have left part of an episode
                    file.writelines(array.tobytes() for array in (frames if name == FRAMES else [table()]))
                    file.flush()
                    os.fsync(file.fileno())
        self.episodes.append(RecordedEpisode(seed, len(table()), float(table()["reward"].sum()), cut))
        self._save_manifest()

    def parts(self, borders: Sequence[float]) -> list["Recording"]:
        """Read-only stretches between the given shares of its steps. An episode that spans a border is cut in two."""
        parts = [self._stretch(*ends) for ends in pairwise(round(share * len(self)) for share in borders)]
        if any(len(part) < 2 for part in parts):
            raise FileError(f"The log holds only {len(self)} steps, too few to fit a guard on.")
        return parts

    def _stretch(self, first: int, last: int) -> "Recording":
        part = Recording(self.folder, self.spec, self.settings)
        part.episodes, part._first = [episode for _, _, episode in self._within(first, last)], self._first + first
        return part

    def _within(self, first: int, last: int) -> Iterator[tuple[int, int, RecordedEpisode]]:
        """Each episode with steps in this stretch: its place, its steps before the stretch, and what is left of it."""
        start = 0
        for place, episode in enumerate(self.episodes):
            if (steps := min(start + episode.steps, last) - max(start, first)) > 0:
                cut = episode.cut or steps < episode.steps
                yield place, max(0, first - start), replace(episode, steps=steps, cut=cut)
            start += episode.steps

    def summary(self) -> dict[str, Any]:
        scores = [episode.score for episode in self.episodes if not episode.cut]
        return {
            **self.settings,
            "steps": len(self),
            "games": len(self.episodes),
            "whole_games": len(scores),
            "mean_score": float(np.mean(scores)) if scores else None,
        }

    def _mapped(self, name: str, row: np.dtype[Any]) -> Array:
        """A new mapping each time. One that was kept would hold every page that it had read in memory."""
        with (self.folder / name).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, row, len(self), self._first * row.itemsize)

    def _save_manifest(self) -> None:
        header = {"spec": asdict(self.spec), "settings": self.settings, "seconds": self.seconds}
        save_json(
            self.folder / MANIFEST, "recording", header | {"games": [asdict(episode) for episode in self.episodes]}
        )

    def _sizes(self) -> dict[str, int]:
        return {FRAMES: len(self) * int(np.prod(self.spec.frame_shape)), STEPS: len(self) * self._step_type.itemsize}
