"""Plain videos, each one an episode, or a folder of images. A table of actions may go with each."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from visual_foresight.core.errors import SettingError
from visual_foresight.core.files import require_file
from visual_foresight.core.frames import Array
from visual_foresight.logs import parquet
from visual_foresight.logs.dataset import MOST_EPISODES, MOST_STEPS, Clip, Dataset, Listing, Selection, Table
from visual_foresight.logs.file_names import table_of_images, tables_of_videos
from visual_foresight.logs.findings import Finding, FlawError, require_at_most
from visual_foresight.logs.npz_arrays import words_of
from visual_foresight.logs.pictures import picture
from visual_foresight.logs.spreadsheet import Spreadsheet
from visual_foresight.logs.video import frame_rate, video_clip

CAMERA = "camera"
# These match the words of a column's name, in the singular.
ACTION = re.compile(r"\bact(ion)?\d*\b")
CLOCK = re.compile(r"(t|time|timestamp|timestep|stamp|step|frame|second|sec)\b.*")
BOOKKEEPING = re.compile(r"(|i|n|no|id|idx|row|unnamed \d+|done|reward|terminated|truncated|episode.*|.*index|task.*)")


def open_videos(path: Path, videos: list[Path], selection: Selection) -> Dataset:
    require_file(videos[0])
    require_at_most(path, len(videos), MOST_EPISODES, "videos")
    if selection.table and len(videos) > 1:
        raise SettingError(f"{path} holds several videos, so --table cannot serve. Name each table after its video.")
    tables = [Path(selection.table)] if selection.table else tables_of_videos(videos)
    dataset = _dataset(path, videos, [partial(video_clip, each) for each in videos], tables, selection)
    for number, video in enumerate(videos):
        if not dataset.fps:
            with dataset.noting(number, CAMERA):
                dataset.fps = frame_rate(video)
    return dataset


def open_images(folder: Path, images: list[Path], selection: Selection) -> Dataset:
    require_at_most(folder, len(images), MOST_STEPS, "images")
    clip = Clip(folder, len(images), lambda step: map(picture, images[step:]))
    table = Path(selection.table) if selection.table else table_of_images(folder)
    return _dataset(folder, [folder], [lambda: clip], [table], selection)


def _dataset(
    path: Path,
    sources: list[Path],
    clips: list[Callable[[], Clip]],
    tables: Sequence[Path | None],
    selection: Selection,
) -> Dataset:
    selection.pick("camera", [CAMERA])
    if selection.table:
        require_file(selection.table)
    if selection.actions and not any(tables):
        raise SettingError(f"{path} has no table to take --action from. Name one with --table.")
    dataset, has_tables = Dataset(path, None, [], []), any(tables)
    for number, (source, clip, table) in enumerate(zip(sources, clips, tables, strict=True)):
        dataset.listings.append(Listing(number, partial(_columns, table) if table else None, {CAMERA: clip}))
        if not table and has_tables:
            dataset.note(Finding(number, None, "missing", f"{source} has no table beside it."))
        if table and not dataset.action_keys:
            with dataset.noting(number):
                columns = _opened(table)[0]
                dataset.action_keys = keys = selection.pick("action", list(columns)) or _action_keys(table, columns)
                dataset.other_keys = [name for name, is_numeric in columns.items() if is_numeric and name not in keys]
    dataset.measure([CAMERA])
    return dataset


def _action_keys(table: Path, columns: dict[str, bool]) -> list[str]:
    """The columns that are named as actions, or else all numbers that do not count steps, time and the like."""
    named = [name for name in columns if ACTION.search(_words(name))]
    rest = [name for name in columns if not CLOCK.fullmatch(_words(name)) and not BOOKKEEPING.fullmatch(_words(name))]
    if not (keys := list(filter(columns.get, named or rest)) or named):  # reading a text then says what is wrong
        raise FlawError("missing", f"{table} has no column of actions. Name one with --action: {', '.join(columns)}.")
    return keys


def _words(name: str) -> str:
    return " ".join(words_of(name))


def _opened(table: Path) -> tuple[dict[str, bool], Table]:
    """Whether each column holds numbers, and the way to read them."""
    if table.suffix.lower() == ".parquet":
        return parquet.columns(table), partial(parquet.numbers, table)
    sheet = Spreadsheet(table)
    return sheet.columns, sheet.numbers


def _columns(table: Path, names: Sequence[str]) -> list[Array]:
    present, read = _opened(table)
    columns = read(names)
    for clock in [name for name in present if present[name] and CLOCK.fullmatch(_words(name))][:1]:
        if (back := np.flatnonzero(np.diff(read([clock])[0].ravel().astype(float)) < 0)).size:
            problem = f"In {table}, {clock} goes back at step {back[0] + 1}"
            raise FlawError("unreadable", f"{problem}. A table holds one episode, in the order of its frames.")
    return columns
