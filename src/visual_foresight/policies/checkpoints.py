"""Files of `torch.save`, read by torch's restricted `weights_only` unpickler. No code that they name is run."""

import pickle
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from visual_foresight.core.errors import FileError

BUILD_IT_YOURSELF = "write a function that builds the network and loads its weights, and give it as file.py:factory"
WRAPPERS = re.compile(r"(?<![^./])(module|_orig_mod)\.")  # of DataParallel and torch.compile, at any depth
MOST_SKIPPED_CLASSES = 32
# The unpickler fills only plain lists and dicts.
CONTAINERS: dict[str, object] = {"collections.deque": lambda *_: [], "collections.defaultdict": lambda *_: {}}


class Skipped:
    """Takes the place of any object that torch will not rebuild, such as a NumPy scalar or a run's arguments."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load_checkpoint(file: IO[bytes], path: Path) -> dict[str, Tensor | Skipped]:
    """Every tensor and skipped object in the file. The keys of nested containers are joined with slashes."""
    skipped: list[str] = []
    while True:
        stand_ins: list[Any] = [
            (CONTAINERS.get(name, Skipped), name if "." in name else f"builtins.{name}") for name in skipped
        ]
        file.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
                found = dict(_leaves(torch.load(file, map_location="cpu", weights_only=True)))
            break
        except (pickle.UnpicklingError, EOFError, RuntimeError) as error:
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            if named and named[1] not in skipped and len(skipped) < MOST_SKIPPED_CLASSES:
                skipped.append(named[1])
            elif skipped:
                raise _holds_code(path, skipped[-1]) from error
            elif isinstance(error, pickle.UnpicklingError):
                raise FileError(f"{path} holds more than torch's weights_only loader reads, or is damaged.") from error
            else:
                raise FileError(f"{path} is cut short or damaged.") from error
    if skipped and not any(isinstance(each, Tensor) for each in found.values()):
        raise _holds_code(path, skipped[0])
    return found


def unwrapped(found: Mapping[str, object]) -> dict[str, Tensor]:
    """The tensors, under the names that they had before their network was wrapped."""
    tensors = {key: value for key, value in found.items() if isinstance(value, Tensor)}
    renamed = {WRAPPERS.sub("", key): value for key, value in tensors.items()}
    return renamed if len(renamed) == len(tensors) else tensors


def listed(keys: Iterable[str]) -> str:
    first = list(islice(keys, 5))
    return ", ".join(first[:4] + ["..."] * len(first[4:]))


def _leaves(stored: object, *keys: str) -> Iterator[tuple[str, Tensor | Skipped]]:
    if isinstance(stored, Tensor | Skipped):
        yield "/".join(keys), stored
    elif isinstance(stored, Mapping | list | tuple):
        for key, value in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
            yield from _leaves(value, *keys, str(key))


def _holds_code(path: Path, name: str) -> FileError:
    return FileError(
        f"{path} is a pickle of {name}, and opening it would run code. Where you trust it, export it with "
        f"torch.save(module.state_dict(), FILE); then {BUILD_IT_YOURSELF}."
    )
