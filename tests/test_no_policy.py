"""A guard that was fitted without a policy."""

import numpy as np
import onnxruntime
import pytest
from robots import TwoCameras, played
from support import Catch, Steered, foresight

import visual_foresight as vf


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("guards") / "any.guard"
    described = foresight("fit", "--env", "tests/support.py:Catch", "--steps", 3000, "--rate", 0.02, "--out", path)
    errors = described["verdict"]["pixel_error"]
    assert errors["attacked_guarded"] < errors["attacked"] / 4
    return path


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_it_checks_and_repairs_frames_for_any_controller(path, catch_policy, runtime):
    guard, rng = vf.Guard.load(path, runtime=runtime), np.random.default_rng(0)
    observations, actions, _ = played(Catch(), catch_policy.act, 0)
    for size in (0, 6):
        guard.reset()
        delivered = [
            (obs + size * rng.choice([-1, 1], obs.shape)).clip(0, 255).astype(np.uint8) for obs in observations
        ]
        decisions = [guard.step(obs, executed=last) for obs, last in zip(delivered, [None, *actions], strict=False)]
        assert np.mean([each.alarm for each in decisions]) == pytest.approx(size / 6, abs=0.2)
        assert (
            np.abs(np.array([each.observation[-1] for each in decisions], int) - np.array(observations)[:, -1]).mean()
            < 0.5
        )
        assert {(each.action, each.outputs) for each in decisions} == {(None, None)}


@pytest.mark.slow
def test_it_needs_the_action_that_was_taken(path):
    guard, obs = vf.Guard.load(path), Catch().reset(seed=0)[0]
    guard.step(obs)
    with pytest.raises(vf.ForesightError, match="executed="):
        guard.step(obs)
    assert guard.step(obs, executed=1).action is None


@pytest.mark.slow
def test_it_serves_a_policy_in_a_loop_a_wrapper_and_an_audit(path, catch_policy):
    attacker, guard = vf.Attacker("fgsm", "8/255"), vf.Guard.load(path)
    assert vf.evaluate(catch_policy, Catch, attacker=attacker)["mean_return"] <= 0.3
    assert vf.evaluate(catch_policy, Catch, guard=guard, attacker=attacker)["mean_return"] >= 0.8
    env = vf.guard_env(vf.attack_env(Catch(), catch_policy, attacker), guard)
    assert np.mean([played(env, catch_policy.act, seed)[2] for seed in range(5)]) >= 0.8
    acting = vf.Guard.load(path, catch_policy)
    assert played(Catch(), lambda obs: acting.step(obs).action, 0)[2] == 1
    quick = {"baselines": [], "standard_attacks": ["aware pgd"], "episodes": 1, "max_steps": 4, "attack_steps": 2}
    for given in (path, guard):
        report = vf.audit(catch_policy, Catch, guard=given, jobs=1, **quick)
        assert (report["failures"], len(report["leaderboard"])) == ([], 2)


@pytest.mark.slow
def test_its_export_gives_no_action(path, tmp_path):
    foresight("export", "--guard", path, "--out", tmp_path / "a.onnx")
    outputs = {each.name for each in onnxruntime.InferenceSession(tmp_path / "a.onnx").get_outputs()}
    assert {"alarm", "acted_on"} <= outputs
    assert not {"action", "outputs"} & outputs


@pytest.mark.slow
@pytest.mark.parametrize("env", [Steered, TwoCameras])
def test_it_fits_continuous_actions_and_several_cameras(env):
    guard = vf.fit(None, env, steps=200)
    wrapped = vf.guard_env(env(), guard)
    wrapped.action_space.seed(0)
    observations = played(wrapped, lambda obs: wrapped.action_space.sample(), 0)[0]
    assert all(map(wrapped.observation_space.contains, observations))


def test_options_that_need_a_policy_are_refused(tmp_path):
    with pytest.raises(vf.ForesightError, match="no policy"):
        vf.fit(None, Catch, sample=True)
    with pytest.raises(vf.ForesightError, match="--chunk"):
        foresight("fit", "--env", "Pong", "--chunk", 4, "--out", tmp_path / "a.guard")
