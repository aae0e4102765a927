"""`file.py:name`: something that the user's own code makes."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from visual_foresight.core.errors import FileError, ForesightError, SettingError, choose

REFERENCE = re.compile(r"(?P<file>.+\.py)(:(?P<name>[^:/\\]*))?", re.IGNORECASE)


def code_file(source: object) -> Path | None:
    match = REFERENCE.fullmatch(source) if isinstance(source, str) else None
    return Path(match["file"]) if match else None


def factory(source: str) -> Callable[[], Any]:
    return partial(_reporting, source, _named(source))


def part(source: str) -> Any:
    """A defence or an attack: the named thing itself, or what it makes if it takes no argument."""
    found = _named(source)
    is_factory = inspect.isclass(found) or (inspect.isfunction(found) and not inspect.signature(found).parameters)
    return _reporting(source, found) if is_factory else found


def part_name(source: str) -> str:
    return source.rpartition(":")[2]


def _named(source: str) -> Any:
    """Runs the file, with its folder on the import path, as `python file.py` would."""
    match = REFERENCE.fullmatch(source)
    if not match or not match["name"]:
        raise SettingError(f"Name the function to call: {source.rstrip(':')}:NAME.")
    path, name = Path(match["file"]).resolve(), match["name"]
    found = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    if not path.is_file() or not found or not found.loader:
        raise FileError(f"No such file: {match['file']}.")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _reporting(source, partial(found.loader.exec_module, module))
    functions = {
        key: value
        for key, value in vars(module).items()
        if (callable(value) or hasattr(value, "step")) and not key.startswith("_")
    }
    return choose(f"function in {path.name}:", name, functions)


def _reporting(source: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except ForesightError:
        raise
    except Exception as error:
        raise SettingError(f"{source} failed with {type(error).__name__}: {error}") from error
