"""The folders of long runs. One run writes at a time, overwrites nothing finished, and can be resumed."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import StrPath, reading, write_atomically, writing

LOCK, WORK_MARK, SCRATCH_PREFIX = ".lock", ".foresight-work", ".foresight-scratch-"


@contextmanager
def locked_folder(folder: StrPath) -> Iterator[Path]:
    """Create `folder` and keep other runs out of it. The lock dies with the process."""
    folder = Path(folder)
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FileError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield folder
    finally:
        lock.release()


def require_empty(folder: Path) -> None:
    """Require a new run's folder to be empty, so that the run overwrites nothing."""
    if found := sorted(path.name for path in folder.iterdir() if not path.name.startswith(".")):
        raise FileError(f"{folder} already holds other files ({found[0]}). Choose a new or empty folder.")


def require_writable(path: StrPath, overwrite: bool) -> None:
    """Raise now if `path` cannot be written, so that long work is not lost at its end."""
    path = Path(path)
    if path.is_dir():
        raise FileError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise FileError(f"{path} already exists. Choose another name, or pass --force to replace it.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


class WorkFolder:
    """The folder beside an output, for the work that makes it. It may hold a user's files too, and those stay.

    `parts` names the subfolders that this run works in, each with the patterns of the files that it writes there.
    """

    def __init__(self, output: StrPath, parts: Mapping[str, Sequence[str]]) -> None:
        self.path, self.keep = Path(f"{output}.work"), False
        self._parts, self._made = parts, set[str]()

    @contextmanager
    def claimed(self) -> Iterator["WorkFolder"]:
        """Lock the folder for a run. Its files are removed at the end, unless it began and failed, or `keep` is set."""
        mark, is_ours = self.path / WORK_MARK, False
        try:
            with locked_folder(self.path):
                found = {name for name in self._parts if (self.path / name).exists()}
                if found and not mark.exists():
                    raise FileError(f"{self.path} already holds other files ({min(found)}). Choose another name.")
                earlier = mark.read_text().split() if mark.exists() else []
                self._made = {*earlier, *(self._parts.keys() - found)}
                write_atomically(mark, " ".join(sorted(self._made)))
                is_ours = True
                try:
                    yield self
                except BaseException:
                    self.keep = any(path for name in self._parts for path in self.path.glob(f"{name}/[!.]*"))
                    raise
                finally:
                    if not self.keep:
                        self._remove_own_files()
        finally:
            if is_ours and not self.keep:
                with suppress(OSError):  # it is not empty
                    (self.path / LOCK).unlink(missing_ok=True)
                    self.path.rmdir()

    def _remove_own_files(self) -> None:
        for scratch in self.path.glob(f"{SCRATCH_PREFIX}*"):  # of runs that were killed
            shutil.rmtree(scratch, ignore_errors=True)
        for name in self._made & self._parts.keys():
            for pattern in (*self._parts[name], LOCK, ".*.partial"):
                for path in (self.path / name).glob(pattern):
                    path.unlink()
            with suppress(OSError):
                (self.path / name).rmdir()
        if not any((self.path / name).exists() for name in self._made):
            (self.path / WORK_MARK).unlink()


def write_unless_taken(files: Mapping[Path, bytes | str], overwrite: bool) -> None:
    """Write all of `files`, or none if one would replace other contents."""
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
    for path, data in contents.items():
        require_writable(path, overwrite or (path.is_file() and path.read_bytes() == data))
    for path, data in contents.items():
        write_atomically(path, data)


def checksum(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_same_run(folder: StrPath, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Refuse to go on with a run that was started with other settings."""
    for name, value in json.loads(json.dumps(asked)).items():
        if stored.get(name) != value:
            raise FileError(
                f"{folder} holds a run with {name} = {stored.get(name)}, not {value}. "
                "Repeat its settings to go on with it, or choose another folder."
            )
