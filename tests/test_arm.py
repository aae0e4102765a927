"""The Arm env, on real MuJoCo."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from visual_foresight.core.errors import SettingError
from visual_foresight.envs.arm import MAX_STEPS, TOLERANCE, ArmEnv, tip_position

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (10, 2)).astype(np.float32)
STILL = np.zeros(2, np.float32)


def frames(env, seed):
    yield env.reset(seed=seed)[0]["camera"]
    for action in ACTIONS:
        yield env.step(action)[0]["camera"]


def episode(env, seed):
    return np.array(list(frames(env, seed)))


def run_python(code, **variables):
    command = [sys.executable, "-c", f"from visual_foresight.envs.arm import ArmEnv\n{code}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)


@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_passes_check_env():
    check_env(ArmEnv(render_mode="rgb_array"))


def test_a_seed_gives_the_same_frames_whatever_was_played_before():
    env = ArmEnv()
    first, other = episode(env, 1), episode(env, 2)
    assert np.array_equal(episode(env, 1), first)
    assert not np.array_equal(other, first)


def test_interleaved_envs_do_not_affect_each_other():
    together = np.array(list(zip(*(frames(ArmEnv(), seed) for seed in range(16)), strict=True)))
    for seed in (0, 7, 15):
        assert np.array_equal(together[:, seed], episode(ArmEnv(), seed))


def test_an_env_can_move_to_another_thread():
    env = ArmEnv()
    expected = episode(env, 0)
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(episode, env, 0).result(), expected)


def test_sensor_noise_is_about_two_gray_levels():
    env = ArmEnv()
    env.reset(seed=0)
    still = np.array([env.step(STILL)[0]["camera"] for _ in range(20)])
    assert np.sqrt(still.var(0, ddof=1).mean()) == pytest.approx(2, abs=0.1)


def test_lighting_differs_a_little_between_episodes():
    env = ArmEnv()
    table = np.array([env.reset(seed=seed)[0]["camera"][-8:].mean() for seed in range(20)])
    assert 0.02 < table.std() / table.mean() < 0.1


def test_the_joints_say_nothing_of_the_puck_or_the_goal():
    env = ArmEnv()
    starts = np.array([[*env.reset(seed=seed)[0]["joints"], *env.positions.ravel()] for seed in range(400)])
    assert abs(np.corrcoef(starts.T)[:2, 2:]).max() < 0.15


def test_pushing_the_puck_into_the_goal_ends_the_episode():
    env = ArmEnv()
    joints = env.reset(seed=0)[0]["joints"]
    # Both lie on the arc that the tip sweeps when the shoulder turns.
    env._data.qpos[2:4], env._data.mocap_pos[0, :2] = tip_position(joints + np.array([[0.4, 0], [0.7, 0]]))
    for _ in range(20):
        _, reward, terminated, truncated, info = env.step(np.array([1, 0]))
        assert reward == terminated == info["is_success"] == (np.linalg.norm(np.subtract(*env.positions)) < TOLERANCE)
        if terminated:
            break
    assert (terminated, truncated) == (True, False)


def test_an_episode_is_truncated_at_the_step_limit():
    env = ArmEnv()
    env.reset(seed=0)
    assert [env.step(STILL)[3] for _ in range(MAX_STEPS)] == [False] * (MAX_STEPS - 1) + [True]
    with pytest.raises(SettingError, match="reset"):
        env.step(STILL)


@pytest.mark.parametrize("action", [0.5, [0, 0, 0], [0, np.nan]])
def test_a_bad_action_is_refused(action):
    env = ArmEnv()
    env.reset(seed=0)
    with pytest.raises(SettingError, match="two numbers"):
        env.step(action)


def test_the_interpreter_exits_quietly():
    result = run_python("closed, left_open = ArmEnv(), ArmEnv(); closed.reset(); closed.close(); left_open.reset()")
    assert (result.returncode, result.stderr) == (0, "")


def test_without_opengl_the_error_names_the_packages():
    assert "apt-get install libegl1" in run_python("ArmEnv().reset()", MUJOCO_GL="disable").stderr
