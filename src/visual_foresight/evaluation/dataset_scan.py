"""From a dataset to its incidents. A sample teaches what is normal, and the rest streams past it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from visual_foresight.core.errors import FileError, MismatchError, SettingError
from visual_foresight.core.files import Header, StrPath, save_json, stamped, write_atomically
from visual_foresight.core.folders import locked_folder, require_writable
from visual_foresight.core.progress import progress
from visual_foresight.evaluation.incident_pictures import pictures_of
from visual_foresight.inspection.judging import Normal, described, repeated_share, shown_camera
from visual_foresight.inspection.signs import Sign
from visual_foresight.inspection.stored import Cameras
from visual_foresight.inspection.takes import LONGEST_TAKE, Take, measured
from visual_foresight.logs.dataset import EVERYTHING, Dataset, Episode, Selection
from visual_foresight.logs.findings import warn_of
from visual_foresight.logs.opening import is_dataset, open_dataset
from visual_foresight.report.dataset_scan import MOST_PICTURED, dataset_page
from visual_foresight.report.pages import as_csv

T = TypeVar("T")
Sample = dict[tuple[int, int, str], Take]  # by the episode's index, the first step and the camera

RESULT, PAGE, INCIDENTS, EPISODES = "scan.json", "scan.html", "incidents.csv", "episodes.csv"
INCIDENT_COLUMNS = ("episode", "camera", "first_step", "last_step", "cause", "message")
EPISODE_COLUMNS = ("episode", "camera", "steps", "repeated_share", "lag_steps", "incidents")
SAMPLED_TAKES = 24


def scan_dataset(
    source: StrPath, out: StrPath, selection: Selection = EVERYTHING, force: bool = False, known: Cameras | None = None
) -> Header:
    """Without `known`, what is normal is learnt from the dataset itself."""
    if not Path(source).exists():
        raise FileError(f"{source} does not exist.")
    if not is_dataset(source):
        lacking = "a guard with a predictor" if known else "--guard"
        raise SettingError(f"{source} needs {lacking}. Only a LeRobot dataset, a video or a folder of images does not.")
    fitted_on = {"cameras": list(known.normals), "actions": known.action_keys} if known else {}
    dataset = open_dataset(source, selection.or_as(fitted_on))
    with locked_folder(out) as folder:
        for name in (RESULT, PAGE, INCIDENTS, EPISODES):
            require_writable(folder / name, force)
        sample = {} if known else _sampled(dataset)
        normals = _matched(dataset, known) if known else _learnt(dataset, sample)

        incidents, rows, pictures, steps = [], [], list[dict[str, str]](), []
        with progress("Scanning") as report:
            for place, episode in enumerate(dataset):
                report(place / len(dataset), f"{place:,} episodes")
                judged = [_judged(episode, name, normals, sample) for name in episode.clips if name in normals]
                for row, found in judged:
                    for each in found[: max(0, MOST_PICTURED - len(pictures))]:
                        pictures.append(pictures_of(episode, each, normals[each["camera"]]))
                    rows.append(row)
                    incidents += found
                steps += [max(row["steps"] for row, _ in judged)] if judged else []
        summary = {
            "log": dataset.path.name,
            "episodes": len(steps),
            "steps": sum(steps),
            "cameras": [{"name": name, **each.description} for name, each in normals.items()],
            "incidents": incidents,
            "findings": list(map(asdict, dataset.findings)),
        }
        table = [{name: each[name] for name in INCIDENT_COLUMNS} for each in incidents]
        write_atomically(folder / INCIDENTS, as_csv(table, INCIDENT_COLUMNS))
        write_atomically(folder / EPISODES, as_csv(rows, EPISODE_COLUMNS))
        write_atomically(folder / PAGE, dataset_page(summary, rows, pictures))
        save_json(folder / RESULT, "scan", summary)
    return stamped("scan", summary) | {"page": str(folder / PAGE)}


def learn_cameras(source: StrPath, selection: Selection) -> Cameras:
    dataset = open_dataset(source, selection)
    normals = _learnt(dataset, sample := _sampled(dataset))
    counts = {
        "log": dataset.path.name,
        "episodes": len({each.episode for each in sample.values()}),
        "steps": max(sum(map(len, each.sample)) for each in normals.values()),
        "incidents": sum(len(each.incidents(each.signs(take))) for each in normals.values() for take in each.sample),
    }
    warn_of(dataset.findings)
    sizes = {name: dataset.cameras[name] for name in normals}
    return Cameras(normals, sizes, list(dataset.action_keys), dataset.action_size, counts)


def _learnt(dataset: Dataset, sample: Sample) -> dict[str, Normal]:
    takes = {name: [each for each in sample.values() if each.camera == name] for name in dataset.cameras}
    if not sample:
        raise dataset.unusable("has no episode with two frames or more")
    return {name: Normal.learnt(each, dataset.fps) for name, each in takes.items() if each}


def _matched(dataset: Dataset, known: Cameras) -> dict[str, Normal]:
    """By the dataset's names. A single camera may have any."""
    names = {name: name for name in known.normals}
    if len(known.normals) == len(dataset.cameras) == 1:
        names = dict(zip(known.normals, dataset.cameras, strict=True))
    for ours, theirs in names.items():
        if theirs not in dataset.cameras:
            raise MismatchError(f"The guard needs the camera {ours}, and the dataset has {', '.join(dataset.cameras)}.")
        if (size := dataset.cameras[theirs]) != known.sizes[ours]:
            ours, theirs = (f"{each[1]}x{each[0]}" for each in (known.sizes[ours], size))
            raise MismatchError(f"The guard was fitted on frames of {ours}, and the dataset has {theirs}.")
        if (fps := known.normals[ours].fps) and dataset.fps and not math.isclose(fps, dataset.fps, rel_tol=0.05):
            raise MismatchError(f"The guard was fitted at {fps:.4g} frames a second, not at {dataset.fps:.4g}.")
    if known.uses_actions and dataset.action_size != known.action_size:
        raise MismatchError(
            f"The guard needs actions of {known.action_size} numbers, and the dataset's have {dataset.action_size} "
            "(--table, --action)."
        )
    return {theirs: known.normals[ours] for ours, theirs in names.items()}


