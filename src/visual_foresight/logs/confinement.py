"""Paths from a dataset's metadata, which must stay inside its folder."""

import os
import re
from pathlib import Path, PureWindowsPath

from visual_foresight.core.errors import FileError
from visual_foresight.logs.findings import FlawError

FIELD = re.compile(r"\{(\w+)(?::(0?\d{0,2}d))?\}")  # all of `str.format` would reach attributes, and pad without end


def filled(template: str, **values: int | str) -> str:
    def value(field: re.Match[str]) -> str:
        return format(values[field[1]], field[2] or "") if field[1] in values else field[0]

    if set("{}") & set(name := FIELD.sub(value, template)):
        raise FileError(f"The path {template!r} in the dataset's metadata has an unknown field.")
    return name


def beneath(folder: Path, name: str) -> Path:
    """Join them, unless the name itself leads elsewhere on any system."""
    parts = PureWindowsPath(name)  # it splits at both kinds of slash
    if parts.anchor or ".." in parts.parts or "\0" in name:
        raise FlawError("outside", f"The path {name!r} in the metadata of {folder} leads outside that folder.")
    return folder / name


def confined(folder: Path, path: Path) -> Path:
    """Return `path`, unless a link takes it outside. Hugging Face's cache links a snapshot's files to its blobs."""
    root, target = Path(os.path.realpath(folder)), Path(os.path.realpath(path))
    allowed = [root]
    for each in root.parents:
        if each.name == "snapshots" and each.parent.name.startswith("datasets--"):
            allowed += [each.parent / "blobs", each.parent.parent / "blobs"]
    if not any(map(target.is_relative_to, allowed)):
        raise FlawError("outside", f"{path} is a link that leads outside {folder}. Copy the file there instead.")
    return path
