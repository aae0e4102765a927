"""`scan` with no guard, on videos of `Arm` with faults put in before they are encoded."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from browser import in_browser
from faulty_videos import FAULTS, INDICES, LAG, ONSET, STEPS, played
from support import foresight
from typer.testing import CliRunner
from videos import FPS, TOP, WRIST, v2_video, write_v2, write_v3, write_video

import visual_foresight as vf
from visual_foresight.cli import app
from visual_foresight.evaluation import dataset_scan as scan


def scanned(folder, *options):
    return foresight("scan", folder, "--out", folder.parent / f"{folder.name}-scan", *options)


def causes(found):
    return [(each["episode"], each["cause"]) for each in found["incidents"]]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Seven of twenty episodes have a fault."""
    faults = dict(zip(INDICES[1::2], FAULTS, strict=False))
    episodes = {index: played(index, faults.get(index)) for index in INDICES}
    return faults, scanned(write_v3(tmp_path_factory.mktemp("robot") / "<i>faulty", episodes))


def test_each_fault_is_named_in_its_own_episode_and_nothing_else_is(faulty):
    faults, found = faulty
    assert causes(found) == list(faults.items())
    assert all(abs(each["first_step"] - ONSET) <= 3 for each in found["incidents"])
    sizes = {each["cause"]: each["size"] for each in found["incidents"]}
    assert sizes["frozen"]["steps"] == pytest.approx(FPS, abs=2)
    assert sizes["delay"]["steps"] == pytest.approx(7, abs=1)
    assert sizes["shift"] == {"down": 4, "right": 0}
    assert sizes["lighting"]["gain"] == pytest.approx(0.7, abs=0.05)
    assert sizes["patch"]["pixels"] == pytest.approx(144, rel=0.4)


def test_the_tables_hold_every_episode_and_incident(faulty):
    faults, found = faulty
    folder = Path(found["page"]).parent
    incidents, episodes = (
        list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("incidents.csv", "episodes.csv")
    )
    assert {int(each["episode"]): each["cause"] for each in incidents} == faults
    assert [int(each["episode"]) for each in episodes] == list(INDICES)
    assert foresight("info", folder / "scan.json")["incidents"] == found["incidents"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["delay", "shift", "lighting", "patch", "noise", "blur"])
def test_a_fault_that_began_between_episodes_is_found(tmp_path, fault):
    episodes = {index: played(index, fault if index in (7, 9) else None, onset=0) for index in INDICES[:10]}
    assert causes(scanned(write_v2(tmp_path / "robot", episodes))) == [(7, fault), (9, fault)]


