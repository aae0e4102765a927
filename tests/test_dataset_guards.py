"""`fit --from` and `scan --guard` on video."""

import csv
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support import foresight, replay
from videos import TOP, WRIST, Played, arm, steps_shown, v2_table, v2_video, write_v2, write_v3, write_video

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.fitting.log_parts import affordable, log_parts
from visual_foresight.logs.importing import as_recording
from visual_foresight.logs.opening import open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*only watches")


def enlarged(played, factor=2):
    return Played(
        {name: each.repeat(factor, 1).repeat(factor, 2) for name, each in played.cameras.items()}, played.columns
    )


def scores(folder):
    with (folder / "scores.csv").open() as file:
        return [(int(row["episode"]), float(row["score"])) for row in csv.DictReader(file)]


@pytest.mark.slow
def test_a_guard_from_a_dataset_steps_on_full_frames_as_it_scans(tmp_path):
    folder = write_v2(tmp_path / "arm", {index: enlarged(arm(index, wrist=True)) for index in range(6)})
    v2_video(folder, 0).unlink()
    v2_table(folder, 3).write_text("no table")
    with pytest.warns(vf.ForesightWarning) as told:
        vf.fit(None, log=folder, cameras=["top"], restore=True, steps=100).save(tmp_path / "a.guard")
    assert [str(each.message)[:9] for each in told][:2] == ["Episode 0", "Episode 3"]
    guard = vf.Guard.load(tmp_path / "a.guard")
    assert guard.file.predictor.small.background.shape == (3, 96, 96)

    found = foresight("scan", folder, "--guard", tmp_path / "a.guard", "--out", tmp_path / "out")
    assert [(each["episode"], each["kind"]) for each in found["findings"]] == [(0, "missing"), (3, "unreadable")]
    assert [index for index, _ in scores(tmp_path / "out")] == np.repeat([1, 2, 4, 5], 12).tolist()
    episode = open_dataset(folder)[4]
    live = replay(guard, episode.frames(TOP), episode.actions)
    assert live[-1].observation.shape == live[-1].prediction.shape == (192, 192, 3)
    scanned = [score for index, score in scores(tmp_path / "out") if index == 4]
    assert [each.score for each in live] == pytest.approx(scanned, rel=0.01, abs=0.01)


def test_a_guard_from_a_video_with_no_table_needs_no_actions(tmp_path):
    video = write_video(tmp_path / "a.mp4", arm(0, 40).frames[:, 32:64, 32:64])
    vf.fit(None, log=video, restore=True, steps=100).save(tmp_path / "a.guard")
    (tmp_path / "a.csv").write_text("action\n" + "0.5\n" * 40)
    assert foresight("scan", video, "--guard", tmp_path / "a.guard", "--out", tmp_path / "out")["steps"] == 40


def test_a_shipped_guard_finds_its_entries_and_a_frozen_camera(tmp_path):
    def named(played, frozen):
        frames = np.concatenate([played.frames[:15], played.frames[[14] * 25]]) if frozen else played.frames
        return Played({"observation.images.camera": frames}, played.columns)

    write_v3(tmp_path / "arm", {3: named(arm(0, 40), False), 8: named(arm(0, 40), True)}, None)
    found = foresight("scan", tmp_path / "arm", "--guard", "zoo:arm", "--out", tmp_path / "out")
    assert [(each["episode"], each["first_step"] >= 15) for each in found["incidents"]] == [(8, True)]


def test_gray_images_are_stacked_for_a_guard_that_takes_stacks(tmp_path, pong_play):
    observations, actions = (each[:20] for each in pong_play)
    (folder := tmp_path / "pong").mkdir()
    for step, obs in enumerate(observations):
        Image.fromarray(obs[-1]).save(folder / f"{step}.png")
    with pytest.raises(vf.ForesightError, match=r"no actions.*--table"):
        foresight("scan", folder, "--guard", "zoo:pong", "--out", tmp_path / "out")
    (tmp_path / "taken.txt").write_text("\n".join(map(str, actions)))
    foresight("scan", folder, "--table", tmp_path / "taken.txt", "--guard", "zoo:pong", "--out", tmp_path / "out")
    live = [each.score for each in replay(vf.Guard.load("zoo:pong"), observations, actions)]
    assert [score for _, score in scores(tmp_path / "out")] == pytest.approx(live, rel=0.01, abs=0.01)


def test_the_parts_of_a_dataset_keep_frames_and_actions_together(tmp_path):
    played = {index: arm(index, wrist=True) for index in range(3)}
    whole = as_recording(write_v3(tmp_path / "arm", played), tmp_path / "unused", None)
    assert [each.name for each in whole.spec.cameras] == [TOP, WRIST]
    frames, actions = (
        np.concatenate([getattr(each, name) for each in played.values()]) for name in ("frames", "actions")
    )
    shown = []
    for part in (*log_parts(whole, tmp_path / "copy", 1000), affordable(whole, Budget(15))):
        steps = [step for place in range(len(part.episodes)) for step in part.replay(place)]
        shown.append(steps_shown((step.frame[:, :96].transpose(1, 2, 0) for step in steps), frames))
        assert np.array_equal([step.action for step in steps], actions[shown[-1]])
    assert list(map(sorted, shown)) == [
        list(range(*ends)) for ends in ((0, 23), (23, 32), (23, 36), (32, 36), (21, 36))
    ]
    assert not (tmp_path / "unused").exists()


def test_frames_wider_than_a_guard_takes_are_reduced(tmp_path):
    video = write_video(tmp_path / "a.mp4", np.tile(arm(0).frames[:3], (1, 1, 12, 1)))
    with pytest.warns(vf.ForesightWarning, match="read at 576x48"):
        recording = as_recording(video, tmp_path, None)
    assert next(recording.replay(0)).frame.shape == recording.spec.frame_shape == (3, 48, 576)


def test_ten_times_the_episodes_take_no_more_memory(tmp_path):
    peaks = []
    for count in (2, 20):
        folder = write_v3(tmp_path / str(count), dict.fromkeys(range(count), arm(0)))
        tracemalloc.start()
        recording = as_recording(folder, tmp_path / "unused", None)
        assert sum(1 for place in range(count) for _ in recording.replay(place)) == 12 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + arm(0).frames.nbytes
