import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy, foresight

import visual_foresight as vf
from visual_foresight.core import statistics
from visual_foresight.core.progress import share_played
from visual_foresight.evaluation.rollout import rollout


def games_played(pool, policy, seeds=(0, 1), **setting):
    games = {
        game.seed: game
        for transition in rollout(pool, policy, seeds, max_steps=70, **setting)
        for game in transition.episodes
    }
    return {seed: game.fingerprint for seed, game in games.items()}


def test_epsilon_0_or_ratio_0_gives_the_clean_game_exactly(pong, pong_policy):
    clean = games_played(pong, pong_policy)
    assert games_played(pong, pong_policy, attacker=vf.Attacker("bim", 0)) == clean
    assert games_played(pong, pong_policy, attacker=vf.Attacker("bim", "8/255", ratio=0)) == clean
    assert games_played(pong, pong_policy, attacker=vf.Attacker("fgsm", "8/255")) != clean


@pytest.mark.slow
def test_a_game_depends_on_its_seed_and_not_on_the_batch(pong, pong_policy, pong_guard):
    def noise(context):
        rng_of = [state.rng for state in context.states]
        return context.clean + context.clean.new_tensor(np.array([rng.normal(size=(1, 84, 84)) for rng in rng_of]))

    setting = {"seeds": [0, 1, 2], "attacker": vf.Attacker(noise, "16/255", ratio=0.5), "defence": pong_guard.core}
    together = games_played(pong, pong_policy, width=3, **setting)
    assert games_played(pong, pong_policy, width=2, **setting) == together
    assert len(set(together.values())) == 3


@pytest.mark.slow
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


@pytest.mark.slow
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
    found = statistics.detection(scores, attacked, fooled, alarms=scores > 0.5)
    assert found["average_precision"] == pytest.approx(0.5 * 1 + 0.5 * 2 / 3)
    assert (found["chance_level"], found["recall"], found["failed_attacks"]) == (0.5, 0.5, 100)
    assert (
        statistics.detection(scores[101:], attacked[101:], fooled[101:], scores[101:] > 0.5)["average_precision"]
        is None
    )


def test_the_interval_has_the_width_that_theory_gives():
    low, high = statistics.interval([0, 1] * 50)
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.011)
    assert statistics.interval([3]) is None


@pytest.mark.slow
def test_the_command_marks_cut_games_and_repeats_itself():
    command = ["evaluate", "--policy", "zoo:pong", "--env", "Pong", "--guard", "zoo:pong", "--sticky", 0.25]
    command += ["--attack", "fgsm", "--eps", 0.003, "--ratio", 0.5, "--episodes", 2, "--max-steps", 60]
    result = foresight(*command)
    assert result == foresight(*command)
    assert (result["cut"], result["steps"], result["attack"]["frames"]) == ([True, True], [60, 60], "float")
    assert result["mean_return"] == np.mean(result["returns"])


def test_a_result_says_what_it_was_measured_with(pong, pong_policy, pong_guard):
    def two_pixels(context):
        candidate = context.clean.clone()
        candidate[..., 40, 40:42] += 3 / 255
        return candidate

    attacker = vf.Attacker(two_pixels, "8/255")
    result = vf.evaluate(pong_policy, pong, guard=pong_guard, attacker=attacker, episodes=2, max_steps=6)
    assert result["attack"]["measured_norm"] == pytest.approx({"linf": 3 / 255, "l2": 18**0.5 / 255, "l0": 2}, 1e-4)
    assert result["policy_hash"] == {"of": "file", "sha256": foresight("info", "zoo:pong")["agent"]["sha256"]}
    assert result["versions"]["torch"] == torch.__version__
    assert result["guard"]["warm_up_steps"] == 2


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda frames: module(frames)])
def test_a_policy_with_no_file_has_a_hash_too(wrap):
    policies = (vf.load_policy(wrap(CatchPolicy(gain)), output="logits") for gain in (1.0, 1.0, 1.5))
    first, same, other = (vf.evaluate(each, Catch, episodes=1)["policy_hash"] for each in policies)
    assert first == same != other


@pytest.mark.parametrize(
    ("lengths", "cap"),
    [([90, 100, 110, 120] * 3, 27_000), ([40, *range(2000, 3000, 100)], 27_000), ([250] * 4, 250), ([16] * 60, 27_000)],
    ids=["short", "one ends early", "capped", "many"],
)
def test_the_time_left_is_unknown_or_about_right(lengths, cap):
    waiting, running, ended, ratios = list(lengths), [], [], []
    while len(ended) < len(lengths):
        running += [[0, waiting.pop(0)] for _ in range(min(len(waiting), 16 - len(running)))]
        running = [[steps + 1, length] for steps, length in running]
        ended += [length for steps, length in running if steps == length]
        running = [each for each in running if each[0] < each[1]]
        ages = [steps for steps, _ in running]
        share, true = share_played(ended, ages, len(lengths), cap), (sum(ended) + sum(ages)) / sum(lengths)
        if share is not None and true < 0.9:
            ratios.append((1 - share) / share / ((1 - true) / true))
    assert all(1 / 3 < ratio < 3 for ratio in ratios)
    assert ratios or len(lengths) in (11, 12)  # where all end at about the same step, nothing is known until then
