import numpy as np
import pytest
import torch
from stored_files import ARCHIVES

import visual_foresight as vf
from visual_foresight.attacks.context import AttackState
from visual_foresight.core.spec import Spec


@pytest.mark.parametrize("surface", ["sensor", "stack"])
@pytest.mark.parametrize("size", [1, 250])
def test_it_moves_as_many_pixels_as_asked_and_no_more(pong_policy, pong_play, surface, size):
    stacks = torch.from_numpy(np.stack(pong_play[0][30::20])) / 255
    states = [AttackState(np.random.default_rng(0), is_fresh=False) for _ in stacks]
    attacker = vf.Attacker("few_pixels", "16/255", surface=surface, size=size)
    delivered, _ = attacker.deliver(pong_policy, Spec((4, 84, 84), 6), states, stacks, pong_policy(stacks))
    levels = ((delivered - stacks) * 255).round().abs()
    assert levels.any(1).sum((1, 2)).tolist() == [size] * len(stacks)
    assert levels.unique().tolist() == [0, 16]


@pytest.mark.slow
def test_it_gets_through_a_guard_that_only_snaps_and_not_through_the_shipped_one(pong_policy, pong):
    def action_loss(attack, source=ARCHIVES / "pong-compact.guard"):
        guard, attacker = vf.Guard.load(source, pong_policy), vf.Attacker(attack, "16/255", objective="worst")
        played = vf.evaluate(pong_policy, pong, guard=guard, attacker=attacker, episodes=1, max_steps=100)
        return played["action_loss"]["mean"]

    assert action_loss("fgsm") < 0.15
    assert action_loss("few_pixels") > 0.35
    assert action_loss("few_pixels", "zoo:pong") < 0.1


def test_a_size_of_nothing_is_refused():
    with pytest.raises(vf.ForesightError, match="size must be above 0"):
        vf.Attacker("few_pixels", size=0)
