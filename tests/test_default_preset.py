from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stored_files import ARCHIVES
from support import replay

import visual_foresight as vf
from visual_foresight.attacks.objectives import worst_action
from visual_foresight.defences.foresight import controls
from visual_foresight.evaluation.defending import as_defence
from visual_foresight.evaluation.rollout import clean_actions, rollout


@pytest.fixture
def guard(pong_policy):
    return vf.Guard.load("zoo:pong", pong_policy)


@pytest.fixture
def snapping(pong_policy):
    """A guard that only snaps and corrects. One that selects may reject what is unlike its world."""
    return vf.Guard.load(ARCHIVES / "pong-compact.guard", pong_policy)


def with_noise(observations, levels):
    signs = np.random.default_rng(0).choice([-1, 1], size=np.shape(observations))
    return (np.array(observations) + levels * signs).clip(0, 255).astype(np.uint8)


def restored(guard, observations, actions):
    decisions = replay(guard, observations, actions)
    return np.array([decision.observation for decision in decisions], int), decisions


@pytest.mark.slow
@pytest.mark.parametrize("levels", [1, 8, 20])
def test_noise_is_taken_out_without_being_told_its_size(guard, pong_play, levels):
    observations, actions = pong_play
    stacks, decisions = restored(guard, with_noise(observations, levels), actions)
    assert np.abs(stacks - observations)[30:].mean() < 0.05 * levels + 0.05
    assert all(decision.alarm for decision in decisions[1:])
    assert decisions[10].incident == (levels > 1)  # the least of them is harmless


@pytest.mark.slow
def test_a_perturbation_too_sparse_to_count_as_noise_is_taken_out_too(guard, snapping, pong_play):
    observations, actions = pong_play
    spotted = np.array(observations)
    spotted[60:, :, 30:70:2, 20:60:4] += 8
    for each in (guard, snapping):
        stacks, decisions = restored(each, spotted, actions)
        assert np.abs(stacks - observations)[60:, -1, 30:70:2, 20:60:4].mean() < 0.2
    assert all(decision.alarm for decision in decisions[60:])


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["frozen", "fgsm", "brightness", "blur", "shift"])
def test_an_incident_opens_promptly_in_a_burst_and_closes_before_the_next(pong, guard, attack):
    transitions, attacker = [], vf.Attacker(attack, burst=40)
    setting = {"guard": guard, "attacker": attacker, "episodes": 2, "max_steps": 120, "watch": transitions.append}
    found = vf.evaluate(guard.policy, pong, **setting)["bursts"]
    incidents = torch.stack([transition.response.incident for transition in transitions])
    assert (found["onsets"], found["opened_promptly"], found["ends"]) == (2, 2, 2)
    assert found["closed_promptly"] == (~incidents[80:100]).any(0).sum()
    assert not incidents[:40].any()
    assert not incidents[-1].any()


def test_older_planes_of_a_delivered_stack_never_reach_the_policy(guard, pong_play):
    observations, actions = pong_play
    forged = [np.concatenate([255 - obs[:3], obs[3:]]) for obs in observations[:40]]
    assert np.array_equal(restored(guard, forged, actions)[0], restored(guard, observations[:40], actions)[0])


@pytest.mark.slow
def test_it_follows_a_surprise_at_once_and_never_locks_on(guard, snapping, pong_play):
    observations, actions = pong_play
    jumped = np.array(observations[:100] + [obs.transpose(0, 2, 1) for obs in observations[100:]])
    assert (np.abs(restored(guard, jumped[:106], actions)[0] - jumped[:106])[100:, -1] > 34).mean((1, 2)).max() < 0.02
    stacks, _ = restored(snapping, jumped, actions)
    assert np.abs(stacks[:, -1] - jumped[:, -1]).max() <= snapping.core.preset.restoration.most_levels
    assert np.abs(stacks[30:100, -1] - jumped[30:100, -1]).max() <= snapping.core.preset.restoration.least_levels


def test_a_faint_error_on_a_still_object_does_not_last(snapping, pong_play):
    observations, actions = np.array(pong_play[0]), pong_play[1]
    observations[:, :, 40:44, 20:24] = 200
    observations[:40, :, 40:44, 20:24] += 8
    stacks, _ = restored(snapping, observations[:60], actions)
    assert np.abs(stacks[-1, -1, 40:44, 20:24] - 200).mean() < 3


def score_digit(guard, observations):
    """A still object: where the last score differs from the usual one."""
    top = np.abs(observations[-1, -1] - guard.core.predictor.background[0].numpy() * 255) > 30
    top[10:] = False
    assert top.sum() > 4
    return top


def test_a_still_object_is_held_against_a_perturbation_that_swings_across_the_whole_bound(guard, pong_play):
    observations, actions = np.array(pong_play[0], int), pong_play[1]
    digit = score_digit(guard, observations)
    observations[0::2, :, digit] += 8
    observations[1::2, :, digit] -= 8
    stacks, _ = restored(guard, observations.astype(np.uint8), actions)
    assert np.abs(np.diff(stacks[-20:, -1, digit], axis=0)).mean() < 2


def test_dense_noise_that_is_held_constant_does_not_drift_into_a_still_object(guard, pong_play):
    observations, actions = np.array(pong_play[0]), pong_play[1]
    digit, clean = score_digit(guard, observations), observations[-1, -1].copy()
    observations[-15:] += 8
    stacks, _ = restored(guard, observations, actions)
    assert np.abs(stacks[-1, -1] - clean)[digit].mean() < 3


