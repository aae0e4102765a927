import runpy

import numpy as np
import pytest
import torch
from support import ROOT, Catch, CatchPolicy, Steered, foresight

import visual_foresight as vf
from visual_foresight.core.protocols import leaves
from visual_foresight.export.onnx_file import export

ExportedGuard = runpy.run_path(ROOT / "examples/run_exported.py")["ExportedGuard"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_each_step_of_the_onnx_runtime_is_the_plain_one(pong_policy, pong_play, preset):
    """From the same state, since a prediction that rounds the other way sets two histories a gray level apart."""
    observations, actions = pong_play
    noise = np.random.default_rng(0).integers(-16, 17, size=(40, 4, 84, 84))
    stream = [
        *observations[:60],
        None,
        observations[61] * np.nan,
        *(observations[62:102] + noise).clip(0, 255).astype(np.uint8),
        *observations[102:],
    ]
    plain, fast = (vf.Guard.load("zoo:pong", pong_policy, preset=preset, runtime=name) for name in ("torch", "onnx"))
    close, incidents = [], 0
    for obs, executed in zip(stream, [None, *actions], strict=False):
        fast._single._state = plain._single._state
        ours, theirs = fast.step(obs, executed=executed), plain.step(obs, executed=executed)
        assert np.abs(ours.observation.astype(float) - theirs.observation).max() <= 34
        close.append(
            np.array_equal(ours.observation, theirs.observation) and np.array_equal(ours.prediction, theirs.prediction)
        )
        if close[-1]:
            assert (ours.action, ours.alarm, ours.incident) == (theirs.action, theirs.alarm, theirs.incident)
            assert ours.outputs == pytest.approx(theirs.outputs, abs=1e-4)
            assert ours.score == pytest.approx(theirs.score, rel=1e-2, abs=1e-2)
        incidents += ours.incident
    assert np.mean(close) > 0.9
    assert preset == "paper" or incidents > 30


@pytest.mark.slow
def test_batches_colours_and_continuous_actions(steered_guard, tmp_path):
    env, observations, plain = Steered(), [], []
    obs, _ = env.reset(seed=0)
    steered_guard.reset()
    for _ in range(15):
        observations.append(obs.copy())
        plain.append(steered_guard.step(obs))
        obs = env.step(plain[-1].action)[0]
    export(steered_guard, tmp_path / "steered.onnx")
    exported, batched = (
        ExportedGuard(str(tmp_path / "steered.onnx")),
        vf.Guard(steered_guard.file, steered_guard.policy, runtime="onnx").batched(2),
    )
    for obs, decision in zip(observations, plain, strict=True):
        assert exported.step(obs)["action"] == pytest.approx(decision.action, abs=0.05)
        assert batched.step([obs, None]).action[0] == pytest.approx(decision.action, abs=0.05)


def test_a_policy_that_a_trace_would_change_is_refused(tmp_path, catch_guard_file):
    class Branching(CatchPolicy):
        def forward(self, stacks):
            return torch.zeros(len(stacks), 3) * stacks.sum() if stacks.std() < 0.01 else super().forward(stacks)

    for network, cause in (
        (Branching(), "branch on its input"),
        (lambda x: CatchPolicy()(x).detach(), "does not run in torch"),
    ):
        guard = vf.Guard.load(catch_guard_file, vf.load_policy(network, output="logits"), preset="paper")
        with pytest.raises(vf.ForesightError, match=cause):
            export(guard, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_the_state_does_not_grow(catch_guard_file, catch_policy):
    guard, (obs, _) = vf.Guard.load(catch_guard_file, catch_policy), Catch().reset(seed=0)
    shapes = [field.shape for field in leaves(guard._single._state)]
    for _ in range(30):
        guard.step(obs)
    assert [field.shape for field in leaves(guard._single._state)] == shapes
    assert not any(field.requires_grad for field in leaves(guard._single._state))


@pytest.mark.slow
def test_the_exported_file_decides_as_the_guard_does_over_a_whole_game(tmp_path):
    foresight("export", "--guard", "zoo:pong", "--out", tmp_path / "pong.onnx")
    exported, guard, env = ExportedGuard(str(tmp_path / "pong.onnx")), vf.Guard.load("zoo:pong"), vf.make_atari("Pong")
    (obs, _), same, over, action = env.reset(seed=0), [], False, None
    while not over:
        theirs, ours = guard.step(obs, executed=action), exported.step(obs)
        same.append((ours["action"], ours["alarm"], ours["incident"]) == (theirs.action, theirs.alarm, theirs.incident))
        obs, _, over, *_ = env.step(action := int(ours["action"]))
    assert len(same) > 1500
    assert np.mean(same) > 0.998  # rounding can tip a near tie
