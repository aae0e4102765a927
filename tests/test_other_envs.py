"""Other libraries' Atari frames, other layouts, continuous actions and the noisy camera."""

from itertools import pairwise

import ale_py
import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from support import Catch, Steered, SteeredPolicy, rearranged

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.envs.pool import EnvPool, pool_of
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.rollout import rollout

gym.register_envs(ale_py)


def sb3_pipeline(game):
    envs = VecFrameStack(DummyVecEnv([lambda: atari_wrappers.AtariWrapper(gym.make(game), clip_reward=False)]), 4)
    return envs, lambda stacks: stacks[0].transpose(2, 0, 1)


def cleanrl_pipeline(game):
    """Its scripts chain these wrappers. The gray is OpenCV's, as in the Gymnasium 0.29 that they pin."""

    def make():
        env = atari_wrappers.EpisodicLifeEnv(atari_wrappers.MaxAndSkipEnv(atari_wrappers.NoopResetEnv(gym.make(game))))
        env = atari_wrappers.FireResetEnv(env) if "FIRE" in env.unwrapped.get_action_meanings() else env
        env, gray = gym.wrappers.ResizeObservation(env, (84, 84)), gym.spaces.Box(0, 255, (84, 84), np.uint8)
        env = gym.wrappers.TransformObservation(env, lambda frame: cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), gray)
        return gym.wrappers.FrameStackObservation(env, 4)

    return DummyVecEnv([make]), lambda stacks: stacks[0]


@pytest.mark.parametrize("game", ["Breakout", "MsPacman"])
@pytest.mark.parametrize(("name", "pipeline"), [("sb3", sb3_pipeline), ("cleanrl", cleanrl_pipeline)])
def test_frames_equal_the_original_wrappers_over_lost_lives(game, name, pipeline):
    ours, (theirs, stack_of) = vf.make_atari(game, preprocessing=name), pipeline(f"{game}NoFrameskip-v4")
    theirs.seed(7)
    assert np.array_equal(ours.reset(seed=7)[0], stack_of(theirs.reset()))
    rng, lost_lives = np.random.default_rng(0), 0
    while lost_lives < 2:
        action = int(rng.integers(ours.action_space.n))
        stack, reward, terminated, _, info = ours.step(action)
        their_stacks, their_rewards, their_ends, _ = theirs.step([action])
        assert np.array_equal(stack, stack_of(their_stacks))
        assert (reward, info["new_stack"], terminated) == (their_rewards[0], their_ends[0], False)
        lost_lives += info["new_stack"]


@pytest.mark.slow
def test_a_new_stack_restarts_the_guard_and_ends_a_recorded_stretch(tmp_path):
    policy = vf.load_policy(lambda batch: batch.new_tensor([0, 0, 0, 1.0]).expand(len(batch), 4), output="logits")
    pool = EnvPool("Breakout", preprocessing="sb3")
    recording = record(policy, pool, tmp_path, Budget(300), explore=0)
    assert len(recording.episodes) > len({episode.seed for episode in recording.episodes})
    assert all(episode.cut for episode in recording.episodes)

    class LastFrame:
        history, background = 1, torch.zeros(1, 84, 84)

        def __call__(self, frames, actions):
            return frames

    guard = vf.calibrate(policy, pool, LastFrame(), steps=4)
    seen = [
        (int(transition.response.before.age) == 0, not transition.observations[0, -2].any())
        for transition in rollout(pool, policy, [0], defence=guard.core)
    ]
    assert [restarted for restarted, _ in seen] == [padded for _, padded in seen]
    assert sum(restarted for restarted, _ in seen) == 5


@pytest.mark.parametrize(
    ("shape", "arrange", "layout", "stack"),
    [
        ((3, 18, 22), lambda obs: obs, "gray-first", 3),
        ((3, 18, 22), lambda obs: obs.transpose(1, 2, 0), "gray-last", 3),
        ((1, 18, 22), lambda obs: obs[0], "gray-first", 1),
        ((2, 18, 22), lambda obs: obs[..., None], "gray-last", 2),
        ((1, 18, 22, 3), lambda obs: obs[0], "rgb-last", 1),
        ((2, 18, 22, 3), lambda obs: obs.transpose(0, 3, 1, 2), "rgb-first", 2),
        ((2, 18, 22, 3), lambda obs: np.concatenate(obs, axis=2), "rgb-last", 2),
        ((4, 18, 22, 3), lambda obs: np.concatenate(obs.transpose(0, 3, 1, 2)), "rgb-first", 4),
    ],
)
def test_the_layout_is_read_from_the_shape_or_seen_in_play(catch_policy, shape, arrange, layout, stack):
    pool = EnvPool(rearranged(Catch(shape), arrange))
    assert (pool.spec.layout, pool.spec.stack) == (layout, stack)
    assert vf.evaluate(catch_policy, pool, episodes=3)["mean_return"] == 1
    observations = np.stack([pool.take(1)[0].reset(seed=0)[0]])
    assert np.array_equal(pool.spec.from_planes(pool.spec.planes(observations)), observations)


