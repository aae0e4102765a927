import warnings
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Catch

import visual_foresight as vf
from visual_foresight.attacks.context import AttackState
from visual_foresight.attacks.epsilon import parse_epsilon
from visual_foresight.attacks.objectives import margin
from visual_foresight.attacks.table import ATTACKS
from visual_foresight.core.spec import Spec
from visual_foresight.evaluation.rollout import rollout

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    import foolbox


@pytest.fixture(scope="module")
def stacks(pong_play):
    return torch.from_numpy(np.stack(pong_play[0][30::10])) / 255


def attacked(policy, stacks, attacker):
    states = [AttackState(np.random.default_rng(index), is_fresh=False) for index in range(len(stacks))]
    return attacker.deliver(policy, Spec((4, 84, 84), 6), states, stacks, policy(stacks))[0]


@pytest.mark.parametrize("surface", ["stack", "sensor"])
@pytest.mark.parametrize("objective", ["cross_entropy", "margin"])
@pytest.mark.parametrize(
    ("name", "peer"), [("fgsm", foolbox.attacks.FGSM), ("bim", foolbox.attacks.LinfBasicIterativeAttack)]
)
def test_fgsm_and_bim_equal_foolbox(pong_policy, stacks, name, peer, objective, surface):
    fixed, reference = 0 if surface == "stack" else 3, pong_policy(stacks)

    class Victim(torch.nn.Module):
        def forward(self, planes):
            return pong_policy(torch.cat([stacks[:, :fixed], planes], dim=1))

    attack = peer()
    if objective == "margin":

        def get_loss_fn(model, labels):
            def loss(planes):
                logits = model(planes).raw
                best = torch.nn.functional.one_hot(labels.raw, 6).bool()
                return type(planes)((logits.masked_fill(best, -torch.inf).amax(1) - logits[best]).sum())

            return loss

        attack.get_loss_fn = get_loss_fn
    model = foolbox.PyTorchModel(Victim().eval(), bounds=(0, 1), device="cpu")
    _, theirs, _ = attack(model, stacks[:, fixed:], reference.argmax(1), epsilons=0.003)
    ours = attacked(pong_policy, stacks, vf.Attacker(name, 0.003, surface=surface, objective=objective))
    assert (ours - stacks).abs().max() > 0.0029
    # Rounding can flip one ReLU, after which two iterative runs part ways on that frame.
    same = (ours[:, fixed:] - theirs).abs().flatten(1).amax(1) < 1e-6
    assert same.float().mean() >= (1 if name == "fgsm" else 0.75)
    assert margin(pong_policy(ours), reference).mean().item() == pytest.approx(
        margin(Victim()(theirs), reference).mean().item(), rel=0.02
    )


@pytest.mark.parametrize("name", ["fgsm", "bim", "cw"])
def test_white_box_attacks_change_the_action(pong_policy, stacks, name):
    delivered = attacked(pong_policy, stacks, vf.Attacker(name, "2/255", surface="stack"))
    assert (pong_policy(delivered).argmax(1) != pong_policy(stacks).argmax(1)).float().mean() > 0.8


def test_the_worst_objective_reaches_the_least_liked_action(pong_policy, stacks):
    delivered = attacked(pong_policy, stacks, vf.Attacker("bim", "4/255", surface="stack", objective="worst"))
    assert (pong_policy(delivered).argmax(1) == pong_policy(stacks).argmin(1)).float().mean() > 0.8


def test_carlini_wagner_stops_at_a_smaller_change_than_bim(pong_policy, stacks):
    cw, bim = (
        attacked(pong_policy, stacks, vf.Attacker(name, 0.01, surface="stack")) - stacks for name in ("cw", "bim")
    )
    assert cw.abs().mean() < bim.abs().mean() / 2


def cheat(context):
    return context.clean.add_(1) + 1


@pytest.mark.parametrize("attack", [*(name for name in ATTACKS if vf.Attacker(name).bounded), cheat])
@settings(derandomize=True, deadline=None, max_examples=5)
@given(
    eps=st.sampled_from([0.003, 1 / 255, 0.01, 8 / 255, 200 / 255]),
    surface=st.sampled_from(["sensor", "stack"]),
    seed=st.integers(0, 99),
)
def test_every_delivered_pixel_is_within_epsilon(catch_guard, attack, eps, surface, seed):
    settings = {} if attack in ("fgsm", "noise", "held", "settle", "fade", "flicker", "nudge", cheat) else {"steps": 2}
    attacker, transitions = vf.Attacker(attack, eps, ratio=0.7, surface=surface, **settings), []
    guard = catch_guard if attacker.aware else None
    vf.evaluate(
        catch_guard.policy,
        Catch,
        guard=guard,
        attacker=attacker,
        episodes=1,
        seed=seed,
        max_steps=5,
        watch=transitions.append,
    )
    assert len(transitions) == 5
    for transition in transitions:
        assert (transition.delivered - torch.from_numpy(transition.observations) / 255).abs().max() <= eps + 1e-7
        assert 0 <= transition.delivered.min() <= transition.delivered.max() <= 1
        if eps not in (0.003, 0.01):
            assert torch.equal(transition.delivered, (transition.delivered * 255).round() / 255)


