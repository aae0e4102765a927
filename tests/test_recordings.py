import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Catch, foresight, kill_when

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.core.spec import Spec
from visual_foresight.evaluation.record import record
from visual_foresight.logs.recording import Recording
from visual_foresight.logs.windows import split


def assert_replays_exactly(recording, env):
    step = 0
    for episode in recording.episodes:
        obs, _ = env.reset(seed=episode.seed)
        for _ in range(episode.steps):
            assert np.array_equal(recording.frames[step, 0], obs[-1])
            obs, reward, *_ = env.step(int(recording.steps["action"][step]))
            assert recording.steps["reward"][step] == reward
            step += 1
    assert step == len(recording) > 0


def test_a_recording_is_lossless_and_holds_each_frame_once(pong_recording):
    recording = Recording.open(pong_recording.folder)
    assert len(recording) == 600
    assert (recording.folder / "frames.bin").stat().st_size == 600 * 84 * 84
    assert_replays_exactly(recording, vf.make_atari("Pong", sticky=0.0))


def test_a_mixed_recording_holds_the_policys_own_play_too(tmp_path, catch_policy):
    record(catch_policy, Catch(), tmp_path, Budget(500), explore=1, mixed=True)
    recording = record(catch_policy, Catch(), tmp_path, Budget(1500), explore=1)  # it goes on as it began
    scores = [[each.score for each in recording.episodes if each.seed % 4 == turn and not each.cut] for turn in (0, 1)]
    assert set(scores[0]) == {1}
    assert np.mean(scores[1]) < 0.5


@pytest.mark.parametrize(("explore", "changed"), [(0, 0), (0.3, 0.2)])
def test_the_share_of_random_actions(tmp_path, catch_policy, explore, changed):
    recording = record(catch_policy, Catch(), tmp_path, Budget(1500), explore=explore)
    greedy = [catch_policy.act(frame.repeat(2, axis=0)) for frame in recording.frames]
    assert np.mean(greedy != recording.steps["action"]) == pytest.approx(changed, rel=0.2)


@pytest.mark.slow
def test_a_killed_recording_goes_on(tmp_path):
    command = ["record", "--policy", "zoo:pong", "--env", "Pong", "--out", tmp_path, "--max-steps", 40]
    kill_when(lambda: (tmp_path / "recording.json").exists() and Recording.open(tmp_path).episodes, *command)
    kept = Recording.open(tmp_path)
    with (tmp_path / "frames.bin").open("ab") as frames:
        frames.write(b"half a game")
    assert foresight(*command, "--steps", len(kept) + 51)["steps"] == len(kept) + 51
    recording = Recording.open(tmp_path)
    assert recording.episodes[: len(kept.episodes)] == kept.episodes
    assert len({episode.seed for episode in recording.episodes}) == len(recording.episodes)
    assert_replays_exactly(recording, vf.make_atari("Pong", sticky=0.25))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(lengths=st.lists(st.integers(10, 20), min_size=1, max_size=12), horizon=st.integers(1, 5))
def test_no_window_crosses_a_reset_or_the_held_out_border(tmp_path_factory, lengths, horizon):
    recording = Recording(tmp_path_factory.mktemp("numbered"), Spec((4, 16, 16), 256), {})
    starts = np.cumsum([0, *lengths])
    for start, length in zip(starts, lengths, strict=False):  # step t shows t, and takes the action t + 1
        steps = range(start, start + length)
        recording.add_episode(0, [np.full((1, 16, 16), t, np.uint8) for t in steps], [(t + 1, 0) for t in steps], False)

    targets = []
    for windows in split(recording):
        batch = windows.batch(np.arange(windows.count(horizon)), 4, horizon, torch.device("cpu"))
        shown = (torch.cat([batch.past, batch.future[:, :, 0]], dim=1)[:, :, 0, 0] * 255).round().int()
        targets.append(set(shown[:, 4:].flatten().tolist()))
        for frames, actions in zip(shown.tolist(), batch.actions.tolist(), strict=True):
            game = np.searchsorted(starts, frames[4], side="right") - 1
            steps = range(frames[4] - 4, frames[4] + horizon)
            assert starts[game] < frames[4] <= frames[-1] < starts[game + 1]
            assert frames == [max(t, starts[game]) for t in steps]
            assert actions == [t + 1 if t >= starts[game] else 0 for t in steps[:-1]]
    assert not targets[0] & targets[1]


def test_a_cut_recording_is_refused(tmp_path, catch_policy):
    record(catch_policy, Catch(), tmp_path, Budget(40))
    (tmp_path / "frames.bin").write_bytes(b"x")
    with pytest.raises(vf.ForesightError, match=r"frames\.bin is cut short"):
        Recording.open(tmp_path)


def test_an_env_that_is_no_frame_stack_is_refused(tmp_path, catch_policy):
    env = gym.wrappers.TransformObservation(Catch(), lambda obs: obs[::-1], None)
    with pytest.raises(vf.ForesightError, match="not a stack of its latest frames"):
        record(catch_policy, env, tmp_path, Budget(40))
