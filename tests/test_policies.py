import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy

import visual_foresight as vf
from visual_foresight.core.frames import to_unit
from visual_foresight.core.spec import Layout, Spec


class Wrapped(torch.nn.Module):
    def __init__(self, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.inner, self.before, self.after = CatchPolicy(), before, after

    def forward(self, stacks):
        return self.after(self.inner(self.before(stacks)))


def test_a_users_module_is_left_as_found():
    module = CatchPolicy().train()
    vf.evaluate(vf.load_policy(module, output="logits"), Catch(), attacker=vf.Attacker("fgsm"), episodes=1)
    assert module.training
    assert module.gain.requires_grad
    assert module.gain.grad is None


@pytest.mark.parametrize(
    ("module", "settings"),
    [
        (Wrapped(before=lambda x: x.div_(255)), {"output": "logits", "input_range": 255}),
        (Wrapped(after=lambda y: y.softmax(1)), {"output": "probs"}),
    ],
)
def test_one_policy_in_another_form_gets_the_same_scores(catch_policy, catch_guard_file, module, settings):
    guards = [vf.Guard.load(catch_guard_file, policy) for policy in (catch_policy, vf.load_policy(module, **settings))]
    env = Catch()
    obs, _ = env.reset(seed=0)
    for _ in range(10):
        noisy = obs + np.random.default_rng(0).integers(3, size=obs.shape, dtype=np.uint8)
        first, second = (guard.step(noisy) for guard in guards)
        assert second.score == pytest.approx(first.score, abs=1e-4)
        obs, *_ = env.step(first.action)
    assert first.score > 0


def test_act_takes_bytes_floats_and_tensors(pong_policy, pong_play):
    observations, actions = pong_play
    assert len(set(actions)) > 1
    assert [pong_policy.act(obs / 255) for obs in observations] == actions
    assert pong_policy.act(torch.from_numpy(observations[-1])) == actions[-1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda obs: obs[0], r"shape \(4, 84, 84\), got \(84, 84\)"),
        (lambda obs: obs.astype(np.float32), "Divide by 255"),
        (lambda obs: obs.astype(np.int64), "not int64"),
        (lambda obs: obs * np.nan, "NaN"),
        (lambda obs: (obs, {}), "reset"),
    ],
)
def test_act_names_what_is_wrong_with_an_observation(pong_policy, pong_play, spoil, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        pong_policy.act(spoil(pong_play[0][0]))


@pytest.mark.parametrize(
    ("module", "output", "cause"),
    [
        (Wrapped(), None, "Say what Wrapped returns"),
        (Wrapped(), "qvalues", "Did you mean q_values"),
        (Wrapped(), "probs", "not probabilities"),
        (Wrapped(after=lambda y: y.softmax(1)), "logits", "must not pass softmax again"),
        (torch.nn.Sequential(torch.nn.GRU(2, 2)), "logits", "recurrent"),
        (Wrapped(after=lambda y: (y, y)), "logits", "not a tuple"),
        (Wrapped(after=lambda y: y[:, :2]), "logits", "policy has 2 actions, but the env has 3"),
        (torch.nn.Conv2d(4, 1, 3), "logits", r"fails on a batch of shape \(2, 2, 18, 22\)"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, output, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(module, output=output).fitted_to(Spec((2, 18, 22), 3), "env")


@pytest.mark.parametrize("shape", [(4, 20, 30), (2, 20, 30, 3)])
def test_observations_survive_the_inner_form(shape):
    observations = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    batch = to_unit(Layout(shape).planes(observations), torch.device("cpu"))
    assert batch[1, -1, 5, 7] * 255 == pytest.approx(observations[1, -1, 5, 7].ravel()[-1])
    assert np.array_equal(Layout(shape).from_batch(batch, eight_bit=True), observations)