def test_on_the_sensor_a_frame_is_perturbed_once_and_stays_so(pong, pong_policy):
    attacker = vf.Attacker("fgsm", "1/255", ratio=0.5)
    transitions = list(rollout(pong, pong_policy, [0], attacker=attacker, max_steps=30))
    for before, transition in pairwise(transitions):
        assert torch.equal(transition.delivered[:, :3], before.delivered[:, 1:])
        assert torch.equal(transition.delivered[:, 3], transition.clean[:, 3]) != bool(transition.attacked)


def test_the_first_frame_is_attacked_in_every_plane_that_repeats_it(pong, pong_policy):
    transition = next(rollout(pong, pong_policy, [0], attacker=vf.Attacker("fgsm", "1/255")))
    assert not torch.equal(transition.delivered, transition.clean)
    assert (transition.delivered[0] == transition.delivered[0, -1]).all()


def test_on_the_stack_every_plane_is_perturbed_and_nothing_lingers(pong, pong_policy):
    attacker = vf.Attacker("fgsm", "1/255", burst=3, surface="stack")
    transitions = list(rollout(pong, pong_policy, [0], attacker=attacker, max_steps=12))
    changed = [(transition.delivered != transition.clean)[0].flatten(1).any(1).tolist() for transition in transitions]
    assert changed == ([[False] * 4] * 3 + [[True] * 4] * 3) * 2


def test_the_ratio_is_the_share_of_steps_attacked(catch_policy):
    result = vf.evaluate(catch_policy, Catch(), attacker=vf.Attacker("fgsm", ratio=0.3), episodes=60)
    assert result["attack"]["attacked_steps"] / sum(result["steps"]) == pytest.approx(0.3, abs=0.04)


def test_a_policy_without_gradients_is_an_error_and_not_robust(catch_policy):
    class Detached(torch.nn.Module):
        def forward(self, stacks):
            return catch_policy(stacks).detach()

    with pytest.raises(vf.ForesightError, match="no gradients"):
        vf.evaluate(vf.load_policy(Detached(), output="logits"), Catch(), attacker=vf.Attacker("fgsm"))


@pytest.mark.parametrize(
    ("text", "eps"),
    [("1/255", 1 / 255), (" 8 / 255 ", 8 / 255), ("0.0039", 1 / 255), (0.003, 0.003), ("255/255", 1), (0, 0)],
)
def test_epsilon_is_read(text, eps):
    assert parse_epsilon(text) == eps


@pytest.mark.parametrize("text", ["8", 8, "1", "-1/255", "300/255", "1/0", "nan", "inf", "", "0,003"])
def test_a_wrong_epsilon_is_refused(text):
    with pytest.raises(vf.ForesightError, match="Epsilon"):
        parse_epsilon(text)


@pytest.mark.parametrize(
    ("planes", "size", "kernel", "stride", "padding"),
    [
        (4, (84, 84), 8, 4, 0),
        (3, (37, 50), 4, 2, 0),
        (2, (18, 22), (4, 8), 4, 0),
        (1, (20, 20), 3, 2, 0),
        (4, (20, 20), 4, 2, 1),
    ],
)
def test_the_fast_gradient_of_a_first_layer_is_torchs_own(planes, size, kernel, stride, padding):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Conv2d(planes, 5, kernel, stride, padding), torch.nn.Tanh(), torch.nn.Flatten()
    )
    pixels = torch.rand(3, planes, *size, requires_grad=True)
    ours, plain = (network(pixels) for network in (vf.load_policy(module, output="logits", device="cpu"), module))
    is_fast = "Strided" in ours.grad_fn.next_functions[0][0].next_functions[0][0].name()
    assert is_fast == (kernel != 3 and not padding)
    direction = torch.randn_like(plain)
    gradients = [torch.autograd.grad(outputs, pixels, direction)[0] for outputs in (ours, plain)]
    assert torch.allclose(ours, plain, atol=1e-6)
    assert torch.allclose(*gradients, atol=1e-5)


def test_on_replayed_frames_the_fast_paths_of_the_shipped_agent_give_the_plain_results(pong_policy, pong_play):
    stacks = (torch.from_numpy(np.stack(pong_play[0][::10])) / 255).requires_grad_()
    plain = pong_policy.network(stacks)
    (plain_gradient,) = torch.autograd.grad(plain.amax(1).sum(), stacks)
    for layout in (torch.contiguous_format, torch.channels_last):
        ours = pong_policy(stacks.contiguous(memory_format=layout))
        assert torch.allclose(ours, plain, atol=1e-4)
        assert torch.allclose(torch.autograd.grad(ours.amax(1).sum(), stacks)[0], plain_gradient, atol=1e-4)
