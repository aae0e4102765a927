"""Shipped agents and guards. A folder for each game holds the weights and their card."""

from pathlib import Path
from typing import Literal

from visual_foresight.errors import FileError
from visual_foresight.files import StrPath

PREFIX = "zoo:"
CARD = "card.json"
FOLDER = Path(__file__).parent

Kind = Literal["agent", "guard"]


def is_name(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(PREFIX)


def shipped(kind: Kind) -> dict[str, Path]:
    return {PREFIX + path.parent.name: path for path in sorted(FOLDER.glob(f"*/{kind}.safetensors"))}


def resolve(source: StrPath, kind: Kind) -> Path:
    """The file behind a `zoo:` name. Anything else is a path already."""
    if not is_name(source):
        return Path(source)
    paths = shipped(kind)
    for name, path in paths.items():
        if name.replace("_", "") == str(source).lower().replace("_", "").replace("-", ""):
            return path
    raise FileError(f"No {kind} is shipped as {source}. Shipped: {', '.join(paths)}.")


def label(source: StrPath, kind: Kind) -> str:
    """What stored files call `source`: its `zoo:` name, or its file name without the folders."""
    path = resolve(source, kind)
    return PREFIX + path.parent.name if is_name(source) else path.name
