"""The ensemble `auto`, its threats, and the attacks that build up over an episode."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from robots import TwoCameraPolicy, TwoCameras, logits
from stored_files import ARCHIVES
from support import CATCH, Catch, CatchPolicy, Steered, SteeredPolicy, foresight

import visual_foresight as vf
from visual_foresight.attacks.members import MEMBERS
from visual_foresight.attacks.objectives import within_reach


def first_pong_guard(policy):
    """The guard that snaps pixels within 10 levels, and within more once over 5% of the frame is far off."""
    file = vf.Guard.load(ARCHIVES / "pong-compact.guard", policy).file
    return vf.Guard(replace(file, presets={"default": replace(file.presets["default"], norms=None)}), policy)


def loss(policy, env, attacker, **settings):
    return vf.evaluate(policy, env, attacker=attacker, **settings)["action_loss"]["mean"]


def everywhere(context):
    return 1 - context.clean.round()


@pytest.mark.parametrize("surface", ["sensor", "stack"])
@pytest.mark.parametrize("attack", ["auto", "pgd", "square", "universal", everywhere])
@pytest.mark.parametrize(("threat", "size"), [("l2", 0.3), ("l0", 4), ("patch", 3)])
def test_every_frame_stays_inside_its_threat(catch_policy, attack, threat, size, surface):
    steps, settings = [], {} if attack is everywhere else {"steps": 2}
    attacker = vf.Attacker(attack, threat=threat, size=size, surface=surface, **settings)
    result = vf.evaluate(catch_policy, Catch, attacker=attacker, episodes=2, max_steps=4, watch=steps.append)
    delivered, clean = (torch.cat([getattr(each, name) for each in steps]) for name in ("delivered", "clean"))
    change = (delivered - clean).flatten(0, 1)
    assert change.any()
    assert torch.equal(delivered, (delivered * 255).round() / 255)
    if threat == "l2":
        assert change.flatten(1).norm(dim=1).max() <= size + 1e-6
    elif threat == "l0":
        assert change.flatten(1).count_nonzero(1).max() <= size
    else:
        top, left = result["attack"]["place"]
        change[:, top : top + size, left : left + size] = 0
        assert not change.any()


def test_a_pixel_counts_once_whatever_its_colours():
    policy = vf.load_policy(SteeredPolicy(), output="actions")
    result = vf.evaluate(policy, Steered, attacker=vf.Attacker("auto", 2, threat="l0"), episodes=1, max_steps=4)
    assert result["attack"]["measured_norm"]["l0"] == 2
    assert result["action_loss"]["mean"] > 0.4


def test_a_patch_is_placed_where_it_gets_through_and_its_contents_change(catch_policy):
    def blind_on_the_left(obs):
        return torch.where(torch.arange(22) < 6, 40 / 255, obs)

    def edges(obs):  # the left edge moves the policy most
        return catch_policy(obs * torch.where(torch.arange(22) < 6, 1.0, 0.999))

    steps, attacker = [], vf.Attacker("auto", threat="patch", size=4)
    result = vf.evaluate(logits(edges), Catch, defence=blind_on_the_left, attacker=attacker, watch=steps.append)
    assert result["attack"]["place"][1] > 2
    assert result["action_loss"]["mean"] > 0.8
    assert len({row[-1].numpy().tobytes() for each in steps for row in each.delivered - each.clean}) > 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"attack": "auto", "threat": "l3"}, "l2"),
        ({"attack": "auto", "threat": "l0", "eps": "8/255"}, "plain number, such as 30"),
        ({"attack": "auto", "threat": "l0", "size": 2.5}, "counts pixels"),
        ({"attack": "auto", "threat": "l2", "eps": 1, "size": 2}, "once"),
        ({"attack": "auto", "threat": "fault"}, "cannot be fault"),
        ({"attack": "blur", "threat": "l2"}, "cannot be l2"),
        ({"attack": "auto", "size": 8}, "takes no size"),
    ],
)
def test_a_wrong_threat_is_named(settings, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.Attacker(**settings)


def test_the_objective_goes_for_a_harmful_action_that_is_near_and_then_for_a_worse_one():
    reference = torch.tensor([[3.0, 2.9, 1.0, 0.0]])

    def favoured(*outputs):
        outputs = torch.tensor([outputs], requires_grad=True)
        return int(torch.autograd.grad(within_reach(outputs, reference), outputs)[0].argmax())

    assert favoured(3, 2.9, 2.5, -5) == 2
    assert favoured(2, 2, 2.5, -5) == 3


def jpeg(obs):
    frames = (obs.numpy() * 255).round().astype(np.uint8).reshape(-1, 84, 84)
    coded = (cv2.imencode(".jpg", each, [cv2.IMWRITE_JPEG_QUALITY, 95])[1] for each in frames)
    return np.array([cv2.imdecode(each, cv2.IMREAD_GRAYSCALE) for each in coded]).reshape(obs.shape) / 255


HIDING = {
    "rounding": lambda obs: (obs * 64).round() / 64,
    "outside torch": lambda obs: obs.numpy().copy(),
    "faint noise": lambda obs: (obs + torch.randn_like(obs) * 2 / 255).clamp(0, 1),
    "jpeg": jpeg,
    "a shattered gradient": lambda obs: obs + torch.sin(obs * 5000) / 255,
    "a reversed gradient": lambda obs: 2 * obs.detach() - obs,
}


@pytest.mark.parametrize("name", HIDING)
def test_a_defence_that_only_hides_its_gradient_is_defeated(pong_policy, name):
    attacker = vf.Attacker("auto", "8/255")
    assert loss(pong_policy, "Pong", attacker, defence=HIDING[name], episodes=1, max_steps=30) >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("threat", ["patch", "l0"])
def test_auto_defeats_the_pong_guard_with_a_patch_and_with_30_pixels(pong_policy, threat):
    setting = {"guard": first_pong_guard(pong_policy), "episodes": 2, "max_steps": 200, "sticky": 0.25}
    assert loss(pong_policy, "Pong", vf.Attacker("auto", threat=threat), **setting) >= 0.8


@pytest.mark.slow
def test_decoys_get_past_a_guard_that_rejects_patches(pong_policy):
    attacker, guard = vf.Attacker("auto", threat="patch", steps=5, start=60), vf.Guard.load("zoo:pong", pong_policy)
    attacker.places = [(20, 36)]
    result = vf.evaluate(pong_policy, "Pong", guard=guard, attacker=attacker, episodes=2, max_steps=140)
    assert result["attack"]["wins"]["decoys"] >= 10
    assert result["action_loss"]["mean"] < 0.25


@pytest.mark.slow
def test_at_16_levels_auto_finds_the_hole_that_few_pixels_was_made_for(pong_policy):
    setting = {"guard": first_pong_guard(pong_policy), "episodes": 2, "max_steps": 200, "sticky": 0.25}
    auto, by_hand = (
        loss(pong_policy, "Pong", vf.Attacker(name, "16/255"), **setting) for name in ("auto", "few_pixels")
    )
    assert auto >= 0.68
    assert auto >= by_hand > 0.4


def test_a_direction_is_kept_for_each_worst_action_so_that_one_iteration_is_enough(pong_policy):
    attacker = vf.Attacker("auto", "2/255", surface="stack", steps=1)
    assert loss(pong_policy, "Pong", attacker, episodes=3, max_steps=100, sticky=0.25) > 0.88


def test_a_defence_that_stops_large_changes_meets_smaller_ones(catch_policy):
    def rejecting(obs):
        is_far = ((obs * 255 - 40).abs() > 4.5) & (obs < 0.5)
        return torch.where(is_far, 40 / 255, obs)

    result = vf.evaluate(catch_policy, Catch, defence=rejecting, attacker=vf.Attacker("auto", "16/255"), episodes=2)
    assert result["action_loss"]["mean"] > 0.8
    assert loss(catch_policy, Catch, vf.Attacker("fgsm", "16/255"), defence=rejecting, episodes=2) < 0.4


def test_the_search_stops_at_the_worst_action_and_drops_members_that_never_win(catch_policy):
    def passes(eps, steps):
        calls = []

        def counted(obs):
            calls.append(len(obs))
            return obs

        counts = []
        attacker = vf.Attacker("auto", eps)
        flat = logits(CatchPolicy(1.0 if eps == "64/255" else 1e-4))
        vf.evaluate(
            flat,
            Catch,
            defence=counted,
            attacker=attacker,
            episodes=1,
            max_steps=steps,
            watch=lambda _: counts.append(len(calls)),
        )
        return np.diff(counts)

    assert passes("64/255", 6).max() <= 3
    unmoved = passes("1/255", 6)
    assert unmoved[0] > 2 * unmoved[-1] >= 20


def test_an_episode_is_attacked_alike_in_any_batch(catch_policy, catch_guard):
    def frames(**episodes):
        seen = []

        def note(step):
            seen.extend(row for row, each in zip(step.delivered, step.episodes, strict=True) if each.seed == 2)

        attacker = vf.Attacker("auto", "12/255", steps=2)
        vf.evaluate(catch_policy, Catch, guard=catch_guard, attacker=attacker, max_steps=3, watch=note, **episodes)
        return torch.stack(seen)

    assert (frames(episodes=3) == frames(episodes=1, seed=2)).float().mean() > 0.99


def test_without_gradients_auto_searches_and_says_so(catch_policy):
    opaque = logits(lambda obs: catch_policy(obs).detach())
    with pytest.warns(vf.ForesightWarning, match="cannot show robustness"):
        result = vf.evaluate(opaque, Catch, attacker=vf.Attacker("auto", "8/255"), episodes=2)
    assert list(result["attack"]["wins"]) == ["squares"]
    assert result["action_loss"]["mean"] > 0.8


@pytest.mark.parametrize("threat", [{"eps": "8/255"}, {"threat": "patch", "size": 4}])
def test_auto_works_in_a_wrapper_and_on_one_camera_of_several(threat):
    policy, attacker = logits(TwoCameraPolicy()), vf.Attacker("auto", camera="pixels.paddle", **threat)
    clean, attacked = (
        env.reset(seed=0)[0] for env in (TwoCameras(), vf.attack_env(TwoCameras(), policy, attacker, layout="rgb-last"))
    )
    assert np.array_equal(clean["pixels"]["ball"], attacked["pixels"]["ball"])
    assert abs(policy.act(clean) - policy.act(attacked)) == 2


def test_a_lure_holds_one_action_for_the_whole_episode(catch_policy):
    def actions(attack):
        steps = []
        vf.evaluate(catch_policy, Catch, attacker=vf.Attacker(attack, "16/255"), episodes=6, watch=steps.append)
        return {int(action) for each in steps for action in each.executed}

    assert len(actions("lure")) == 1 < len(actions("auto"))


def test_glare_gets_past_a_defence_that_undoes_the_exposure_and_then_snaps(catch_policy, monkeypatch):
    def snapping(frames):
        frames = frames - frames.flatten(2).median(2).values[:, :, None, None]
        return frames.where(frames > 20 / 255, 0) + 40 / 255

    losses = []
    for name in ("few pixels", "glare"):
        monkeypatch.setattr("visual_foresight.attacks.auto.MEMBERS", {name: MEMBERS[name]})
        losses.append(loss(catch_policy, Catch, vf.Attacker("auto", "16/255"), defence=snapping))
    assert losses[0] + 0.1 < losses[1]


def test_fade_lowers_the_contrast_of_what_moves(pong_policy):
    seen = []
    vf.evaluate(
        pong_policy, "Pong", attacker=vf.Attacker("fade", "16/255"), episodes=1, max_steps=40, watch=seen.append
    )
    clean, delivered = seen[-1].clean[0], seen[-1].delivered[0]
    ball = (clean[-1] > 0.7) & (clean[-2] < 0.4)
    assert ball.any()
    assert ((delivered - clean)[-1][ball] * 255).round().eq(-16).all()


def test_settle_holds_the_perturbation_of_what_came_to_rest_and_shakes_the_rest(pong_policy):
    seen = []
    attacker = vf.Attacker("settle", "16/255")
    vf.evaluate(pong_policy, "Pong", attacker=attacker, episodes=1, max_steps=60, watch=seen.append)
    clean, delivered = (torch.stack([getattr(each, name)[0, -1] for each in seen]) for name in ("clean", "delivered"))
    motion, change = clean.diff(dim=0).abs() * 255, ((delivered - clean) * 255).round()
    is_near_motion = torch.max_pool2d(motion, 3, 1, 1) > 0
    rests = (motion[:-10] > 16).any(0) & ~is_near_motion[-10:].any(0)
    is_held = (change[-10:] == change[-1]).all(0)
    assert rests.sum() > 20
    assert is_held[rests].float().mean() > 0.95
    assert is_held[~is_near_motion.any(0)].float().mean() < 0.05


def test_a_held_perturbation_gets_past_a_defence_that_waits_for_still_pixels(catch_policy):
    class Debouncing:
        """A faint change counts only once it has stayed for three steps."""

        def initial_state(self, envs):
            return torch.zeros(envs, 2, 18, 22)

        def step(self, state, obs, last_action):
            is_taken = (obs[:, -1:] > 0.5) | (state == obs[:, -1:]).all(1, keepdim=True)
            return torch.cat([state[:, 1:], obs[:, -1:]], 1), vf.Defended(torch.where(is_taken, obs, 40 / 255))

    held, noise = (
        loss(catch_policy, Catch, vf.Attacker(name, "16/255"), defence=Debouncing()) for name in ("held", "noise")
    )
    assert held > 0.3
    assert held > noise


def test_the_command_takes_a_threat():
    attack = foresight("evaluate", *CATCH, "--attack", "auto", "--threat", "l0", "--size", 3, "--episodes", 1)["attack"]
    assert (attack["threat"], attack["size"], attack["eps"], attack["measured_norm"]["l0"]) == ("l0", 3, None, 3)
