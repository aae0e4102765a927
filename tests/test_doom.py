"""The Doom env, on real ViZDoom."""

import gc
import multiprocessing
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

pytest.importorskip("vizdoom")

from visual_foresight.core.errors import SettingError
from visual_foresight.envs.doom import DoomEnv

ACTIONS = np.random.default_rng(0).integers(6, size=40)


@pytest.fixture
def env():
    with DoomEnv() as env:
        yield env


def play(env, seed, actions=ACTIONS):
    return np.stack([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


def play_in_new_env(seed):
    return play(DoomEnv(), seed)


def assert_nothing_left(instance, folder):
    """The instance id is in the engine's command line and in the names of its shared memory."""
    deadline = time.monotonic() + 10
    while any(instance in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])):
        assert time.monotonic() < deadline, "The engine is still running."
        time.sleep(0.05)
    assert not [*Path("/dev/shm").glob(f"*{instance}"), *folder.iterdir()]


def test_passes_gymnasiums_checks(env):
    check_env(env, skip_render_check=True)
    assert len(env.action_names) == env.action_space.n


def test_a_seed_gives_the_same_frames_whatever_was_played_before(env):
    frames = play(env, 1)
    for steps in (0, 1, 7, 40):
        play(env, 2, ACTIONS[::-1][:steps])
        assert np.array_equal(play(env, 1), frames)
    assert not np.array_equal(play(env, 2), frames)


def test_the_return_is_the_kills_and_death_terminates(env):
    env.reset(seed=0)
    rewards, terminated = [], False
    while not terminated:
        _, reward, terminated, truncated, _ = env.step(env.action_names.index("FIRE"))
        rewards.append(reward)
        assert not truncated
    assert sum(rewards) > 0
    assert min(rewards) == 0
    with pytest.raises(SettingError, match="reset"):
        env.step(0)


def test_the_time_limit_truncates(env):
    env.reset(seed=0)
    env.engine.send_game_command("god")
    assert [env.step(0)[2:4] for _ in range(525)] == [(False, False)] * 524 + [(False, True)]


@pytest.mark.parametrize("action", [-1, 6, 0.5])
def test_unknown_actions_are_refused(env, action):
    env.reset(seed=0)
    with pytest.raises(SettingError, match="actions 0 to 5"):
        env.step(action)


@pytest.mark.slow
def test_interleaved_envs_do_not_affect_each_other(env):
    with ExitStack() as stack:
        envs = [stack.enter_context(DoomEnv()) for _ in range(16)]
        frames = [[each.reset(seed=seed)[0] for seed, each in enumerate(envs)]]
        frames += [[each.step(action)[0] for each in envs] for action in ACTIONS]
    assert np.array_equal(np.stack(frames, 1), [play(env, seed) for seed in range(16)])


def test_a_worker_process_gives_the_same_frames(env):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert np.array_equal(pool.apply(play_in_new_env, (3,)), play(env, 3))


@pytest.mark.parametrize("closed", [True, False])
def test_closing_or_collecting_leaves_nothing(closed, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = DoomEnv()
    play(env, 0)
    instance = env.engine.get_instance_id()
    if closed:
        env.close()
    else:
        del env
        gc.collect()
    assert_nothing_left(instance, tmp_path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_end_of_the_interpreter_leaves_nothing(ending, tmp_path):
    code = (
        "import os; from visual_foresight.envs.doom import DoomEnv; env = DoomEnv(); env.reset(); "
        f"print(env.engine.get_instance_id(), flush=True); {ending}"
    )
    tmp_path.chmod(0o555)
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert not done.stderr
    assert_nothing_left(done.stdout.split()[0], tmp_path)
