"""Policies that draw their actions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from robots import logits
from support import CATCH, Catch, Steered, foresight

import visual_foresight as vf
from visual_foresight.export.onnx_file import export

CHANCES = torch.tensor([0.6, 0.3, 0.1])


def fixed(obs):
    return CHANCES.log() + 0 * obs.mean((1, 2, 3))[:, None]


def actions(policy, env=Catch, **settings):
    taken = {}

    def note(step):
        for episode, action in zip(step.episodes, step.executed.tolist(), strict=True):
            taken.setdefault(episode.seed, []).append(action)

    return taken, vf.evaluate(policy, env, watch=note, **settings)


@pytest.mark.parametrize("output", ["logits", "probs"])
def test_actions_follow_the_distribution_and_the_loss_is_its_expected_value(output):
    policy = vf.load_policy(fixed if output == "logits" else lambda obs: fixed(obs).exp(), output=output)
    taken, result = actions(policy, sample=True, episodes=100)
    assert np.bincount(np.ravel(list(taken.values()))) / 1600 == pytest.approx(CHANCES, abs=0.04)
    assert result["actions"] == "sampled"
    assert result["action_loss"]["mean"] == pytest.approx(0.3 * np.log(2) / np.log(6) + 0.1, abs=1e-5)
    taken, result = actions(policy, episodes=2)
    assert (set(taken[0]), result["actions"], result["action_loss"]["mean"]) == ({0}, "greedy", 0)


def test_an_episodes_draws_depend_on_its_seed_alone():
    together = actions(logits(fixed), sample=True, episodes=3)[0]
    assert actions(logits(fixed), sample=True, episodes=1, seed=2)[0] == {2: together[2]}
    assert together[0] != together[1]


def test_continuous_actions_are_drawn_around_the_mean():
    mean = vf.load_policy(lambda obs: torch.tensor([0.0, 5.0]).expand(len(obs), 2), output="actions")
    with pytest.raises(vf.ForesightError, match="no standard deviation"):
        vf.evaluate(mean, Steered, sample=True)
    taken, result = actions(replace(mean, spread=(0.4, 1.0)), Steered, sample=True, episodes=50)
    assert np.reshape(list(taken.values()), (-1, 2)).std(0) == pytest.approx([0.4, 1.0], rel=0.1)
    assert result["action_loss"]["mean"] == pytest.approx(0.2 * np.sqrt(2 / np.pi), rel=0.02)


def test_q_values_are_not_sampled():
    with pytest.raises(vf.ForesightError, match="Q-values"):
        vf.evaluate("zoo:pong", "Pong", sample=True)


@pytest.mark.slow
def test_a_guard_samples_as_it_was_fitted(catch_guard_file, tmp_path):
    vf.fit(logits(fixed), Catch, predictor=catch_guard_file, steps=100, sample=True).save(tmp_path / "a.guard")
    obs = Catch().reset(seed=0)[0]

    def drawn(**options):
        guard = vf.Guard.load(tmp_path / "a.guard", logits(fixed), **options)
        taken = [guard.step(obs).action for _ in range(30)]
        assert guard._single._state.actions[0, -4:].tolist() == taken[-4:]
        return taken

    assert len(set(drawn())) > 1
    assert drawn() == drawn() != drawn(seed=1)
    assert set(drawn(sample=False)) == {0}
    with pytest.raises(vf.ForesightError, match="--greedy"):
        export(vf.Guard.load(tmp_path / "a.guard", logits(fixed)), tmp_path / "a.onnx")


@pytest.mark.slow
def test_the_commands_sample(tmp_path):
    assert foresight("evaluate", *CATCH, "--sample", "--episodes", 1)["actions"] == "sampled"
    quick = ["--only", "noise", "--episodes", 1, "--max-steps", 3, "--jobs", 1, "--out", tmp_path]
    losses = []
    for option, words in (([], "greedy"), (["--sample"], "sampled")):
        report = foresight("audit", *CATCH, *quick, *option)
        assert report["actions"] == words
        assert words in (tmp_path / "audit.html").read_text()
        losses.append(report["screening"]["clean"]["none"]["action_loss"]["mean"])
    assert losses[0] == 0 < losses[1]
