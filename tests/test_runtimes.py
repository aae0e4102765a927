import copy
import pickle

import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy, replay

import visual_foresight as vf
from visual_foresight.defences.foresight.core import Core

pytestmark = pytest.mark.default_runtime


def played(guard, steps=12, before=lambda action: None):
    env, decisions = Catch(), []
    obs = env.reset(seed=0)[0]
    guard.reset()
    for _ in range(steps):
        decisions.append(guard.step(obs))
        before(decisions[-1].action)
        obs = env.step(decisions[-1].action)[0]
    return decisions


def test_the_default_is_onnx_and_can_be_copied(catch_guard_file, catch_policy):
    guard = vf.Guard.load(catch_guard_file, catch_policy, preset="paper")
    plain = vf.Guard(guard.file, guard.policy, "paper", runtime="torch")
    assert (guard.runtime, plain.runtime) == ("onnx", "torch")
    assert [each.action for each in played(guard)] == [each.action for each in played(plain)]
    for copied in (copy.deepcopy(guard), pickle.loads(pickle.dumps(guard))):
        assert [each.action for each in played(copied)] == [each.action for each in played(plain)]


class Branching(CatchPolicy):
    def forward(self, stacks):
        return torch.zeros(len(stacks), 3) * stacks.sum() if stacks.std() < 0.01 else super().forward(stacks)


class Unexportable(CatchPolicy):
    def forward(self, stacks):
        return super().forward(stacks) + 0 * stacks.flatten(1).nanmedian(1, keepdim=True).values


@pytest.mark.parametrize("network", [Branching(), Unexportable(), lambda stacks: CatchPolicy()(stacks)])
def test_a_policy_that_a_graph_may_get_wrong_stays_in_torch(network, catch_guard_file):
    guard = vf.Guard.load(catch_guard_file, vf.load_policy(network, output="logits"), preset="paper")
    assert guard.runtime == "torch"
    assert len({each.action for each in played(guard)}) > 1


def test_onnx_is_refused_for_a_policy_that_branches(catch_guard_file):
    policy = vf.load_policy(Branching(), output="logits")
    with pytest.raises(vf.ForesightError, match="branch on its input"):
        vf.Guard.load(catch_guard_file, policy, preset="paper", runtime="onnx")


def test_a_detector_of_the_users_is_called_at_every_step(catch_policy, catch_guard_file):
    calls = []

    def detector(step):
        calls.append(1)
        return (step.frame - step.prediction).abs().mean((1, 2, 3))

    guard = vf.calibrate(catch_policy, Catch, catch_guard_file, steps=50, presets={"default": vf.Preset(detector)})
    calls.clear()
    played(guard, 5)
    assert len(calls) == 5


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_preparing_changes_no_decision(runtime, pong_policy, pong_play):
    observations, actions = (each[:40] for each in pong_play)
    actions = [(action + step % 2) % 6 for step, action in enumerate(actions)]  # often not the guard's own
    guard = vf.Guard.load("zoo:pong", pong_policy, preset="paper", runtime=runtime)
    wanted = replay(guard, observations, actions)
    for told in ("prepare", "step"):
        guard.reset()
        for obs, last, theirs in zip(observations, [None, *actions], wanted, strict=False):
            guard.prepare(executed=last if told == "prepare" else None)
            ours = guard.step(obs, executed=last if told == "step" else None)
            assert (ours.action, ours.score) == (theirs.action, theirs.score)
            assert np.array_equal(ours.prediction, theirs.prediction)


def test_a_prepared_step_predicts_nothing_unless_an_episode_begins(pong_policy, pong_play, monkeypatch):
    guard, calls = vf.Guard.load("zoo:pong", pong_policy, runtime="torch").batched(1), []
    monkeypatch.setattr(Core, "foresee", lambda *given, foresee=Core.foresee: calls.append(1) or foresee(*given))
    for first, predictions in ((False, 1), (False, 2), (True, 4)):
        guard.prepare()
        guard.step(pong_play[0][:1], first=[first])
        assert len(calls) == predictions


def test_wrappers_of_one_guard_share_its_runtime(catch_guard):
    first, second = (vf.guard_env(Catch(), catch_guard) for _ in range(2))
    assert first._transform._guard._runtime is second._transform._guard._runtime
