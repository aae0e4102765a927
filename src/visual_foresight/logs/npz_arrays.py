"""The arrays of an .npz file: their usual names, and reading them a few rows at a time."""

import math
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import open_zip, reading
from visual_foresight.core.frames import Array

MOST_NPZ_BYTES = 32 * 2**30
MOST_FORTRAN_BYTES = 2**29
# A name is matched in lower case, with its words in the singular and joined.
EPISODE = "(episode|ep|traj|trajectory|game|rollout)"
INDEX = "(id|idx|idxe|index|indexe|indice|num|number|count|counter)"
ROLES = {
    "observations": "(ob|observation|state)?(image|img|pixel|frame|screen|rgb)?|o",
    "actions": "(next)?(action|act|ac|a)",
    "rewards": "(next)?(reward|rew|r)",
    "action_low": "action(space)?low",
    "action_high": "action(space)?high",
    "ends": f"(next)?{EPISODE}?(terminated|termination|terminal|term|(timelimit)?truncated|truncation|trunc|done"
    f"|timeout|last|end|ended|over)(step|flag|of{EPISODE}|{INDEX})?",
    "continues": "notdone|nonterminal|notterminal",
    "starts": f"{EPISODE}?(first|start|begin|init)(step|flag|of{EPISODE}|{INDEX})?|new{EPISODE}",
    "step types": "steptype",
    "lengths": f"{EPISODE}?(length|len)",
    "ids": f"{EPISODE}{INDEX}?",
    "counters": f"({EPISODE}|elapsed)?(t|step|timestep|frame){INDEX}?",
}
FILLERS = ("is", "all", "data", "meta", "info", "buf", "buffer")


class StoredArray:
    """One array, read on demand. Read its rows in order, since a step back unpacks it from its start."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._path, self.name, self._file = path, member.filename.removesuffix(".npy"), archive.open(member)
        is_short = np.lib.format.read_magic(self._file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        self.shape, self._fortran_order, self.dtype = read_header(self._file)
        self.size, self._data_start = math.prod(self.shape), self._file.tell()
        if not self.dtype.hasobject and self.size * self.dtype.itemsize > member.file_size - self._data_start:
            raise FileError(f"{path} is damaged: {self.name} of shape {self.shape} takes more memory than is stored.")

    @cached_property
    def whole(self) -> Array:
        self._file.seek(0)
        return np.lib.format.read_array(self._file, allow_pickle=False)

    def rows(self, start: int, stop: int) -> Array:
        with reading(self._path):
            if self._fortran_order:  # each row is spread over the whole file
                if self.size * self.dtype.itemsize > MOST_FORTRAN_BYTES:
                    raise FileError(
                        f"{self._path} holds {self.name} in Fortran order, which cannot be read step by step. "
                        f"Save np.ascontiguousarray({self.name}) instead."
                    )
                return self.whole[start:stop]
            row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
            self._file.seek(self._data_start + start * row_bytes)
            return np.frombuffer(self._file.read((stop - start) * row_bytes), self.dtype).reshape(-1, *self.shape[1:])

    def verify(self) -> None:
        """A zip's checksum is compared only once the last byte has been read."""
        with reading(self._path):
            self._file.seek(0, 2)


@dataclass(frozen=True)
class Rows:
    """A stretch of a stored array. Indexing it reads from the file."""

    array: StoredArray
    start: int
    length: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, key: int | slice) -> Array:
        wanted = range(self.start, self.start + self.length)[key]
        if isinstance(wanted, int):
            return np.asarray(self.array.rows(wanted, wanted + 1)[0])
        return self.array.rows(wanted.start, wanted.stop)[:: wanted.step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype)


def stored_arrays(path: Path) -> list[StoredArray]:
    """The file stays open as long as they live."""
    with open_zip(path, MOST_NPZ_BYTES) as archive:
        return [StoredArray(path, archive, each) for each in archive.infolist() if each.filename.endswith(".npy")]


def words_of(name: str) -> list[str]:
    """`isLast`, `IS_LAST` and `data/is_last` are read alike."""
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    singular = (word.removesuffix("s") for word in words if word not in FILLERS)
    return [word for word in singular if word not in FILLERS]


def roles_of(name: str) -> list[str]:
    """There may be several. The shape tells `frames` from a counter called `frame`."""
    joined = "".join(words_of(name))
    return [role for role, pattern in ROLES.items() if joined and re.fullmatch(pattern, joined)]