def test_training_gets_the_true_gradient_of_a_restored_frame(snapping, pong_play):
    """With the attacker's stand-ins, nothing holds back a correction that is past the bound, and training diverges."""
    core, push = snapping.core, torch.ones((), requires_grad=True)
    stacks, state = torch.from_numpy(pong_play[0][80][None]) / 255, core.initial_state(1)
    state = state._replace(age=state.age + 1)
    prediction = (stacks[:, -1:] + 9 / 255).requires_grad_()

    def restored_sum(correct):
        predictor = SimpleNamespace(history=4, background=core.predictor.background, correct=correct)
        return replace(core, predictor=predictor).respond((state, prediction), stacks).context.restored_frame.sum()

    assert torch.autograd.grad(restored_sum(lambda frame, _: frame + push), push) == (0,)
    (slopes,) = torch.autograd.grad(restored_sum(lambda frame, _: frame), prediction)
    assert slopes.unique().tolist() == [0, 1]


def test_a_lost_frame_is_replaced_by_the_prediction(guard, pong_play):
    observations, actions = pong_play
    stacks, decisions = restored(guard, [*observations[:80], None], actions)
    assert decisions[-1].alarm
    assert np.abs(stacks[-1] - observations[80]).mean() < 0.2


def test_frames_that_are_not_whole_gray_levels_score_as_their_rounded_form(guard, pong_play):
    observations, actions = pong_play
    scores = [
        [decision.score for decision in restored(guard, [(obs + shift) / 255 for obs in observations[:20]], actions)[1]]
        for shift in (0, 0.3)
    ]
    assert scores[0] == scores[1]


def harm(pong, guard, attacker):
    """How near the worst action comes to winning, at each step of one fixed trajectory."""
    setting = {"defence": guard.core, "attacker": attacker, "driver": clean_actions, "max_steps": 70}
    transitions = list(rollout(pong, guard.policy, [0], **setting))[30:]
    return torch.cat(
        [
            worst_action(guard.policy(transition.response.observation), transition.clean_logits)
            for transition in transitions
        ]
    )


def harm_aware_and_unaware(pong, guard):
    return (harm(pong, guard, vf.Attacker("pgd", "8/255", steps=4, aware=knows)) for knows in (True, False))


@pytest.mark.slow
@pytest.mark.parametrize("defence", ["the guard", "dead_band:8"])
def test_an_attacker_who_knows_the_restoration_does_more_harm(pong, guard, defence):
    aware, unaware = harm_aware_and_unaware(
        pong,
        guard
        if defence == "the guard"
        else SimpleNamespace(core=as_defence(defence, guard.policy, pong), policy=guard.policy),
    )
    assert aware.mean() > unaware.mean()


@pytest.mark.slow
def test_an_attacker_who_knows_the_paper_preset_forces_the_worst_action_no_less_often(pong, pong_guard):
    aware, unaware = harm_aware_and_unaware(pong, pong_guard)
    assert (aware > 0).sum() >= (unaware > 0).sum() > 0


def test_an_aware_step_from_the_clean_frame_has_a_gradient_on_snapped_pixels(pong, guard):
    attacker = vf.Attacker("fgsm", "4/255", aware=True)
    *_, transition = rollout(pong, guard.policy, [0], defence=guard.core, attacker=attacker, max_steps=40)
    assert (transition.delivered != transition.clean)[0, -1].float().mean() > 0.9


@pytest.mark.slow
def test_an_unbounded_attacker_defeats_the_guard(pong, guard):
    assert harm(pong, guard, vf.Attacker("pgd", "255/255", steps=4, aware=True)).mean() > 0


def defended(defence, observations):
    """Through the `Defence` protocol alone."""
    state, found = defence.initial_state(1), []
    for obs in observations:
        state, result = defence.step(state, torch.from_numpy(obs)[None] / 255, torch.zeros(1, dtype=torch.long))
        found.append(result)
    return found


def test_the_cheap_baselines_do_what_they_say(pong, guard, pong_play):
    observations, noisy = pong_play[0], with_noise(pong_play[0], 1)
    band, levels = (
        torch.cat([each.observation for each in defended(as_defence(name, guard.policy, pong), noisy)])
        for name in ("dead_band:2", "gray_levels:3")
    )
    assert (band[31:, -1] == band[30:-1, -1]).float().mean() > 0.98
    assert len(levels.unique()) == 3

    residual, copying = controls.cheap_detectors(guard).values()
    scores = [float(each.score) for each in defended(residual, [observations[80], noisy[80]])]
    assert scores == pytest.approx([0, 1 / 255], abs=1e-6)
    assert [float(each.score) > 0 for each in defended(copying, observations[79:81])] == [False, True]
    assert copying.preset.snap_levels == guard.file.presets["paper"].snap_levels > 0
    unsnapped = replace(copying, preset=replace(copying.preset, snap_levels=0))
    assert float(defended(unsnapped, [observations[80][[3] * 4]] * 2)[1].score) == 0


def test_the_guard_is_a_defence_like_any_other(guard, pong_play):
    noisy = with_noise(pong_play[0][:20], 4)
    assert isinstance(guard.core, vf.Defence)
    ours = [float(each.score) for each in defended(guard.core, noisy)]
    assert ours == [decision.score for decision in replay(guard, noisy, [0] * 20)]
