"""Alarms and incidents in a log."""

import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from visual_foresight.core import statistics
from visual_foresight.core.causes import CAUSES, Finding, finding
from visual_foresight.core.files import Header, StrPath, save_json, stamped, write_atomically
from visual_foresight.core.folders import locked_folder, require_writable
from visual_foresight.core.frames import Array, to_bytes
from visual_foresight.core.progress import progress
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.step import Step
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import rollout
from visual_foresight.evaluation.steps import usual_cause
from visual_foresight.logs.dataset import EVERYTHING, Selection
from visual_foresight.logs.importing import as_recording
from visual_foresight.logs.recording import Recording
from visual_foresight.report.scan import Snapshot, scan_page

SCORES, RESULT, PAGE = "scores.csv", "scan.json", "scan.html"
STEP = np.dtype([("score", float), ("alarm", bool), ("incident", bool), ("cause", np.uint8)])
MOST_SNAPSHOTS = 50

Named = dict[tuple[int, int, int], Finding]  # the latest of each cause, by an incident's episode and first step


def run_scan(
    source: StrPath,
    guard: Guard,
    out: StrPath,
    *,
    layout: str | None = None,
    selection: Selection = EVERYTHING,
    force: bool = False,
) -> Header:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        recording = as_recording(
            source, Path(scratch), guard.policy, guard.file.spec, layout, selection, guard.file.env
        )
        guard.file.require_same(recording.spec, "log")
        guard.require_fits(guard.policy, recording.spec, recording.settings["env"])
        with locked_folder(out) as folder:
            for name in (RESULT, SCORES, PAGE):
                require_writable(folder / name, force)
            episodes, named, snapshots = _replay(recording, guard)
            summary = _summary(Path(source).name, guard, episodes, named)
            summary["findings"] = list(map(asdict, recording.findings))
            write_atomically(folder / SCORES, _as_csv(episodes))
            write_atomically(folder / PAGE, scan_page(summary, list(episodes.values()), snapshots))
            save_json(folder / RESULT, "scan", summary)
    return stamped("scan", summary) | {"scores": str(folder / SCORES), "page": str(folder / PAGE)}


def _replay(recording: Recording, guard: Guard) -> tuple[dict[int, Array], Named, dict[tuple[int, int], Snapshot]]:
    rows: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    snapshots: dict[tuple[int, int], Snapshot] = {}
    named: Named = {}
    opened: dict[int, int] = {}  # the first step of each episode's latest incident
    seeds, indices, total, done = range(len(recording.episodes)), recording.indices, len(recording), 0
    cameras = [each.name for each in recording.spec.cameras]
    with progress("Scanning") as report:
        core = guard.core.serving(recording.spec, guard.policy)
        for step in rollout(PlaybackPool(recording), core.policy, seeds, defence=core, max_steps=total + 1):
            response = step.response
            assert isinstance(response, Step)
            judged = zip(*(getattr(response, name).tolist() for name in STEP.names or ()), strict=True)
            for episode, row in zip(step.episodes, judged, strict=True):
                rows[episode.seed].append(row)
            for place in response.incident.nonzero()[:, 0].tolist():
                index, cause = indices[step.episodes[place].seed], int(response.cause[place])
                if not response.before.incident[place]:
                    opened[index] = step.episodes[place].steps - 1
                    if len(snapshots) < MOST_SNAPSHOTS:
                        frames = response.context.arrived_frame, response.context.prediction, response.misfit
                        snapshots[index, opened[index]] = Snapshot(*(to_bytes(each[place]) for each in frames))
                named[index, opened[index], cause] = finding(cause, response.size[place].tolist(), cameras)
            done += len(step.episodes)
            report(done / total, f"{done:,} steps")
    return {indices[seed]: np.array(rows[seed], STEP) for seed in seeds}, named, snapshots


def _summary(name: str, guard: Guard, episodes: dict[int, Array], named: Named) -> Header:
    incidents = [
        {
            "episode": index,
            "first_step": start,
            "last_step": end - 1,
            "highest_score": _finite(steps["score"][start:end].max()),
            **named[index, start, usual_cause(steps["cause"][start:end])]._asdict(),
        }
        for index, steps in episodes.items()
        for start, end in statistics.runs(steps["incident"])
    ]
    return {
        "log": name,
        "preset": guard.preset,
        "threshold": _finite(guard.threshold),
        "calibrated_rate": guard.core.preset.calibration.get("rate"),
        "episodes": len(episodes),
        "steps": sum(map(len, episodes.values())),
        "alarms": sum(int(steps["alarm"].sum()) for steps in episodes.values()),
        "incidents": incidents,
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _as_csv(episodes: dict[int, Array]) -> str:
    rows = (
        f"{index},{step},{score:.7g},{alarm:d},{incident:d},{CAUSES[cause] or ''}\n"
        for index, steps in episodes.items()
        for step, (score, alarm, incident, cause) in enumerate(steps.tolist())
    )
    return "episode,step,score,alarm,incident,cause\n" + "".join(rows)
