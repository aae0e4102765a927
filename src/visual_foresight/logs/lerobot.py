"""LeRobot's layouts. In v2 each episode has its own files, and in v3 many share a table and a video."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from visual_foresight.core.errors import FileError, SettingError
from visual_foresight.core.files import Header, reading
from visual_foresight.core.frames import Array
from visual_foresight.logs import parquet
from visual_foresight.logs.confinement import beneath, confined, filled
from visual_foresight.logs.dataset import MOST_CAMERAS, MOST_EPISODES, Clip, Dataset, Listing, Selection
from visual_foresight.logs.findings import Finding, FlawError, flaws_of, require_at_most
from visual_foresight.logs.pictures import picture
from visual_foresight.logs.video import video_clip

MOST_INFO_BYTES, MOST_LIST_BYTES = 16 * 2**20, 2**30
IMAGES_AT_ONCE, MOST_RANGES = 8, 10
NUMBERS = ("float", "int", "uint", "bool")
PLACING_COLUMN = re.compile(r"episode_index|length|(data|videos/.+)/(chunk_index|file_index|(from|to)_timestamp)")


class Files(NamedTuple):
    """Those of one episode."""

    number: int
    table: Path
    videos: dict[str, tuple[Path, float, float]]  # with the seconds at which the episode starts and ends


def open_lerobot(folder: Path, selection: Selection) -> Dataset:
    if selection.table:
        raise SettingError(f"{folder} is a LeRobot dataset, which has its own tables. Leave out --table.")
    path = confined(folder, folder / "meta/info.json")
    with reading(path):
        require_at_most(path, path.stat().st_size, MOST_INFO_BYTES, "bytes")
        info = json.loads(path.read_bytes())
        if not (version := re.match(r"v?([23])\.", str(info["codebase_version"]))):
            raise FileError(f"{folder} has LeRobot's layout {info['codebase_version']}. Only v2 and v3 can be read.")
        if not 0 < (fps := float(info["fps"])) < math.inf:
            raise ValueError(f"its fps is {fps}")
        features, kinds = info["features"], {name: each["dtype"] for name, each in info["features"].items()}
        filmed = [name for name, kind in kinds.items() if kind in ("video", "image")]
        columns = [name for name, kind in kinds.items() if kind.startswith(NUMBERS)]
        depths = [name for name in filmed if _is_depth(features[name])]
        require_at_most(path, len(filmed), MOST_CAMERAS, "cameras")
        require_at_most(path, info.get("total_episodes", 0), MOST_EPISODES, "episodes")
    cameras = [name for name in filmed if name not in depths]
    cameras = selection.pick("camera", cameras) or cameras
    actions = selection.pick("action", columns) or _action_keys(columns)
    dataset = Dataset(folder, fps, [], actions, [name for name in columns if name.startswith("observation")])
    if depths and not selection.cameras:
        dataset.note(Finding(None, None, "left_out", f"Depth maps are not read: {', '.join(depths)}."))
    if not actions:
        message = f"No column is named as an action. Name one with --action: {', '.join(columns)}."
        dataset.note(Finding(None, None, "left_out", message))
    reader = Reader(dataset, info, cameras, [name for name in cameras if kinds[name] == "video"], version[1] == "3")
    with reading(path):
        present = reader.list_episodes()
    dataset.measure(present)
    return dataset


def _is_depth(feature: Header) -> bool:
    details = feature.get("info") or feature.get("video_info") or {}
    return any(name.endswith("is_depth_map") and value for name, value in details.items())


def _action_keys(columns: Sequence[str]) -> list[str]:
    """The whole action if there is one, and else its parts, such as `action.joints` and `action.gripper`."""
    whole = [name for name in ("action", "actions") if name in columns]
    return whole[:1] or sorted(name for name in columns if re.match(r"actions?[._/]|.*[._/]actions?$", name))


@dataclass
class Reader:
    dataset: Dataset
    info: Header
    cameras: list[str]
    videos: list[str]  # the other cameras' images are in the table
    shares_files: bool

    def list_episodes(self) -> list[str]:
        """Add the episodes that have any file here to the dataset. Return the cameras that have any."""
        dataset, absent, present = self.dataset, [], set(self.cameras) - set(self.videos)
        for files in self._shared_files() if self.shares_files else self._own_files():
            found = {name for name, (path, _, _) in files.videos.items() if os.path.lexists(path)}
            if found or os.path.lexists(files.table):
                clips = {name: partial(self._clip, files, name) for name in self.cameras}
                dataset.listings.append(Listing(files.number, partial(self._table, files), clips))
                present |= found
            else:
                absent.append(files.number)
        if absent:
            total = len(absent) + len(dataset)
            message = f"{len(absent):,} of the {total:,} listed episodes have no files here: {_ranges(absent)}."
            dataset.note(Finding(None, None, "left_out", message))
        for name in sorted(set(self.cameras) - present):
            dataset.note(Finding(None, name, "left_out", f"The camera {name} has no videos here."))
        return sorted(present)

    def _own_files(self) -> Iterator[Files]:
        numbers, path = set(range(self.info.get("total_episodes", 0))), self.dataset.path / "meta/episodes.jsonl"
        # A subset that was cut out by hand keeps its episodes' numbers, which may lie beyond the total.
        with self.dataset.noting(None), flaws_of(confined(self.dataset.path, path)), path.open("rb") as lines:
            require_at_most(path, path.stat().st_size, MOST_LIST_BYTES, "bytes")
            for line in filter(bytes.strip, lines):
                numbers.add(int(json.loads(line)["episode_index"]))
                require_at_most(path, len(numbers), MOST_EPISODES, "or more episodes")
        for number in sorted(numbers):
            fields = {"episode_index": number, "episode_chunk": number // self.info["chunks_size"]}
            videos = {
                name: (self._path("video_path", video_key=name, **fields), -math.inf, math.inf) for name in self.videos
            }
            yield Files(number, self._path("data_path", **fields), videos)

    def _shared_files(self) -> Iterator[Files]:
        """Where the columns that place an episode are lacking, all lie in the first file, one after the other."""
        steps, fps = 0, float(self.info["fps"])
        for row in self._episode_rows():
            seconds, steps = steps / fps, steps + row["length"]
            videos = {}
            for name in self.videos:
                start = row.get(f"videos/{name}/from_timestamp", seconds)
                end = row.get(f"videos/{name}/to_timestamp", start + row["length"] / fps)
                path = self._path("video_path", video_key=name, **_file_fields(row, f"videos/{name}"))
                videos[name] = path, start - 0.5 / fps, end - 0.5 / fps  # halfway between frames, as times are rounded
            yield Files(int(row["episode_index"]), self._path("data_path", **_file_fields(row, "data")), videos)

    def _episode_rows(self) -> Iterator[dict[str, Any]]:
        folder, count = self.dataset.path, 0
        if not (paths := sorted(folder.glob("meta/episodes/*/*.parquet"))):
            raise FileError(f"{folder} lacks the list of its episodes, in meta/episodes.")
        for path in paths:
            with self.dataset.noting(None):
                rows = parquet.rows_of(confined(folder, path))
                require_at_most(path, count := count + len(rows), MOST_EPISODES, "episodes")
                placing = list(filter(PLACING_COLUMN.fullmatch, parquet.columns(path)))
                for batch in parquet.batches(path, placing, rows):
                    for row in batch.to_pylist():
                        if None not in row.values():
                            yield row
                        else:
                            self.dataset.note(Finding(row["episode_index"], None, "missing", f"{path} has gaps."))

    def _path(self, template: str, **fields: int | str) -> Path:
        return beneath(self.dataset.path, filled(self.info[template], **fields))

    def _table(self, files: Files, names: Sequence[str]) -> list[Array]:
        path = confined(self.dataset.path, files.table)
        return parquet.numbers(path, names, files.number if self.shares_files else None)

    def _clip(self, files: Files, camera: str) -> Clip:
        if camera in files.videos:
            path, start, end = files.videos[camera]
            return video_clip(confined(self.dataset.path, path), start, end)
        path = confined(self.dataset.path, files.table)
        rows = parquet.rows_of(path, files.number if self.shares_files else None)
        return Clip(path, len(rows), lambda step: self._images(path, camera, rows[step:]))

    def _images(self, path: Path, camera: str, rows: range) -> Iterator[Array]:
        folder = self.dataset.path
        for batch in parquet.batches(path, [camera], rows, IMAGES_AT_ONCE):
            for cell in batch[camera].to_pylist():
                match cell:
                    case {"bytes": bytes(contents)}:
                        yield picture(path, contents)
                    case {"path": str(name)}:
                        yield picture(confined(folder, beneath(folder, name)))
                    case _:
                        raise FlawError("unreadable", f"A row of {path} has no image in {camera}.")


def _file_fields(row: dict[str, Any], prefix: str) -> dict[str, int]:
    chunk, file = (int(row.get(f"{prefix}/{name}_index", 0)) for name in ("chunk", "file"))
    return {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_file": file}


def _ranges(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:MOST_RANGES]]
    return ", ".join(words) + " and more" * (len(runs) > MOST_RANGES)
