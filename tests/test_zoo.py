import hashlib

import pytest
import torch
from support import foresight

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core.files import load_tensors
from visual_foresight.fitting.held_out import held_out_errors
from visual_foresight.logs.windows import split

SHIPPED = [(name, kind, path) for kind in ("agent", "guard") for name, path in zoo.shipped(kind).items()]


@pytest.mark.parametrize(("name", "kind", "path"), SHIPPED, ids=[f"{name}-{kind}" for name, kind, _ in SHIPPED])
def test_each_card_describes_the_weights_beside_it(name, kind, path):
    card = foresight("info", name)[kind]
    assert card["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert all(command.startswith(("foresight ", "python scripts/", "git show ")) for command in card["commands"])
    assert path.stat().st_size < {"agent": 4e6, "guard": 2e6}[kind]
    if kind == "agent":
        assert {tensor.dtype for tensor in load_tensors(path)[1].values()} == {torch.float16}
    else:
        assert vf.Guard.load(name).policy.source == name


def test_the_pong_predictor_beats_the_last_frame_on_fresh_play_and_uses_its_actions(pong_guard, pong_recording):
    errors = held_out_errors(pong_guard.core.predictor, split(pong_recording)[0], most=500)
    assert errors["mse"] < errors["copy_last_frame_mse"] / 8
    assert errors["mse"] < errors["wrong_actions_mse"] / 2


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Pong", "Seaquest", "Freeway", "ChopperCommand", "MsPacman"])
def test_the_demo_of_each_game_shows_the_guard_undoing_the_attack(game, tmp_path):
    plays = foresight("demo", game, "--out", tmp_path, "--max-steps", 120)["plays"]
    assert plays["guarded"]["action_loss"]["mean"] < plays["attacked"]["action_loss"]["mean"] / 4
    assert plays["guarded"]["guard"]["alarm_rate"] > 0.95
    assert game in (tmp_path / "demo.html").read_text()


@pytest.mark.slow
def test_the_pong_agent_wins_and_an_attack_of_one_gray_level_beats_it(pong, pong_policy):
    assert vf.evaluate(pong_policy, pong, episodes=10)["mean_return"] >= 18
    attacker = vf.Attacker("fgsm", "1/255", objective="worst", surface="stack")
    assert vf.evaluate(pong_policy, pong, attacker=attacker, episodes=3)["mean_return"] < -15


@pytest.mark.slow
def test_the_freeway_agent_beats_always_pressing_up():
    class AlwaysUp(torch.nn.Module):
        def forward(self, stacks):
            return torch.tensor([0.0, 1.0, 0.0]).expand(len(stacks), 3)

    agent, up = (
        vf.evaluate(policy, "Freeway", episodes=2)["mean_return"]
        for policy in ("zoo:freeway", vf.load_policy(AlwaysUp(), output="logits"))
    )
    assert 15 < up < 28 <= agent


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Arm", "Doom"])
def test_the_demo_of_arm_and_doom_shows_an_attack_that_hurts_and_is_noticed(env, tmp_path):
    plays = foresight("demo", env, "--out", tmp_path, "--max-steps", 25)["plays"]
    assert plays["attacked"]["action_loss"]["mean"] > 0.5
    assert plays["guarded"]["guard"]["incidents"]
    assert env in (tmp_path / "demo.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("env", "episodes", "least", "random"), [("Arm", 50, 0.8, 0.1), ("Doom", 10, 8, 3)])
def test_the_cloned_policies_play_well_and_only_by_sight(env, episodes, least, random):
    def score(attacker=None, episodes=5):
        return vf.evaluate(f"zoo:{env}", env, attacker=attacker, episodes=episodes)["mean_return"]

    clean = score(episodes=episodes)
    assert clean >= least
    assert score(vf.Attacker("brightness", size=-255)) <= random
    assert score(vf.Attacker("pgd", "8/255", steps=10), episodes=3) < clean / 2
