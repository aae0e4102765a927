"""A guard is checked against the game, the preprocessing and the frame skip of an Atari env, whoever made it."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, MaxAndSkipObservation
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

import visual_foresight as vf
from visual_foresight.envs.pool import EnvPool

gym.register_envs(ale_py)


class Hold(gym.Wrapper):
    """A frame skip that no attribute gives away."""

    def step(self, action):
        return [self.env.step(action) for _ in range(4)][-1]


def gymnasiums(game="Pong", skip=4):
    return FrameStackObservation(AtariPreprocessing(gym.make(f"ALE/{game}-v5", frameskip=1), frame_skip=skip), 4)


def sb3s(name):
    return FrameStackObservation(gym.wrappers.ReshapeObservation(AtariWrapper(gym.make(name)), (84, 84)), 4)


def resized(env):
    return FrameStackObservation(gym.wrappers.ResizeObservation(gym.wrappers.GrayscaleObservation(env), (84, 84)), 4)


def play(env):
    env.reset()
    for _ in range(3):
        env.step(0 if isinstance(env, gym.Env) else np.zeros(env.num_envs, int))


KINDS = {
    "ours": vf.make_atari,
    "ours, wrapped": lambda game: gym.wrappers.TimeLimit(vf.make_atari(game), 100),
    "our vector": lambda game: vf.make_atari_vector(game, 1),
    "theirs": gymnasiums,
    "their vector": lambda game: gym.make_vec(f"ALE/{game}-v5", 1),
    "sync": lambda game: SyncVectorEnv([gymnasiums, lambda: gymnasiums(game)]),
    "async": lambda game: AsyncVectorEnv([lambda: gymnasiums(game)]),
    "dummy": lambda game: DummyVecEnv([lambda: vf.make_atari(game)]),
    "subproc": lambda game: SubprocVecEnv([lambda: gymnasiums(game)], "fork"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_wrappers_refuse_another_games_guard(pong_guard, kind):
    right, wrong = KINDS[kind]("Pong"), KINDS[kind]("SpaceInvaders")
    play(vf.guard_env(right, pong_guard))
    with pytest.raises(vf.ForesightError, match="made for Pong, not SpaceInvaders"):
        vf.guard_env(wrong, pong_guard)
    with pytest.raises(vf.ForesightError, match="made for Pong, not SpaceInvaders"):
        vf.attack_env(wrong, pong_guard.policy, vf.Attacker("fgsm", "1/255"), guard=pong_guard)
    right.close()
    wrong.close()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gymnasiums("SpaceInvaders"), "made for Pong, not SpaceInvaders"),
        (lambda: vf.make_atari("Pong", preprocessing="cleanrl"), "as gymnasium, not as cleanrl"),
        (lambda: gymnasiums(skip=2), "frame skip of 4, not of 2"),
        (lambda: resized(gym.make("PongNoFrameskip-v4")), "not of 1"),
        (lambda: resized(gym.make("Pong-v4")), "not of 2 to 4"),
        (lambda: sb3s("ALE/Pong-v5"), "skips frames twice: it has a frame skip of 4, and another of 4"),
        (lambda: MaxAndSkipObservation(vf.make_atari("Pong"), 2), "skips frames twice"),
        (lambda: resized(Hold(gym.make("ALE/Pong-v5"))), "skips frames twice.* 16 frames long"),
        (lambda: Hold(vf.make_atari("Pong")), "skips frames twice.* 16 frames long"),
    ],
)
def test_evaluate_and_guard_env_refuse_the_same_envs(pong_guard, make, cause):
    env = make()
    with pytest.raises(vf.ForesightError, match=cause):
        vf.evaluate(pong_guard.policy, env, guard=pong_guard, episodes=1, max_steps=2)
    with pytest.raises(vf.ForesightError, match=cause):
        play(vf.guard_env(env, pong_guard))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: VecFrameStack(make_atari_env("ALE/Pong-v5"), 4), "skips frames twice"),
        (lambda: DummyVecEnv([lambda: Hold(gymnasiums())]), "skips frames twice"),
        (lambda: AtariVectorEnv("pong", 1, frameskip=3), "frame skip of 4, not of 3"),
    ],
)
def test_vector_envs_with_other_frames_are_refused(pong_guard, make, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        play(vf.guard_env(make(), pong_guard))


def test_a_shipped_guard_serves_sb3s_usual_env(pong_guard):
    env = vf.guard_env(VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4), pong_guard)
    env.reset()
    assert not any(env.step(np.zeros(1, int))[-1][0]["incident"] for _ in range(20))


def test_a_double_skip_is_refused_without_a_guard_too(pong_policy):
    env = sb3s("ALE/Pong-v5")
    with pytest.raises(vf.ForesightError, match="frame skip"):
        vf.fit(pong_policy, env, steps=100)
    with pytest.raises(vf.ForesightError, match="frame skip"):
        vf.attack_env(env, pong_policy, vf.Attacker("fgsm", "1/255"))


def test_a_skip_of_four_fits_whoever_does_it(pong_guard):
    env = resized(Hold(gym.make("PongNoFrameskip-v4")))
    assert vf.evaluate(pong_guard.policy, env, guard=pong_guard, episodes=1, max_steps=2)["env"]["game"] == "Pong"
    play(vf.guard_env(env, pong_guard))


@pytest.mark.slow
def test_a_guard_fitted_on_another_skip_keeps_to_it(pong_policy):
    guard = vf.fit(pong_policy, lambda: gymnasiums(skip=2), predictor="zoo:pong", steps=100)
    play(vf.guard_env(gymnasiums(skip=2), guard))
    for env in ("Pong", gymnasiums()):
        with pytest.raises(vf.ForesightError, match="frame skip of 2"):
            vf.evaluate(pong_policy, env, guard=guard, episodes=1, max_steps=2)


def test_measuring_the_skip_leaves_the_next_game_as_it_was():
    (measured,) = EnvPool(sb3s("BreakoutNoFrameskip-v4")).take(1)
    fresh = sb3s("BreakoutNoFrameskip-v4")
    assert np.array_equal(measured.reset(seed=3)[0], fresh.reset(seed=3)[0])
    assert measured.unwrapped.ale.getEpisodeFrameNumber() == fresh.unwrapped.ale.getEpisodeFrameNumber()
