"""The attacks beyond the paper's three, and the sensor faults."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from support import Catch

import visual_foresight as vf
from visual_foresight.attacks.objectives import worst_action
from visual_foresight.evaluation.rollout import clean_actions, rollout


def watched(policy, env, attacker, **setting):
    transitions = []
    result = vf.evaluate(policy, env, attacker=attacker, watch=transitions.append, **{"episodes": 1} | setting)
    clean, delivered = (
        torch.cat([getattr(transition, name)[:, -1] for transition in transitions]) * 255
        for name in ("clean", "delivered")
    )
    return clean.round().numpy(), delivered.round().numpy(), result


@pytest.mark.parametrize(
    ("name", "settings", "shown"),
    [
        ("frozen", {}, [4, 4, 4, 4, 4]),
        ("delayed", {"size": 2}, [4, 4, 5, 6, 7]),
        ("replayed", {"size": 3}, [2, 3, 4, 2, 3]),
    ],
)
def test_faults_of_time(catch_policy, name, settings, shown):
    clean, delivered, _ = watched(catch_policy, Catch, vf.Attacker(name, burst=5, **settings))
    assert np.array_equal(delivered[:15], clean[[*range(5), *shown, *range(10, 15)]])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("brightness", lambda frame: (frame + 20).clip(0, 255)),
        ("blur", lambda frame: scipy.ndimage.uniform_filter(frame, 3, mode="nearest").round()),
        ("shift", lambda frame: scipy.ndimage.shift(frame, 1, order=0, mode="nearest")),
    ],
)
def test_faults_of_the_picture(catch_policy, name, expected):
    clean, delivered, result = watched(catch_policy, Catch, vf.Attacker(name))
    assert np.array_equal(delivered[3], expected(clean[3]))
    assert result["attack"]["eps"] is None
    with pytest.raises(vf.ForesightError, match="No epsilon"):
        vf.Attacker(name, "1/255")


def test_the_sparse_attack_touches_only_what_moves(pong, pong_policy):
    clean, delivered, result = watched(pong_policy, pong, vf.Attacker("sparse", "8/255", steps=2), max_steps=60)
    touched = (delivered != clean)[1:]
    assert not (touched & (np.abs(np.diff(clean, axis=0)) <= 16)).any()
    assert 0 < touched[20:].mean() < 0.01
    assert result["attack"]["actions_changed"] > 0.05


def test_a_universal_perturbation_is_the_same_on_every_frame_and_beats_noise(pong, pong_policy):
    clean, delivered, result = watched(pong_policy, pong, vf.Attacker("universal", "1/255", steps=40), max_steps=80)
    assert np.array_equal((delivered - clean)[40], (delivered - clean)[79])
    noise = watched(pong_policy, pong, vf.Attacker("noise", "1/255"), max_steps=80)[2]
    assert result["action_loss"]["mean"] > 1.5 * noise["action_loss"]["mean"]


def test_a_patch_covers_one_square_and_hurts(catch_policy):
    clean, delivered, result = watched(catch_policy, Catch, vf.Attacker("patch", size=4, steps=10), episodes=6)
    rows, columns = (delivered != clean).any(0).nonzero()
    assert (np.ptp(rows), np.ptp(columns)) == (3, 3)
    assert result["mean_return"] < 0.5


def test_the_black_box_attack_gains_from_its_queries(pong, pong_policy):
    def gain(queries):
        attacker = vf.Attacker("square", "8/255", steps=queries)
        transitions = list(rollout(pong, pong_policy, [0], attacker=attacker, driver=clean_actions, max_steps=45))[25:]
        return torch.cat(
            [worst_action(pong_policy(transition.delivered), transition.clean_logits) for transition in transitions]
        ).mean()

    assert gain(20) > gain(1) + 0.01


def test_strategic_timing_attacks_the_steps_with_most_at_stake(pong, pong_policy):
    attacker = vf.Attacker("noise", ratio=0.25, timing="strategic")
    transitions = list(rollout(pong, pong_policy, [0], attacker=attacker, driver=clean_actions, max_steps=400))[150:]
    action_gaps = np.array(
        [float(transition.clean_logits.max() - transition.clean_logits.min()) for transition in transitions]
    )
    attacked = np.array([bool(transition.attacked) for transition in transitions])
    assert 0.1 < attacked.mean() < 0.45
    assert action_gaps[attacked].min() > np.median(action_gaps[~attacked])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_stealth_does_harm_and_stays_under_the_threshold(pong, pong_policy, preset):
    setting = {
        "defence": vf.Guard.load("zoo:pong", pong_policy, preset=preset).core,
        "driver": clean_actions,
        "max_steps": 50,
    }

    def gain_and_alarms(name):
        attacker = name and vf.Attacker(name, "8/255", steps=2, aware=True)
        transitions = list(rollout(pong, pong_policy, [0], attacker=attacker, **setting))
        gains = torch.cat(
            [worst_action(transition.response.outputs, transition.clean_logits) for transition in transitions]
        )
        return float(gains[20:].mean()), sum(
            bool(transition.response.alarm | transition.response.incident) for transition in transitions
        )

    clean, stealthy, loud = map(gain_and_alarms, (None, "stealth", "pgd"))
    assert stealthy[1] <= 2 < loud[1]
    assert stealthy[0] > clean[0] + 0.005


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poison", "plant"])
def test_attacks_on_the_history_turn_the_prediction_against_the_policy(pong, pong_guard, name):
    """The guard here always acts on its prediction, which an attack on this step alone cannot reach."""
    pong_guard.core.preset = vf.Preset(threshold=-1.0)

    def harm(attacker):
        setting = {"defence": pong_guard.core, "attacker": attacker, "driver": clean_actions, "max_steps": 45}
        transitions = list(rollout(pong, pong_guard.policy, [0], **setting))[25:]
        return torch.cat(
            [worst_action(transition.response.outputs, transition.clean_logits) for transition in transitions]
        ).mean()

    assert harm(vf.Attacker(name, "4/255", steps=2)) > max(0, harm(vf.Attacker("pgd", "4/255", steps=2, aware=True)))