def _spread(items: Sequence[T]) -> list[T]:
    return [items[each] for each in np.unique(np.linspace(0, len(items) - 1, SAMPLED_TAKES).round().astype(int))]


def _stretches(episode: Episode) -> Iterator[tuple[int, int]]:
    count = -(-episode.steps // LONGEST_TAKE)
    return pairwise(np.linspace(0, episode.steps, count + 1).round().astype(int).tolist())


def _take(episode: Episode, camera: str, start: int, end: int) -> Take | None:
    images = islice(episode.frames(camera, start=start), end - start)
    return measured(images, episode.index, start, camera, None if episode.actions is None else episode.actions[start:])


def _sampled(dataset: Dataset) -> Sample:
    stretches = [(place, *each) for place in _spread(range(len(dataset))) for each in _stretches(dataset[place])]
    sample, chosen = Sample(), _spread(stretches) if stretches else []
    with progress("Learning what is normal") as report:
        for done, (place, start, end) in enumerate(chosen):
            report(done / len(chosen), f"{done} of {len(chosen)} stretches of video")
            episode = dataset[place]
            for camera in episode.clips:
                if take := _take(episode, camera, start, end):
                    sample[episode.index, start, camera] = take
    return sample


def _judged(episode: Episode, camera: str, normals: dict[str, Normal], sample: Sample) -> tuple[Header, list[Header]]:
    """One camera's row of `episodes.csv`, and its incidents."""
    normal, incidents, shares, lags, steps = normals[camera], list[Header](), [], [], 0
    for start, end in _stretches(episode):
        if not (take := sample.get((episode.index, start, camera)) or _take(episode, camera, start, end)):
            break
        signs, steps = normal.signs(take), steps + len(take)
        shares.append(repeated_share(signs))
        lags.append(signs.lag)
        if other := shown_camera(signs, normals):
            found = [(Sign("likeness", 1, 0, len(take), "unfamiliar", {}), f"shows the view of {other}")]
        else:
            found = [(each, "") for each in normal.incidents(signs)]
        for sign, words in found:
            _add(incidents, _incident(take, sign, words, is_named=len(normals) > 1))
        if len(take) < end - start:  # the video is damaged from here on
            break
    figures = episode.index, camera, steps, _median(shares), _median(lags), len(incidents)
    return dict(zip(EPISODE_COLUMNS, figures, strict=True)), incidents


def _incident(take: Take, sign: Sign, words: str, is_named: bool) -> Header:
    size, usual_words = described(sign)
    words = words or usual_words
    return {
        "episode": take.episode,
        "camera": take.camera,
        "first_step": take.first_step + sign.start,
        "last_step": take.first_step + sign.end - 1,
        "cause": sign.cause,
        "size": size,
        "message": f"{take.camera}: {words}" if is_named else words,
    }


def _add(incidents: list[Header], new: Header) -> None:
    """A fault that goes on into the next take stays one incident."""
    for each in incidents:
        if each["cause"] == new["cause"] and 0 <= new["first_step"] - each["last_step"] <= 2:
            each["last_step"] = new["last_step"]
            return
    incidents.append(new)


def _median(values: Sequence[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return round(float(np.median(known)), 2) if known else None
