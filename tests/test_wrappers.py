import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack
from support import Catch, Steered, rearranged

import visual_foresight as vf


@pytest.fixture
def guard(catch_guard_file, catch_policy):
    return vf.Guard.load(catch_guard_file, catch_policy)


def users_loop(env, policy, seed):
    obs, info = env.reset(seed=seed)
    infos, over = [], False
    while not over:
        infos.append(info)
        assert env.observation_space.contains(obs)
        obs, reward, over, _, info = env.step(policy.act(obs))
    return reward, infos


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [lambda obs: obs, lambda obs: obs.transpose(1, 2, 0)])
@pytest.mark.parametrize("aware", [False, True])
def test_a_users_own_loop_gives_what_evaluate_does(catch_policy, guard, arrange, aware):
    attacker = vf.Attacker("fgsm", "12/255", objective="worst", aware=aware)
    env = vf.guard_env(vf.attack_env(rearranged(Catch(), arrange), catch_policy, attacker, guard=guard), guard)
    games = [users_loop(env, catch_policy, seed) for seed in range(6)]
    result = vf.evaluate(catch_policy, Catch(), guard=guard, attacker=attacker, episodes=6)
    assert [reward for reward, _ in games] == result["returns"]
    assert sum(info["alarm"] for _, infos in games for info in infos) == result["guard"]["alarms"] > 50
    assert all(info["attacked"] for info in games[0][1])


def test_the_attack_alone_hurts_and_the_guard_mends_it(catch_policy, guard):
    attacked = vf.attack_env(Catch(), catch_policy, vf.Attacker("fgsm", "2/255", objective="worst"))
    scores = [
        sum(users_loop(env, catch_policy, seed)[0] for seed in range(10))
        for env in (attacked, vf.guard_env(attacked, guard))
    ]
    assert scores[0] <= 2 < 7 <= scores[1]


@pytest.mark.slow
def test_continuous_actions(steered_guard):
    attacker = vf.Attacker("fgsm", "2/255", aware=True)
    env = vf.guard_env(vf.attack_env(Steered(), steered_guard.policy, attacker, guard=steered_guard), steered_guard)
    alarms = sum(info["alarm"] for info in users_loop(env, steered_guard.policy, 0)[1])
    assert (
        alarms
        == vf.evaluate(steered_guard.policy, Steered(), guard=steered_guard, attacker=attacker, episodes=1)["guard"][
            "alarms"
        ]
    )


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_envs_restart_the_guard_in_both_autoreset_modes(guard, mode):
    makers = [Catch, lambda: gym.wrappers.TimeLimit(Catch(), 5)]
    envs, singles = (
        vf.guard_env(SyncVectorEnv(makers, autoreset_mode=mode), guard),
        [vf.guard_env(make(), guard) for make in makers],
    )
    observations, infos = envs.reset(seed=0)
    wanted, ended = [env.reset(seed=seed) for seed, env in enumerate(singles)], [False, False]
    for actions in np.random.default_rng(0).integers(3, size=(40, 2)):
        for place, (obs, info) in enumerate(wanted):
            assert np.abs(observations[place].astype(int) - obs).max() <= 1
            assert infos["guard_score"][place] == pytest.approx(info["guard_score"], abs=0.02)
        observations, _, _, _, infos = envs.step(actions)
        for place, env in enumerate(singles):
            if ended[place]:
                wanted[place], ended[place] = env.reset(), False
                continue
            obs, _, terminated, truncated, info = env.step(actions[place])
            over = terminated or truncated
            wanted[place] = env.reset() if over and mode is AutoresetMode.SAME_STEP else (obs, info)
            ended[place] = over and mode is AutoresetMode.NEXT_STEP


def test_what_a_wrapper_cannot_do_is_refused(catch_policy, guard):
    for call, cause in (
        (lambda: vf.attack_env(Catch(), catch_policy, vf.Attacker("fgsm", 0.003)), "whole gray levels"),
        (lambda: vf.attack_env(Catch(), catch_policy, vf.Attacker("stealth")), "needs a guard"),
        (lambda: vf.guard_env(Catch((3, 18, 22)), guard), r"shape \(2, 18, 22\)"),
        (lambda: vf.guard_env(SyncVectorEnv([Catch], autoreset_mode=AutoresetMode.DISABLED), guard), "reset itself"),
        (lambda: vf.guard_env("Pong", guard), "not a str"),
    ):
        with pytest.raises(vf.ForesightError, match=cause):
            call()


def breakout():
    return VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=2, seed=0), 4)


@pytest.fixture(scope="module")
def sb3_model_and_guard(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("sb3"), PPO("CnnPolicy", breakout(), seed=0, device="cpu")
    model.save(folder / "ppo.zip")
    guard = vf.fit(vf.load_policy(folder / "ppo.zip"), "Breakout", steps=100)
    assert guard.file.env["preprocessing"] == "sb3"
    guard.save(folder / "breakout.guard")
    return model, folder / "breakout.guard"


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_in_monitor_mode_the_scores_are_sb3s_own(sb3_model_and_guard, deterministic):
    model, path = sb3_model_and_guard
    lost_lives = []

    def note(scope, _):
        if scope["done"] and "alarm" in scope["info"]:
            lost_lives.append(scope["info"]["guard_score"])

    def scores(envs):
        model.set_random_seed(0)
        return evaluate_policy(model, envs, 2, deterministic=deterministic, return_episode_rewards=True, callback=note)

    assert scores(vf.guard_env(breakout(), vf.Guard.load(path, model, preset="paper", monitor=True))) == scores(
        breakout()
    )
    assert len(lost_lives) >= 10
    assert set(lost_lives) == {0}  # the new stack is a fresh start, and not a surprise


@pytest.mark.slow
def test_an_attacked_and_guarded_vec_env(sb3_model_and_guard):
    model, path = sb3_model_and_guard
    envs = vf.guard_env(vf.attack_env(breakout(), model, vf.Attacker("fgsm", "4/255")), vf.Guard.load(path, model))
    plain, errors = breakout(), []
    restored, true = envs.reset(), plain.reset()
    for _ in range(60):
        actions = model.predict(restored)[0]
        (restored, *_, infos), true = envs.step(actions), plain.step(actions)[0]
        errors.append(np.abs(restored[..., -1].astype(int) - true[..., -1]).mean())
        assert all(info["attacked"] and info["alarm"] for info in infos)
    assert np.mean(errors) < 0.5
