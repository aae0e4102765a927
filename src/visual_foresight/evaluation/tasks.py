"""A study is a set of independent tasks. Each is stored when it ends, under a key made of all that it depends on."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from visual_foresight.core.files import Header, load_json, reading, save_json, write_atomically
from visual_foresight.core.folders import checksum
from visual_foresight.evaluation.fingerprints import versions

# From settings, input files and a folder to work in, to a result. Files that it lists under "files" are kept.
Job = Callable[[Header, Mapping[str, Path], Path], Header]


class Artifact(NamedTuple):
    """A file that another task makes."""

    task: "Task"
    name: str


class Outcome(NamedTuple):
    result: Header
    files: dict[str, bytes]


@dataclass(frozen=True, eq=False)
class Task:
    label: str
    job: Job
    settings: Header
    inputs: Mapping[str, Path | Artifact] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        inputs = {
            name: [source.task.key, source.name] if isinstance(source, Artifact) else checksum(source)
            for name, source in self.inputs.items()
        }
        described = [versions(), self.job.__name__, self.settings, inputs]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:20]

    @property
    def needs(self) -> list["Task"]:
        return [source.task for source in self.inputs.values() if isinstance(source, Artifact)]


class Store:
    """The finished tasks in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_begun(self) -> bool:
        """Whether a run has worked in the folder. A user's own folder may have a `work` or a `files` in it too."""
        entries = (path for name in ("cells", "work", "files") for path in self._folder.glob(f"{name}/*"))
        return any(re.fullmatch("[0-9a-f]{20}", path.stem) for path in entries)

    def has(self, task: Task) -> bool:
        path = self._result_path(task)
        return path.exists() and all(
            self.path_of(Artifact(task, name)).exists() for name in self[task].get("files", [])
        )

    def __getitem__(self, task: Task) -> Header:
        path = self._result_path(task)
        with reading(path):
            return dict(load_json(path, "cell")["result"])

    def put(self, task: Task, outcome: Outcome) -> None:
        for name, contents in outcome.files.items():
            write_atomically(self.path_of(Artifact(task, name)), contents)
        save_json(
            self._result_path(task), "cell", {"label": task.label, "settings": task.settings, "result": outcome.result}
        )
        shutil.rmtree(self.work_folder(task), ignore_errors=True)

    def path_of(self, source: Path | Artifact) -> Path:
        return self._folder / "files" / source.task.key / source.name if isinstance(source, Artifact) else source

    def work_folder(self, task: Task) -> Path:
        """The folder that a task works in. It outlasts a kill, so that training resumes from its checkpoint."""
        return self._folder / "work" / task.key

    def _result_path(self, task: Task) -> Path:
        return self._folder / "cells" / f"{task.key}.json"
