import numpy as np
import pytest
from support import Catch, foresight

import visual_foresight as vf
from visual_foresight.evaluation import metrics
from visual_foresight.evaluation.rollout import rollout


def games_played(pool, policy, seeds=(0, 1), **setting):
    games = {game.seed: game for tick in rollout(pool, policy, seeds, max_steps=70, **setting) for game in tick.games}
    return {seed: game.fingerprint for seed, game in games.items()}


def test_epsilon_0_or_ratio_0_gives_the_clean_game_exactly(pong, pong_policy):
    clean = games_played(pong, pong_policy)
    assert games_played(pong, pong_policy, attacker=vf.Attacker("bim", 0)) == clean
    assert games_played(pong, pong_policy, attacker=vf.Attacker("bim", "8/255", ratio=0)) == clean
    assert games_played(pong, pong_policy, attacker=vf.Attacker("fgsm", "8/255")) != clean


def test_a_game_depends_on_its_seed_and_not_on_the_batch(pong, pong_policy, pong_guard):
    def noise(scene):
        rng_of = [track.rng for track in scene.tracks]
        return scene.clean + scene.clean.new_tensor(np.array([rng.normal(size=(1, 84, 84)) for rng in rng_of]))

    setting = {"seeds": [0, 1, 2], "attacker": vf.Attacker(noise, "16/255", ratio=0.5), "guard": pong_guard.core}
    together = games_played(pong, pong_policy, width=3, **setting)
    assert games_played(pong, pong_policy, width=2, **setting) == together
    assert len(set(together.values())) == 3


def test_evaluate_agrees_with_a_users_own_loop(catch_policy, catch_guard_file):
    guard, env, returns, alarms = vf.Guard.load(catch_guard_file, catch_policy), Catch(), [], 0
    for seed in range(5, 25):
        obs, _ = env.reset(seed=seed)
        guard.reset()
        over = False
        while not over:
            decision = guard.step(obs)
            obs, reward, over, *_ = env.step(decision.action)
            alarms += decision.alarm
        returns.append(reward)
    result = vf.evaluate(catch_policy, Catch(), guard=guard, episodes=20, seed=5)
    assert (result["returns"], result["guard"]["alarms"]) == (returns, alarms)
    assert result["distinct_games"] == len({env.reset(seed=seed)[0].tobytes() for seed in range(5, 25)}) < 20


def test_random_play_is_the_floor(catch_policy):
    assert vf.evaluate(catch_policy, Catch(), episodes=30)["mean_return"] == 1
    assert vf.evaluate(catch_policy, Catch(), episodes=30, explore=1)["mean_return"] < 0.3


def test_in_the_detection_setting_the_agent_takes_its_clean_actions(catch_policy, catch_guard_file):
    setting = {
        "guard": vf.Guard.load(catch_guard_file, catch_policy),
        "attacker": vf.Attacker("fgsm", "1/255", ratio=0.5, objective="worst"),
    }
    result = vf.evaluate(catch_policy, Catch(), episodes=60, detection=True, **setting)
    found = result["detection"]
    assert result["mean_return"] == 1
    assert found["positives"] + found["failed_attacks"] == result["attack"]["attacked_steps"]
    assert found["negatives"] == 60 * 16 - result["attack"]["attacked_steps"]
    assert found["average_precision"] > found["chance_level"]


def test_failed_attacks_are_left_out_and_few_positives_give_no_figure():
    scores = np.repeat([0.9, 0.5, 0.7, 0.1, 0.0], 100)
    attacked, fooled = np.repeat([1, 1, 0, 0, 1], 100) > 0, np.repeat([1, 1, 0, 0, 0], 100) > 0
    found = metrics.detection(scores, attacked, fooled, threshold=0.5)
    assert found["average_precision"] == pytest.approx(0.5 * 1 + 0.5 * 2 / 3)
    assert (found["chance_level"], found["recall"], found["failed_attacks"]) == (0.5, 0.5, 100)
    assert metrics.detection(scores[101:], attacked[101:], fooled[101:], 0.5)["average_precision"] is None


def test_the_interval_has_the_width_that_theory_gives():
    low, high = metrics.interval([0, 1] * 50)
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.011)
    assert metrics.interval([3]) is None


def test_the_command_marks_cut_games_and_repeats_itself():
    command = ["evaluate", "--policy", "zoo:pong", "--env", "Pong", "--guard", "zoo:pong", "--sticky", 0.25]
    command += ["--attack", "fgsm", "--eps", 0.003, "--ratio", 0.5, "--episodes", 2, "--max-steps", 60]
    result = foresight(*command)
    assert result == foresight(*command)
    assert (result["cut"], result["steps"], result["attack"]["frames"]) == ([True, True], [60, 60], "float")
    assert result["mean_return"] == np.mean(result["returns"])
