"""Shipped agents and guards. A folder for each game holds the weights and their card."""

from pathlib import Path
from typing import Literal

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import StrPath

PREFIX = "zoo:"
CARD = "card.json"
FOLDER = Path(__file__).parent

Kind = Literal["agent", "guard"]


def is_name(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(PREFIX)


def shipped(kind: Kind) -> dict[str, Path]:
    return {PREFIX + path.parent.name: path for path in sorted(FOLDER.glob(f"*/{kind}.safetensors"))}


def find(source: object, kind: Kind) -> str | None:
    """The shipped name that `source` spells, if any."""
    spelt = source.lower().replace("_", "").replace("-", "") if isinstance(source, str) else None
    return next((name for name in shipped(kind) if name.replace("_", "") == spelt), None)


def resolve(source: StrPath, kind: Kind) -> Path:
    """The file behind a `zoo:` name. Anything else is a path already."""
    if not is_name(source):
        return Path(source)
    if name := find(source, kind):
        return shipped(kind)[name]
    raise FileError(f"No {kind} is shipped as {source}. Shipped: {', '.join(shipped(kind))}.")


def label(source: StrPath, kind: Kind) -> str:
    """What stored files call `source`: its `zoo:` name, or its file name without the folders."""
    path = resolve(source, kind)
    return PREFIX + path.parent.name if is_name(source) else path.name