def test_an_ambiguous_layout_is_asked_about():
    still = rearranged(Catch((3, 18, 22)), np.zeros_like)
    with pytest.raises(vf.ForesightError, match=r"gray-first \(a stack of 3\) or rgb-first \(a stack of 1\).*layout"):
        EnvPool(still)
    assert EnvPool(still, layout="rgb-first").spec.colours == 3


def test_an_env_by_id_or_factory_plays_several_games_at_once(catch_policy):
    gym.register("CatchForTests-v0", Catch)
    for source in ("CatchForTests-v0", Catch):
        assert max(len(transition.episodes) for transition in rollout(pool_of(source), catch_policy, range(3))) == 3
    shared = Catch()
    with pytest.raises(vf.ForesightError, match="same env twice"):
        vf.evaluate(catch_policy, lambda: shared)
    with pytest.raises(vf.ForesightError, match="settings of Atari games"):
        vf.evaluate(catch_policy, Catch, sticky=0.25)


def test_an_episode_that_never_ends_hits_the_cap(catch_policy):
    class Endless(Catch):
        def step(self, action):
            return self._draw(), 0.0, False, False, {}

    assert vf.evaluate(catch_policy, Endless, episodes=1, max_steps=30)["cut"] == [True]


@pytest.mark.slow
def test_continuous_actions_from_fit_to_attack(steered_guard):
    policy, errors = steered_guard.policy, steered_guard.file.training["held_out"]
    assert errors["mse"] < errors["wrong_actions_mse"] / 1.5

    def score(**setting):
        return vf.evaluate(policy, Steered, episodes=12, **setting)["mean_return"]

    attacker = vf.Attacker("fgsm", "4/255")
    assert score(attacker=attacker) < 0.3 < 0.7 < score(attacker=attacker, guard=steered_guard)
    obs, _ = Steered().reset(seed=0)
    decision = steered_guard.step(obs, executed=[0.5, 99])
    assert decision.action == pytest.approx(policy.act(decision.observation))
    assert decision.observation.shape == decision.prediction.shape == (18, 22, 3)
    with pytest.raises(vf.ForesightError, match="2 numbers"):
        steered_guard.step(obs, executed=1)


@pytest.mark.slow
def test_continuous_scores_are_l1_over_the_action_range(steered_guard):
    first, second = (steered_guard.policy.meaning.bounds.new_tensor([each]) for each in ([0, 5], [9, 4]))
    distance = steered_guard.file.presets["paper"].detector.between(steered_guard.policy, first, second)
    assert float(distance) == pytest.approx(2 / 4 + 1 / 10)  # 9 is held to 2


def test_a_discrete_policy_does_not_fit_a_continuous_env():
    with pytest.raises(vf.ForesightError, match="policy has 2 actions, but the env has a continuous action of 2"):
        vf.evaluate(vf.load_policy(SteeredPolicy(), output="logits"), Steered)


def test_the_noisy_camera_adds_its_noise_once_and_by_the_seed(catch_policy):
    def seen(noise):
        transitions = rollout(EnvPool(Catch(), noise=noise), catch_policy, [4], driver=lambda transition: np.array([1]))
        return np.array([transition.observations[0] for transition in transitions], int)

    noisy, exact = seen(3), seen(0)
    assert (noisy - exact)[:, -1].std() == pytest.approx(3, abs=0.1)
    assert all(np.array_equal(earlier[1], later[0]) for earlier, later in pairwise(noisy))
    assert np.array_equal(noisy, seen(3))


@pytest.mark.slow
def test_a_guard_fitted_for_noise_is_quiet_on_it_and_sees_an_attack(catch_policy, catch_guard_file):
    guard = vf.calibrate(catch_policy, Catch, catch_guard_file, noise=3, steps=600, rate=0.02)
    assert guard.file.env["noise"] == 3
    rates = [
        vf.evaluate(catch_policy, Catch, guard=each, noise=3, attacker=attacker, episodes=16)["guard"]["alarm_rate"]
        for each, attacker in (
            (guard, None),
            (guard, vf.Attacker("noise", "4/255")),
            (vf.Guard.load(catch_guard_file, catch_policy), None),
        )
    ]
    assert rates[0] < 0.06 < 0.9 < min(rates[1:])
