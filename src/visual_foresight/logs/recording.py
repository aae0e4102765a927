"""Episodes on disk: two files that only grow, and a manifest that says how much of them counts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header, StrPath, load_json, reading, save_json, writing
from visual_foresight.core.frames import Array
from visual_foresight.core.spec import Spec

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


class Recording:
    """Step `i` holds the newest frame shown, the action then taken, and its reward. Episodes follow one another."""

    def __init__(self, folder: StrPath, spec: Spec, settings: Header) -> None:
        """An empty recording. Nothing is written until the first episode is added."""
        self.folder, self.spec, self.settings = Path(folder), spec, settings
        self.episodes: list[RecordedEpisode] = []
        self.seconds = 0.0
        self._step_type = np.dtype([("action", "<f4" if spec.bounds else "<i4", spec.action_shape), ("reward", "<f4")])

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

    @cached_property
    def frames(self) -> Array:
        """(steps, colours, height, width) uint8, read from disk on demand."""
        return np.asarray(np.memmap(self.folder / FRAMES, np.uint8, "r", shape=(len(self), *self.spec.frame_shape)))

    @cached_property
    def steps(self) -> Array:
        """Fields `action` and `reward`."""
        return np.fromfile(self.folder / STEPS, self._step_type, count=len(self))

    def add_episode(self, seed: int, frames: Iterable[Array], steps: Iterable[tuple[Any, float]], cut: bool) -> None:
        """Append an episode. `frames` has one frame for each of `steps`, and each is written as it comes."""
        table = np.array(list(steps), self._step_type)
        contents: dict[str, Iterable[Array]] = {FRAMES: frames, STEPS: [table]}
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self.episodes:
                self._save_manifest()
            for name, size in self._sizes().items():
                with (self.folder / name).open("ab") as file:
                    file.truncate(size)  # a killed run may have left part of an episode
                    file.writelines(array.tobytes() for array in contents[name])
                    file.flush()
                    os.fsync(file.fileno())
        self.episodes.append(RecordedEpisode(seed, len(table), float(table["reward"].sum()), cut))
        self._save_manifest()
        for cached in ("frames", "steps"):
            self.__dict__.pop(cached, None)

    def parts(self, borders: Sequence[float]) -> list["Recording"]:
        """Read-only stretches between the given shares of its steps. An episode that spans a border is cut in two."""
        parts, ends = [], np.cumsum([episode.steps for episode in self.episodes]).tolist()
        for first, last in pairwise(round(share * len(self)) for share in borders):
            part = Recording(self.folder, self.spec, self.settings)
            for episode, end in zip(self.episodes, ends, strict=True):
                if (steps := min(end, last) - max(end - episode.steps, first)) > 0:
                    part.episodes.append(replace(episode, steps=steps, cut=episode.cut or steps < episode.steps))
            if len(part) < 2:
                raise FileError(f"The log holds only {len(self)} steps, too few to fit a guard on.")
            part.frames, part.steps = self.frames[first:last], self.steps[first:last]
            parts.append(part)
        return parts

    def summary(self) -> dict[str, Any]:
        scores = [episode.score for episode in self.episodes if not episode.cut]
        return {
            **self.settings,
            "steps": len(self),
            "games": len(self.episodes),
            "whole_games": len(scores),
            "mean_score": float(np.mean(scores)) if scores else None,
        }

    def _save_manifest(self) -> None:
        header = {"spec": asdict(self.spec), "settings": self.settings, "seconds": self.seconds}
        save_json(
            self.folder / MANIFEST, "recording", header | {"games": [asdict(episode) for episode in self.episodes]}
        )

    def _sizes(self) -> dict[str, int]:
        return {FRAMES: len(self) * int(np.prod(self.spec.frame_shape)), STEPS: len(self) * self._step_type.itemsize}
