"""Which array of an .npz log is which, and how much memory reading it takes."""

import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

import visual_foresight as vf
from visual_foresight.logs import npz_arrays
from visual_foresight.logs.formats import open_log
from visual_foresight.logs.importing import as_recording

LENGTHS = [4, 7, 5]
IDS = np.repeat(np.arange(3), LENGTHS)
COUNTER = np.concatenate([np.arange(length) for length in LENGTHS])
FIRST = COUNTER == 0
LAST = np.roll(FIRST, -1)
FRAMES = np.random.default_rng(0).integers(256, size=(16, 18, 22), dtype=np.uint8)
ACTIONS = np.arange(16) % 3


@pytest.fixture
def read(tmp_path, catch_policy):
    def read(**changes):
        arrays = {"observations": FRAMES, "actions": ACTIONS} | changes
        np.savez(tmp_path / "a.npz", **{name: array for name, array in arrays.items() if array is not None})
        return as_recording(tmp_path / "a.npz", tmp_path / "copy", catch_policy)

    return read


def lengths(recording):
    return [episode.steps for episode in recording.episodes]


@pytest.mark.filterwarnings("error::visual_foresight.ForesightWarning")
@pytest.mark.parametrize(
    "marks",
    [
        *({name: LAST} for name in ("terminated", "Truncated", "DONE", "terminal", "is_terminal", "isLast")),
        *({name: LAST} for name in ("timeouts", "next.done", "episode_ends", "infos/TimeLimit.truncated")),
        *({name: FIRST} for name in ("is_first", "episode_starts", "EpisodeStart")),
        *({name: IDS + 5} for name in ("episode", "episode_ids", "episode_index", "traj_idx")),
        *({name: COUNTER + 1} for name in ("t", "timesteps", "frame_index", "step_count", "frame")),
        {"episode_id": np.array(["b", "a", "c"])[IDS]},
        {"dones": LAST.astype(np.float32)[:, None]},
        {"not_done": ~LAST},
        {"step_type": 1 - FIRST + LAST},
        {"meta/episode_ends": [4, 11, 16]},
        {"episode_ends": [3, 10, 15]},
        {"episode_starts": [0, 4, 11]},
        {"episode_lengths": LENGTHS},
        {"terminated": LAST & (IDS == 0), "truncated": LAST & (IDS > 0)},
        {"is_first": FIRST, "is_last": LAST, "is_terminal": LAST & False, "step": np.arange(16)},
    ],
    ids=lambda marks: "+".join(marks),
)
def test_episodes_end_under_any_usual_name(read, marks):
    recording = read(**marks)
    assert lengths(recording) == LENGTHS
    assert np.array_equal(recording.frames[:, 0], FRAMES)


def test_one_length_may_serve_all_episodes(read):
    assert lengths(read(episode_length=8)) == [8, 8]


@pytest.mark.parametrize(
    "names", [("obs", "acts", "rews"), ("Images", "Action", "Reward"), ("states", "a", "r"), ("data/img", "ac", "rew")]
)
def test_observations_actions_and_rewards_have_other_names(read, names):
    recording = read(observations=None, actions=None, **dict(zip(names, (FRAMES, ACTIONS, IDS), strict=True)))
    assert np.array_equal(recording.frames[:, 0], FRAMES)
    assert recording.steps.tolist() == list(zip(ACTIONS, IDS, strict=True))


@pytest.mark.parametrize(
    "marks", [LAST, IDS, COUNTER / 30, np.where(LAST, 0, 0.99), LENGTHS, [0, 4, 11], np.array([{}] * 16)]
)
def test_an_unknown_array_that_may_mark_episodes_is_refused_unless_another_does(read, marks):
    for changes in ({}, {"terminated": LAST & False}):
        with pytest.raises(vf.ForesightError, match="may mark episodes, under unknown names: fertig"):
            read(fertig=marks, **changes)
    with pytest.warns(vf.ForesightWarning, match="were not used: fertig"):
        assert lengths(read(fertig=marks, dones=LAST)) == LENGTHS


