"""The guard that `fit` makes from videos with no policy."""

import numpy as np
import pytest
from faulty_videos import FAULTS, ONSET, STEPS, played
from stored_files import ARCHIVES
from support import Catch, foresight, replay
from videos import TOP, WRIST, Played, write_v3, write_video

import visual_foresight as vf
from visual_foresight.core import files
from visual_foresight.inspection import watching
from visual_foresight.logs.opening import open_dataset


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    clean = write_v3(folder / "clean", {index: played(index) for index in range(3, 15, 2)})
    assert foresight("fit", "--from", clean, "--out", folder / "a.guard")["source"]["incidents"] == 0
    return folder / "a.guard"


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Other episodes, under indices that the guard has seen too. The last one is sound."""
    episodes = {index: played(15 + 2 * index, fault) for index, fault in enumerate([*FAULTS, None])}
    return write_v3(tmp_path_factory.mktemp("robot") / "later", episodes)


def live(path, episode, arrange=lambda frame: frame, **settings):
    return replay(vf.Guard.load(path, **settings), map(arrange, episode.frames(TOP)), episode.actions)


def test_a_scan_names_each_fault_though_most_episodes_have_one(path, later, tmp_path):
    found = foresight("scan", later, "--guard", path, "--out", tmp_path)
    assert [(each["episode"], each["cause"]) for each in found["incidents"]] == list(enumerate(FAULTS))


@pytest.mark.parametrize(("index", "fault"), list(enumerate([*FAULTS, None])))
def test_the_live_guard_names_each_fault_and_nothing_before_it(path, later, index, fault):
    decisions = live(path, open_dataset(later)[index])
    assert not any(each.incident for each in decisions[: ONSET if fault else STEPS])
    assert [each.cause for each in decisions if each.incident][-1:] == [fault] * bool(fault)
    assert all(each.alarm == (each.score > 1) == bool(each.cause) for each in decisions)


@pytest.mark.parametrize("fault", ["shift", "lighting"])
def test_a_shift_and_a_gain_are_undone_unless_it_only_monitors(path, later, fault):
    episode = open_dataset(later)[index := list(FAULTS).index(fault)]
    true, arrived = played(15 + 2 * index).frames[-1, :-8].astype(float), list(episode.frames(TOP))[-1]
    last, watched = live(path, episode)[-1], live(path, episode, monitor=True)[-1]
    assert last.message.endswith("; corrected")
    assert np.abs(last.observation[:-8] - true).mean() < 0.6 * np.abs(arrived[:-8] - true).mean()
    assert watched.message.endswith("not corrected")
    assert np.array_equal(watched.observation, arrived)


def test_floats_with_the_colours_first_give_the_same_decisions(path, later):
    episode = open_dataset(later)[list(FAULTS).index("lighting")]
    plain, floats = live(path, episode), live(path, episode, lambda frame: frame.transpose(2, 0, 1) / np.float32(255))
    assert [each.score for each in floats] == [each.score for each in plain]
    assert np.array_equal((floats[-1].observation * 255).round().transpose(1, 2, 0), plain[-1].observation)


def test_a_moved_camera_stays_an_incident_when_its_start_is_forgotten(path, later, monkeypatch):
    monkeypatch.setattr(watching, "LONGEST_TAKE", 30)
    monkeypatch.setattr("visual_foresight.defences.foresight.camera_guard.LONGEST_TAKE", 30)
    decisions = live(path, open_dataset(later)[list(FAULTS).index("shift")])
    assert {each.cause for each in decisions[-15:]} == {"shift"}


def test_lost_frames_are_held_and_then_open_an_incident(path):
    frames, actions = played(3).frames, played(3).actions
    decisions = replay(vf.Guard.load(path), [None, *frames[1:5], frames[5] * np.nan, *[None] * 9], actions)
    assert [each.cause for each in decisions] == ["lost", *[None] * 4, *["lost"] * 10]
    assert (decisions[5].incident, decisions[-1].incident, decisions[-1].score) == (False, True, np.inf)
    assert np.array_equal((decisions[-1].observation * 255).round(), frames[4])


def test_several_cameras_come_in_a_dict_and_the_faulty_one_is_named(tmp_path):
    def both(seed, fault=None):
        wrist = played(seed, fault).frames[:, ::-1].copy()
        return Played({TOP: played(seed).frames, WRIST: wrist}, played(seed).columns)

    guard = vf.fit(None, log=write_v3(tmp_path / "arm", {index: both(index) for index in (3, 5, 7)}))
    episode = both(9, "lighting")
    stream = [{TOP: top, WRIST: wrist, "joints": 1} for top, wrist in zip(*episode.cameras.values(), strict=True)]
    last = replay(guard, stream[:50], episode.actions)[-1]
    assert last.message.startswith(f"{WRIST}: exposure changed: gain 0.")
    assert last.observation.keys() == stream[0].keys()
    with pytest.raises(vf.ForesightError, match="dict with the cameras"):
        guard.step(episode.frames[0])


def test_wrong_input_is_refused_and_changes_nothing(path, tmp_path):
    guard, (first, second, *_), action = vf.Guard.load(path), played(3).frames, played(3).actions[0]
    wanted = replay(guard, [first, second], [action])[-1].score
    replay(guard, [first], [])
    for obs, executed, cause in (
        (second, None, "executed="),
        (second, [0, np.nan], "2 finite numbers"),
        (second[:50], action, r"shape \(96, 96, 3\)"),
    ):
        with pytest.raises(vf.ForesightError, match=cause):
            guard.step(obs, executed=executed)
    assert guard.step(second, executed=action).score == wanted

    for frames, cause in ((played(3).frames[:, :64], "fitted on frames of 96x96"), (played(3).frames, "actions of")):
        with pytest.raises(vf.ForesightError, match=cause):
            foresight("scan", write_video(tmp_path / "a.mp4", frames), "--guard", path, "--out", tmp_path / "out")


def test_what_needs_a_predictor_says_so(path, tmp_path):
    for use in (
        lambda: vf.Guard.load(path, "zoo:arm"),
        lambda: vf.Guard.load(path).batched(2),
        lambda: vf.evaluate("zoo:arm", "Arm", guard=vf.Guard.load(path)),
        lambda: vf.guard_env(Catch(), vf.Guard.load(path)),
        lambda: foresight("export", "--guard", path, "--out", tmp_path / "a.onnx"),
    ):
        with pytest.raises(vf.ForesightError, match="--restore"):
            use()


def test_a_damaged_file_is_refused(path, tmp_path):
    header, tensors = files.load_tensors(path)
    files.save_tensors(tmp_path / "a.guard", header["format"], header, tensors | {"0.1.flow": tensors["0.1.flow"][1:]})
    with pytest.raises(vf.ForesightError, match=r"damaged.*flow"):
        vf.Guard.load(tmp_path / "a.guard")


def test_a_stored_guard_of_version_1_still_finds_a_fault():
    guard, episode = vf.Guard.load(ARCHIVES / "camera-1.guard"), played(9, "lighting")
    causes = [each.cause for each in replay(guard, episode.frames[:50, ::3, ::3], episode.actions) if each.incident]
    assert set(causes) == {"lighting"}
    assert len(causes) < 50 - ONSET
