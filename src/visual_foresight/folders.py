"""Where long work writes: one run at a time, over nothing finished, and on from where it stopped."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from visual_foresight.errors import FileError
from visual_foresight.files import StrPath, write_atomically, writing

WORK_MARK = ".foresight-work"


@contextmanager
def locked_folder(folder: StrPath) -> Iterator[Path]:
    """Create `folder` and keep other runs out of it. The lock dies with the process."""
    folder = Path(folder)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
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
    """A new run starts in a folder of its own, so that it overwrites nothing."""
    if found := sorted(path.name for path in folder.iterdir() if not path.name.startswith(".")):
        raise FileError(f"{folder} already holds other files ({found[0]}). Choose a new or empty folder.")


def require_writable(path: StrPath, overwrite: bool) -> None:
    """Find out before long work, not after it."""
    path = Path(path)
    if path.is_dir():
        raise FileError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise FileError(f"{path} already exists. Choose another name, or pass --force to replace it.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


@contextmanager
def resumable_output(path: StrPath, overwrite: bool) -> Iterator[Path]:
    """A folder beside `path` for the work that makes it. It stays only if that work began and then failed."""
    require_writable(path, overwrite)
    folder = Path(f"{path}.work")
    if folder.is_dir() and not (folder / WORK_MARK).exists():
        require_empty(folder)  # it will be deleted, so it must not be somebody else's
    worth_keeping = True
    try:
        with locked_folder(folder):
            write_atomically(folder / WORK_MARK, "")
            try:
                yield folder
            except BaseException:
                worth_keeping = any(folder.rglob("[!.]*.*"))
                raise
            worth_keeping = False
    finally:
        if not worth_keeping:
            shutil.rmtree(folder, ignore_errors=True)


def require_same_run(folder: StrPath, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Refuse to go on with a run that was started with other settings."""
    for name, value in json.loads(json.dumps(asked)).items():
        if stored.get(name) != value:
            raise FileError(
                f"{folder} holds a run with {name} = {stored.get(name)}, not {value}. "
                "Repeat its settings to go on with it, or choose another folder."
            )