def test_other_unknown_arrays_are_named(read):
    more = {"next_obs": FRAMES, "states": np.ones((16, 3)), "values": np.sin(np.arange(16.0) * 2), "steps": 16}
    with pytest.warns(vf.ForesightWarning, match="were not used: next_obs, states, values, steps, clock"):
        assert lengths(read(**more, clock=np.arange(16))) == [16]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pixels": FRAMES}, "could be observations or pixels"),
        ({"acts": ACTIONS}, "could be actions or acts"),
        ({"observations": None, "seen": FRAMES}, r"but has actions \(16,\), seen \(16, 18, 22\)"),
        ({"episode_id": np.arange(16) % 2}, "episode_id .* returns to an earlier episode"),
        ({"t": np.random.default_rng(0).permutation(16)}, "does not count each episode's steps"),
        ({"episode_lengths": [4, 7]}, "16 actions, but 2 episode_lengths"),
        ({"done": IDS}, "done holds other values than 0 and 1"),
        ({"dones": FIRST & (IDS > 0), "episode_id": IDS}, "episode_id and dones .* one step apart"),
        ({"rewards": np.where(LAST, np.nan, 0)}, "13 finite rewards"),
    ],
)
def test_a_log_with_two_readings_or_none_is_refused(read, changes, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        read(**changes)


@pytest.mark.parametrize(
    "stored", [np.asfortranarray(FRAMES), (FRAMES / 255).astype(">f8"), np.float16(FRAMES / 255), FRAMES / 254.9999]
)
def test_pixels_are_the_same_however_they_are_stored(read, stored):
    assert np.array_equal(read(observations=stored, done=LAST).frames[:, 0], FRAMES)


def test_a_large_array_in_fortran_order_is_refused(read, monkeypatch):
    monkeypatch.setattr(npz_arrays, "MOST_FORTRAN_BYTES", FRAMES.nbytes - 1)
    with pytest.raises(vf.ForesightError, match=r"Fortran order.*ascontiguousarray\(observations\)"):
        read(observations=np.asfortranarray(FRAMES))


def test_a_changed_pixel_is_noticed_even_if_the_last_observation_is_not_needed(tmp_path):
    np.savez(path := tmp_path / "a.npz", obs=np.zeros((4, 128, 128), np.uint8), actions=ACTIONS[:3])
    path.write_bytes(path.read_bytes().replace(bytes(9000), b"\1" * 9000, 1))
    with pytest.raises(vf.ForesightError, match="CRC"):
        [np.asarray(episode.observations["obs"]) for episode in open_log(path).episodes(["obs"])]


def test_stacks_that_break_off_late_in_a_log_are_noticed(read):
    stacks = np.arange(300, dtype=np.uint8)[:, None, None, None] + np.zeros((2, 18, 22), np.uint8)
    stacks[:, 1] += 1
    with warnings.catch_warnings(action="error"):
        read(observations=stacks, actions=np.zeros(300))
    stacks[250:] += 9
    with pytest.warns(vf.ForesightWarning, match="At 1 of 300 steps"):
        read(observations=stacks, actions=np.zeros(300))


@pytest.mark.parametrize(("dtype", "packing"), [("f4", zipfile.ZIP_DEFLATED), ("u1", zipfile.ZIP_STORED)])
def test_memory_does_not_grow_with_one_long_episode(tmp_path, pong_guard, dtype, packing):
    def peak(steps):
        path, header = tmp_path / f"{steps}.npz", {"descr": dtype, "fortran_order": False, "shape": (steps, 84, 84)}
        with zipfile.ZipFile(path, "w", packing, compresslevel=1) as archive:
            with archive.open("observations.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(np.full((84, 84), step % 2, dtype).tobytes() for step in range(steps))
            with archive.open("actions.npy", "w") as file:
                np.save(file, np.zeros(steps, int))
        tracemalloc.start()
        try:
            recording = as_recording(path, tmp_path / str(steps), pong_guard.policy, pong_guard.file.spec)
            most = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert np.array_equal(recording.frames[:, 0, 0, 0] > 0, np.arange(steps) % 2)
        return most

    assert peak(5000) - peak(1000) < 4000 * 84 * 84 / 10
