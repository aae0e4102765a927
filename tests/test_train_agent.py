import shutil

import numpy as np
import pytest
import torch
from support import foresight, kill_when

import visual_foresight as vf
from visual_foresight.core.files import load_tensors
from visual_foresight.paper.agents.learner import Learner, RandomShifts, action_likeness
from visual_foresight.paper.agents.recipe import Recipe
from visual_foresight.paper.agents.replay import Transitions
from visual_foresight.policies.dqn import DQN, load_agent

SMALL = ["--set", "games=2", "--set", "batch=4", "--set", "warm_up=40", "--set", "replay=2000"]


def command(out, *arguments):
    return ["train-agent", "--env", "Pong", "--out", out, *SMALL, *arguments]


def weights(folder):
    return load_tensors(folder / "checkpoint.safetensors")[1]["online.hidden.weight"]


@pytest.mark.slow
def test_a_seed_fixes_the_agent_and_each_run_gets_its_own(tmp_path):
    runs = foresight(*command(tmp_path / "both", "--steps", 80, "--runs", 2))["runs"]
    foresight(*command(tmp_path / "again", "--steps", 80, "--seed", 1))
    assert [run["steps"] for run in runs] == [80, 80]
    assert torch.equal(weights(tmp_path / "both/seed-1"), weights(tmp_path / "again"))
    assert not torch.equal(weights(tmp_path / "both/seed-0"), weights(tmp_path / "again"))
    assert vf.load_policy(runs[0]["agent"]).network.actions == 6


@pytest.mark.slow
def test_a_killed_run_goes_on_from_its_checkpoint(tmp_path):
    def checkpoint_steps():
        path = tmp_path / "checkpoint.safetensors"
        return load_tensors(path)[0]["tally"]["steps"] if path.exists() else 0

    kill_when(lambda: checkpoint_steps() > 100, *command(tmp_path, "--steps", 10**6, "--checkpoint-seconds", 0.5))
    steps, before = checkpoint_steps(), weights(tmp_path)
    (run,) = foresight(*command(tmp_path, "--steps", steps + 20))["runs"]
    assert run["steps"] == steps + 20
    assert 0 < (weights(tmp_path) - before).abs().max() < 1e-3  # it learned, at once, from the stored buffer

    shutil.rmtree(tmp_path / "replay")
    before = weights(tmp_path)
    foresight(*command(tmp_path, "--steps", steps + 80))
    assert torch.equal(weights(tmp_path), before)  # it plays to refill the buffer before it learns again

    with pytest.raises(vf.ForesightError, match="seed = 0, not 1"):
        foresight(*command(tmp_path, "--steps", 10**6, "--seed", 1))


def test_a_time_budget_ends_the_run(tmp_path):
    (run,) = foresight(*command(tmp_path, "--minutes", 0.02, "--steps", 10**6))["runs"]
    assert run["steps"] < 10**6


def test_a_dropout_agent_starts_from_a_shipped_one_and_logs_its_games(tmp_path):
    settings = ["--set", "games=1", "--set", "final_exploration=1", "--set", "longest_hold=1"]
    (run,) = foresight(*command(tmp_path, "--steps", 1300, "--init", "zoo:pong", "--dropout", 0.2, *settings))["runs"]
    network, _ = load_agent(run["agent"])
    assert torch.equal(network.hidden.weight, vf.load_policy("zoo:pong", device="cpu").network.hidden.weight)
    frames = torch.rand(1, 4, 84, 84)
    assert torch.equal(network(frames), network(frames))
    assert not torch.equal(network.train()(frames), network(frames))
    heading, first_game = (tmp_path / "curve.csv").read_text().splitlines()
    assert heading == "steps,minutes,score"
    assert float(first_game.split(",")[2]) == run["recent_training_score"] < -15


@pytest.mark.parametrize(
    ("change", "cause"), [("bach=3", "Did you mean batch"), ("batch=a", "type int"), ("sticky=2", "between 0 and 1")]
)
def test_a_wrong_recipe_is_refused(change, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        Recipe().changed([change])


def test_the_gap_lowers_a_target_and_similar_actions_share_a_step():
    names = vf.make_atari_vector("Pong", 1).action_names
    likeness = action_likeness(names, 0.5)
    from_right = {"NOOP": 0.5, "FIRE": 0.25, "RIGHT": 1, "LEFT": 0.5, "RIGHTFIRE": 0.5, "LEFTFIRE": 0.25}
    assert dict(zip(names, likeness[names.index("RIGHT")].tolist(), strict=True)) == from_right

    stacks, ones = np.random.default_rng(0).integers(256, size=(6, 4, 84, 84), dtype=np.uint8), np.ones(6, np.float32)
    batch = Transitions(None, stacks, np.arange(6), ones, ones, stacks, ones)

    def update(**settings):
        torch.manual_seed(0)
        recipe = Recipe(**{"gap_weight": 0, "action_sharing": 0} | settings)
        learner = Learner(network := DQN(6), recipe, names, torch.device("cpu"))
        before, values = network.head.weight.detach().clone(), network(torch.from_numpy(stacks) / 255).detach()
        errors = learner.update(batch, 1.0, np.random.default_rng(0))
        return errors, (values.amax(1) - values.diagonal()).numpy(), (network.head.weight.detach() - before)[1:]

    errors, gaps, step = update()
    assert update(gap_weight=0.5)[0] == pytest.approx(errors - 0.5 * gaps, abs=1e-5)
    assert torch.allclose(update(action_sharing=0.5)[2], likeness @ step, atol=1e-6)


def test_a_shift_moves_the_sprites_of_a_whole_stack_and_not_the_background():
    background = np.random.default_rng(0).integers(100, size=(20, 20), dtype=np.uint8)
    stacks = np.tile(background, (200, 4, 1, 1))
    stacks[:, :, 10, 10] += 100
    shifted, mends = RandomShifts(torch.from_numpy(background / 255), 4, 1)(stacks, np.random.default_rng(0))
    sprites = (shifted + 255 * mends.numpy() - background).round()
    assert (sprites == sprites[:, :1]).all()
    assert (np.abs(sprites).sum((2, 3)) == 100).all()
    assert {tuple(place[2:]) for place in np.argwhere(sprites)} == {(y, x) for y in (9, 10, 11) for x in (9, 10, 11)}
