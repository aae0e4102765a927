"""What is wrong with a dataset's files. It is reported, and the rest is still read."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from visual_foresight.core.errors import FileError, ForesightWarning
from visual_foresight.core.files import SIGNS_OF_DAMAGE

Kind = Literal["missing", "unreadable", "cut", "length", "size", "outside", "left_out"]

LFS_POINTER = b"version https://git-lfs"
MOST_WARNINGS = 10


@dataclass(frozen=True)
class Finding:
    episode: int | None  # the dataset's own index, or None if it is about the whole dataset
    camera: str | None
    kind: Kind
    message: str

    def __str__(self) -> str:
        return self.message if self.episode is None else f"Episode {self.episode}: {self.message}"


def warn_of(findings: Iterable[Finding]) -> None:
    messages = list(map(str, findings))
    if left := messages[MOST_WARNINGS:]:
        messages[MOST_WARNINGS:] = [f"There are {len(left):,} more findings, which `foresight scan` lists."]
    for message in messages:
        warnings.warn(message, ForesightWarning, stacklevel=1)


class FlawError(FileError):
    """It becomes a finding about the episode that is being read."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@contextmanager
def flaws_of(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into a `FlawError`. `errors` are those of its library."""
    caught: tuple[type[Exception], ...] = (OSError, MemoryError, *SIGNS_OF_DAMAGE, *errors)
    try:
        if not path.is_file():  # a pipe would never end
            raise FlawError("missing", f"{path} is missing.")
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise FlawError("missing", f"{path} is a Git LFS pointer. `git lfs pull` fetches the real file.")
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200].rstrip(".")
        raise FlawError("unreadable", f"{path} is cut short, damaged or in another format: {cause}.") from error


def require_at_most(path: Path, count: float, most: int, what: str) -> None:
    if count > most:
        raise FlawError("size", f"{path} has {count:,} {what}, and the limit is {most:,}.")
