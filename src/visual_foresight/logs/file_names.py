"""The videos, images and tables in a folder, and which table belongs to which."""

import re
from collections.abc import Sequence
from pathlib import Path

from visual_foresight.core.errors import SettingError
from visual_foresight.core.files import reading

VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
TABLES = (".csv", ".tsv", ".parquet")


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In natural order, so `2.png` comes before `10.png`. Hidden files, such as macOS's `._1.png`, are left out."""
    with reading(folder):
        found = [each for each in folder.iterdir() if each.suffix.lower() in suffixes and each.name[0] != "."]
    return sorted(found, key=lambda each: (_natural(each.stem.lower()), each.name))


def tables_of_videos(videos: Sequence[Path]) -> list[Path | None]:
    """A video's table has its name. The only video in a folder may also have one called `actions`."""
    folder, by_stem = videos[0].parent, dict[str, list[Path]]()
    for table in files_in(folder, TABLES):
        by_stem.setdefault(table.stem, []).append(table)
    unnamed = by_stem.get("actions", []) if len(files_in(folder, VIDEOS)) == 1 else []
    return [_only(video, by_stem.get(video.stem, unnamed)) for video in videos]


def table_of_images(folder: Path) -> Path | None:
    """The table among the images, or else the one beside their folder that has its name or is called `actions`."""
    whole = folder.absolute()
    if inside := files_in(folder, TABLES):
        return _only(folder, [each for each in inside if each.stem == "actions"] or inside)
    beside = ([whole.parent / f"{stem}{suffix}" for suffix in TABLES] for stem in (whole.name, "actions"))
    return _only(folder, next(filter(None, ([*filter(Path.is_file, paths)] for paths in beside)), []))


def _only(owner: Path, tables: list[Path]) -> Path | None:
    if len(tables) > 1:
        names = " or ".join(each.name for each in tables)
        raise SettingError(f"The actions of {owner} could be in {names}. Say which with --table.")
    return tables[0] if tables else None


def _natural(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]
