"""The default restoration rejects what does not belong to a world, and lets in what does. It trains with no policy."""

import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy, foresight, rearranged

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.defences.foresight.presets import standard_presets
from visual_foresight.defences.foresight.selection import Select
from visual_foresight.defences.foresight.snapping import SnapToForesight
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.predictor import train_predictor
from visual_foresight.logs.windows import split
from visual_foresight.predictors.stored import build_predictor, load_predictor

PATCH = -1, slice(12, 20), slice(10, 18)


def world():
    return rearranged(Catch(), lambda stack: stack.repeat(2, 1).repeat(2, 2))


@pytest.fixture(scope="module")
def policy():
    return vf.load_policy(lambda batch: CatchPolicy()(batch[:, :, ::2, ::2]), output="logits")


@pytest.fixture(scope="module")
def recording(policy, tmp_path_factory):
    return record(policy, world(), tmp_path_factory.mktemp("play"), Budget(2000))


@pytest.fixture(scope="module")
def predictor(recording, tmp_path_factory):
    return train_predictor(recording, tmp_path_factory.mktemp("run"), Budget(600))["predictor"]


@pytest.fixture(scope="module")
def guard(policy, predictor):
    in_full = standard_presets(load_predictor(predictor)[0])  # these tests attack up to the usual bound
    return vf.calibrate(policy, world, predictor, steps=1500, rate=0.01, presets=in_full)


def played(guard, change, steps=12, seed=3):
    """Each step's true newest frame, and the guard's decision on what `change` made of the observation."""
    env = world()
    obs = env.reset(seed=seed)[0]
    guard.reset()
    for step in range(steps):
        decision = guard.step(change(step, obs.copy()))
        yield obs[-1].astype(int), decision
        obs = env.step(decision.action)[0]


def with_patch(step, obs):
    if step >= 2:
        obs[PATCH] = np.random.default_rng(step).integers(256, size=(8, 8))
    return obs


@pytest.mark.slow
def test_a_patch_of_any_brightness_is_rejected_which_a_snap_alone_cannot_do(guard, policy, predictor):
    def error(guard):
        return np.mean([np.abs(each.observation[-1] - true)[PATCH[1:]] for true, each in played(guard, with_patch)])

    snapping = {"default": vf.Preset(restoration=SnapToForesight(18))}
    assert isinstance(guard.core.preset.restoration, Select)
    assert error(guard) < 5 < 50 < error(vf.calibrate(policy, world, predictor, steps=50, presets=snapping))


@pytest.mark.slow
def test_a_rejected_patch_is_named_and_opens_an_incident(guard):
    last = list(played(guard, with_patch, steps=14))[-1][1]
    assert (last.cause, last.incident) == ("patch", True)
    assert last.message.endswith("; corrected")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_ball_that_jumps_is_let_in_within_two_steps(guard, seed):
    env = world()
    obs = env.reset(seed=seed)[0]
    guard.reset()
    for step in range(7):
        action = guard.step(obs).action
        if step == 5:
            env.unwrapped.column = 21 - env.unwrapped.column
        obs = env.step(action)[0]
    error, ball = np.abs(guard.step(obs).observation[-1] - obs[-1].astype(int)), obs[-1] != obs[-1].min()
    assert error[ball].max() <= 34
    assert error.max() <= 50  # a quarter of its contrast: on some processors the weights predict a faint trail


@pytest.mark.slow
def test_a_new_scene_is_let_in_at_once(guard):
    def with_wall(step, obs):
        if step >= 4:
            obs[-1, 4:30, :14] = 150
        return obs

    decisions = [each for _, each in played(guard, with_wall, steps=5)]
    assert np.abs(decisions[-1].observation[-1, 4:30, :14] - 150.0).max() <= 18


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_an_offset_within_the_bound_cannot_be_used_to_double_a_perturbation(guard, sign):
    def glare(step, obs):
        change = np.full(obs.shape[1:], 16 * sign)
        change[3:30:5, 3::5] *= -1
        obs[-1] = (obs[-1] + change * (step >= 2)).clip(0, 255)
        return obs

    for true, decision in played(guard, glare):
        assert (decision.observation[-1] == true)[true == 40].mean() > 0.99


@pytest.mark.slow
def test_the_doubt_is_where_the_errors_are(predictor, recording):
    network, windows = load_predictor(predictor)[0], split(recording)[1]
    batch = windows.batch(windows.spread(100), network.history, 1, torch.device("cpu"))
    frame, doubt = network.foresee(batch.past, batch.actions)
    is_wrong = (frame - batch.future[:, 0]).abs() > 4 / 255
    assert doubt[is_wrong].median() > 3 * doubt[~is_wrong].median()


def test_the_flow_copies_pixels_that_no_training_showed(recording):
    network = build_predictor("flow", recording.spec)
    with torch.no_grad():
        network.flow_decoder.bias.copy_(torch.tensor([2.0, -1.0]))
        for layer in (network.pixel_decoder, network.decoder):  # keep every pixel, and move it
            layer.bias[: len(layer.bias) // 2] = 30
    frames = torch.rand(1, network.history, 36, 44)
    moved = network(frames, torch.zeros(1, network.history, dtype=torch.long))
    assert torch.allclose(moved[0, 0, 1:, :-2], frames[0, -1, :-1, 2:], atol=1e-4)


@pytest.mark.slow
def test_a_run_can_start_from_another_predictor(predictor, recording, tmp_path):
    def run(name, *init):
        return foresight(
            "train-predictor", "--recording", recording.folder, "--steps", 2, "--out", tmp_path / name, *init
        )

    warm, cold = run("warm", "--init", predictor), run("cold")
    assert warm["held_out"]["mse"] < cold["held_out"]["mse"] / 2


@pytest.mark.slow
def test_info_advises_a_new_fit_only_for_a_guard_that_cannot_reject(guard, policy, recording, tmp_path):
    compact = train_predictor(recording, tmp_path / "run", Budget(2), kind="compact")["predictor"]
    vf.calibrate(policy, world, compact, steps=50).save(tmp_path / "compact")
    guard.save(tmp_path / "flow")
    assert "new fit would be stronger" in foresight("info", tmp_path / "compact")["advice"]
    assert "advice" not in foresight("info", tmp_path / "flow")