def test_repeated_frames_and_a_steady_lag_are_stated_once_and_are_no_incident(tmp_path, faulty):
    assert (faulty[1]["cameras"][0]["frame_rate"], faulty[1]["cameras"][0]["stated_frame_rate"]) == (FPS, FPS)
    episodes = {index: played(index) for index in INDICES[:8]}
    for each in episodes.values():
        each.cameras[TOP] = each.frames[(np.arange(STEPS) // 2 * 2 - 4).clip(0)]
    found = scanned(write_v2(tmp_path / "robot", episodes, "av1"), "--strict")
    (camera,) = found["cameras"]
    assert camera["frame_rate"] == pytest.approx(FPS / 2, abs=1)
    assert camera["lag_steps"] - faulty[1]["cameras"][0]["lag_steps"] in (4, 5)
    assert faulty[1]["cameras"][0]["lag_steps"] == pytest.approx(LAG, abs=1)


def test_a_robot_at_rest_is_not_a_frozen_camera(tmp_path):
    episodes = {index: played(index) for index in INDICES[:8]}
    frames, actions = episodes[7].frames, episodes[7].actions
    frames[40 + LAG :], actions[40:] = frames[40 + LAG], 0
    assert causes(scanned(write_v2(tmp_path / "robot", episodes))) == []


def test_a_camera_that_moves_with_the_robot_raises_only_true_incidents(tmp_path):
    episodes = {index: played(index) for index in INDICES[:8]}
    for each in episodes.values():
        places = (24 + 20 * np.sin(each.actions.cumsum(0) / 8))[(np.arange(STEPS) - 1).clip(0)]
        pairs = zip(each.frames, places, strict=True)
        each.cameras[TOP] = np.stack([cv2.getRectSubPix(frame, (48, 48), tuple(24 + at)) for frame, at in pairs])
        each.cameras[TOP] = each.frames.repeat(2, 1).repeat(2, 2)
    episodes[7].frames[ONSET:] = FAULTS["frozen"](episodes[7].frames[ONSET:])
    found = scanned(write_v2(tmp_path / "robot", episodes))
    assert "moves with the robot" in found["cameras"][0]["normal"][-1]
    assert causes(found) == [(7, "frozen")]


@pytest.mark.slow
def test_swapped_cameras_are_named(tmp_path):
    episodes = {index: played(index) for index in INDICES[:8]}
    for index, each in episodes.items():
        views = each.frames, np.rot90(each.frames, axes=(1, 2))[..., ::-1]
        each.cameras = dict(zip((TOP, WRIST), views[:: -1 if index == 9 else 1], strict=True))
    assert [
        (each["episode"], each["message"]) for each in scanned(write_v2(tmp_path / "robot", episodes))["incidents"]
    ] == [
        (9, f"{TOP}: shows the view of {WRIST}"),
        (9, f"{WRIST}: shows the view of {TOP}"),
    ]


@pytest.mark.slow
def test_episodes_outside_the_sample_and_long_ones_are_judged_too(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "SAMPLED_TAKES", 8)
    monkeypatch.setattr(scan, "LONGEST_TAKE", STEPS // 2)
    episodes = {index: played(index, "lighting" if index == 11 else None) for index in INDICES}
    found = scanned(write_v2(tmp_path / "robot", episodes))
    assert causes(found) == [(11, "lighting")]
    assert (found["incidents"][0]["first_step"], found["incidents"][0]["last_step"]) == (ONSET, STEPS - 1)


@pytest.mark.slow
def test_strict_fails_a_pipeline_on_a_flaw_and_the_rest_is_still_scanned(tmp_path):
    folder = write_v2(tmp_path / "robot", {index: played(index) for index in INDICES[:6]})
    v2_video(folder, 5).unlink()
    command = ["scan", str(folder), "--out", str(tmp_path / "scan"), "--json"]
    done = CliRunner().invoke(app, [*command, "--strict"])
    found = json.loads(done.stdout)
    assert (done.exit_code, found["episodes"], found["findings"][-1]["episode"]) == (1, 5, 5)
    assert "already exists" in str(CliRunner().invoke(app, command).exception or "")
    assert CliRunner().invoke(app, [*command, "--force"]).exit_code == 0


@pytest.mark.parametrize("fault", [None, "frozen", "shift", "patch"])
def test_one_video_with_no_actions_shows_sudden_faults_and_says_what_it_cannot_check(tmp_path, fault):
    found = scanned(write_video(tmp_path / "run.mp4", played(3, fault).frames))
    assert causes(found) == ([(0, fault)] if fault else [])
    assert all(words in " ".join(found["cameras"][0]["normal"]) for words in ("no actions", "only sudden faults"))


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (3, 16, 200, 3), (30, 64, 64, 3)])
def test_tiny_and_blank_videos_are_scanned(tmp_path, shape):
    for name in "abcd":
        write_video(tmp_path / f"videos/{name}.mp4", np.zeros(shape, np.uint8))
    found = scanned(tmp_path / "videos")
    assert (found["steps"], found["incidents"]) == (4 * shape[0], [])


def test_a_log_that_is_no_video_needs_a_guard(pong_recording, tmp_path):
    with pytest.raises(vf.ForesightError, match="needs --guard"):
        foresight("scan", pong_recording.folder, "--out", tmp_path)


@pytest.mark.slow
def test_the_page_has_a_timeline_and_pictures_of_each_incident(faulty):
    faults, found = faulty
    with in_browser(Path(found["page"])) as page:
        assert page.inner_text("h1") == "Scan of <i>faulty"
        assert page.locator(".episode").count() == len(INDICES)
        assert page.locator(".episode a").all_inner_texts() == list(faults.values())
        assert page.eval_on_selector_all("figure img", "all => all.map(each => each.naturalWidth)") == [96] * 21
