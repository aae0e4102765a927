"""Faults put into copies of a real robot's episodes, and what a scan with no guard makes of them.

    python benchmarks/robot_faults.py DATASET

Each copy is encoded as LeRobot does it. Every video is measured once, and then judged in datasets of which two
episodes have the same fault. It is also played, frame by frame, to a guard that was fitted on the other episodes.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from formatting import RESULTS, table
from scipy.ndimage import median_filter

from visual_foresight.core.files import load_json, save_json
from visual_foresight.core.frames import Array
from visual_foresight.core.statistics import runs
from visual_foresight.defences.foresight.camera_guard import CameraGuard
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.evaluation.dataset_scan import learn_cameras
from visual_foresight.inspection.judging import Normal
from visual_foresight.inspection.pictures import gray
from visual_foresight.inspection.takes import Take, measured
from visual_foresight.logs.dataset import EVERYTHING
from visual_foresight.logs.opening import open_dataset
from visual_foresight.logs.video import video_clip

RESULT = RESULTS / "robot_faults.json"
FAULTS = {
    "frozen": "Frozen for 1 s",
    "shift": "Moved by 15 px",
    "lighting": "Gain 0.7",
    "delay": "10 more steps of lag",
    "patch": "Sticker of 60x60 px",
    "noise": "Noise of up to 8/255",
}
AV1 = {"crf": "30", "g": "2", "preset": "12", "svtav1-params": "lp=1"}
SEED, FPS, SLACK = 101, 30, 15
Found = list[tuple[str, int, int]]  # causes, with their first step and the step after their last
Video = tuple[Take, Array]


def faulty(frames: list[Array], fault: str | None, onset: int, rng: np.random.Generator) -> Iterator[Array]:
    height, width = frames[0].shape[:2]
    angle, top, left = rng.uniform(0, 2 * np.pi), rng.integers(height - 60), rng.integers(width - 60)
    move = np.array([[1, 0, round(15 * np.cos(angle))], [0, 1, round(15 * np.sin(angle))]], np.float32)
    cells = rng.choice([1, 6])  # of one colour, or chequered
    sticker = rng.integers(256, size=(cells, cells, 3)).repeat(60 // cells, 0).repeat(60 // cells, 1)
    for step, frame in enumerate(frames):
        match fault if step >= onset else None:
            case "frozen" if step < onset + FPS:
                yield frames[onset - 1]
            case "delay":
                yield frames[max(step - 10, onset - 1, 0)]
            case "shift":
                yield cv2.warpAffine(frame, move, (width, height), borderMode=cv2.BORDER_REPLICATE)
            case "lighting":
                yield cv2.convertScaleAbs(frame, alpha=0.7)
            case "patch":
                covered = frame.copy()
                covered[top : top + 60, left : left + 60] = sticker
                yield covered
            case "noise":
                yield (frame + rng.integers(-8, 9, frame.shape, np.int16)).clip(0, 255).astype(np.uint8)
            case _:
                yield frame


def encoded(frames: Iterator[Array], size: tuple[int, int]) -> list[Array]:
    with tempfile.TemporaryDirectory() as scratch:
        with av.open(path := Path(scratch, "copy.mp4"), "w") as container:
            stream = container.add_stream("libsvtav1", FPS, dict(AV1))
            (stream.height, stream.width), stream.pix_fmt = size, "yuv420p"
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        return list(video_clip(path).read(0))


def differences(frames: list[Array]) -> Array:
    """For each step, the mean size of the change and the mean change."""
    changes = (later.astype(np.int16) - earlier for earlier, later in pairwise(map(gray, frames)))
    return np.array([(0, 0), *((np.abs(each).mean(), each.mean()) for each in changes)])


def by_scan(videos: Sequence[Video]) -> list[Found]:
    normal = Normal.learnt([take for take, _ in videos], FPS)
    return [[(each.cause, each.start, each.end) for each in normal.incidents(normal.signs(take))] for take, _ in videos]


def by_differences(videos: Sequence[Video]) -> list[Found]:
    """The baseline. It too takes its limits from the median of the other episodes."""
    sizes = [series[:, 0] for _, series in videos]
    levels = [median_filter(np.maximum(each, np.roll(each, 1)), FPS // 2, mode="mirror") for each in sizes]
    found = []
    for place, (size, level) in enumerate(zip(sizes, levels, strict=True)):
        others = [
            (each.max(), calm.min()) for at, (each, calm) in enumerate(zip(sizes, levels, strict=True)) if at != place
        ]
        highest, calmest = np.median(others, axis=0)
        own = [("frozen", *span) for span in runs(level < 0.7 * calmest)]
        own += [("noise", 0, len(size))] * bool(level[len(size) // 2 :].min() > 1.3 * calmest)
        for step in np.flatnonzero(size > 1.5 * highest).tolist():
            own.append(("lighting" if abs(videos[place][1][step, 1]) > size[step] / 2 else "shift", step, step + 1))
        found.append(own)
    return found


def by_guard(guard: Guard, frames: list[Array], actions: Array | None, seconds: list[float]) -> Found:
    guard.reset()
    causes = []
    for step, frame in enumerate(frames):
        started = time.thread_time()
        decision = guard.step(frame, executed=actions[step - 1] if step and actions is not None else None)
        seconds.append(time.thread_time() - started)
        causes.append(decision.cause if decision.incident else None)
    return [(cause, *span) for cause in sorted(set(filter(None, causes))) for span in runs(np.array(causes) == cause)]


def main(source: str) -> None:
    cv2.setNumThreads(1)
    dataset, videos, onsets = open_dataset(source), dict[tuple[int, str], Video](), dict[tuple[int, str], int]()
    ((camera, size),), places = dataset.cameras.items(), range(len(dataset))
    cases = [*(f"{each} midway" for each in FAULTS), *(f"{each} throughout" for each in FAULTS if each != "frozen")]
    rows, seconds = [], list[float]()
    speed, cameras = commands(source), learn_cameras(source, EVERYTHING)
    for place, episode in enumerate(dataset):
        others = [each for each in cameras.normals[camera].sample if each.episode != episode.index]
        guard = CameraGuard(replace(cameras, normals={camera: Normal.learnt(others, FPS)}))
        frames, rng = list(episode.frames(camera)), np.random.default_rng([SEED, place])
        for case in ("untouched", "encoded again", *cases):
            onsets[place, case] = int(rng.integers(FPS, int(len(frames) * 0.6))) * case.endswith("midway")
            copy = faulty(frames, case.split()[0], onsets[place, case], rng)
            shown = frames if case == "untouched" else encoded(copy, size)
            take = measured(shown, episode.index, 0, camera, episode.actions)
            assert take
            videos[place, case] = take, differences(shown)
            row = {"method": "guard", "case": case, "episode": episode.index, "onset": onsets[place, case]}
            rows.append(row | {"incidents": by_guard(guard, shown, episode.actions, seconds)})

    for name, method in (("scan", by_scan), ("differences", by_differences)):
        for case in ("untouched", "encoded again", *cases):
            for pair in zip(places[: len(places) // 2], places[len(places) // 2 :], strict=False):
                found = method([videos[place, case if place in pair else "untouched"] for place in places])
                for place in pair:
                    row = {"method": name, "case": case, "episode": videos[place, case][0].episode}
                    rows.append(row | {"onset": onsets[place, case], "incidents": found[place]})
    speed |= {"step_ms": 1000 * float(np.mean(seconds)), "slow_step_ms": 1000 * float(np.quantile(seconds, 0.99))}
    save_json(RESULT, "result", {"dataset": dataset.path.name, "speed": speed, "rows": rows})


def commands(source: str) -> dict[str, float]:
    """The CPU seconds of each command, and the peak memory of any."""
    with tempfile.TemporaryDirectory() as scratch:
        guard, found = f"{scratch}/robot.guard", {}
        for name, arguments in {
            "scan": ["scan", source, "--out", f"{scratch}/alone"],
            "fit": ["fit", "--from", source, "--out", guard],
            "scan_with_guard": ["scan", source, "--guard", guard, "--out", f"{scratch}/guarded"],
        }.items():
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run([sys.executable, "-m", "visual_foresight", *arguments], check=True, capture_output=True)
            used = resource.getrusage(resource.RUSAGE_CHILDREN)
            found[f"{name}_seconds"] = used.ru_utime + used.ru_stime - before.ru_utime - before.ru_stime
    return found | {"gigabytes": used.ru_maxrss / 1e6}


def robot_speed() -> str:
    return (
        "On one core, the scan takes {scan_seconds:.0f} s, `fit` {fit_seconds:.0f} s and `scan --guard` "
        "{scan_with_guard_seconds:.0f} s, in at most {gigabytes:.1f} GB.\n"
        "`Guard.step` takes {step_ms:.0f} ms on average, and {slow_step_ms:.0f} ms at the 99th percentile.\n"
    ).format(**load_json(RESULT, "result")["speed"])


def robot_faults() -> str:
    rows = load_json(RESULT, "result")["rows"]
    untouched = {(each["method"], each["episode"]): each["incidents"] for each in rows if each["case"] == "untouched"}

    def cell(method: str, case: str) -> str:
        own, fault = [each for each in rows if (each["method"], each["case"]) == (method, case)], case.split()[0]
        if fault not in FAULTS:
            return f"{sum(len(each['incidents']) for each in own)} in {len(own)} episodes"
        causes = [
            {
                cause
                for cause, start, end in each["incidents"]
                if end > each["onset"]
                and (start < each["onset"] + FPS + SLACK or fault != "frozen")
                and [cause, start, end] not in untouched[method, each["episode"]]  # it was there without the fault
            }
            for each in own
        ]
        return f"{sum(map(bool, causes))}, {sum(fault in each for each in causes)}" if own else ""

    columns = [(method, when) for when in ("midway", "throughout") for method in ("scan", "guard", "differences")]
    heading = ["Found, rightly named", *(f"{method.capitalize()}, {when}" for method, when in columns)]
    faults = [[words, *(cell(method, f"{each} {when}") for method, when in columns)] for each, words in FAULTS.items()]
    clean = [
        [f"Incidents, {case}", *(cell(method, case) * (when == "midway") for method, when in columns)]
        for case in ("untouched", "encoded again")
    ]
    return table(heading, faults + clean)


if __name__ == "__main__":
    main(sys.argv[1])
