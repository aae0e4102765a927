"""Policies with a state: recurrent ones, and those that plan a chunk of actions."""

import numpy as np
import onnxruntime
import pytest
import torch
from robots import OwnChunks, Planning, Remembering, logits, played
from support import Catch

import visual_foresight as vf
from visual_foresight.export.onnx_file import export

POLICIES = {"recurrent": lambda: logits(Remembering()), "chunked": lambda: logits(Planning(), chunk=4)}


@pytest.fixture(scope="module", params=POLICIES)
def guard(request, catch_guard_file):
    policy = POLICIES[request.param]()
    return vf.calibrate(policy, Catch, catch_guard_file, steps=300, rate=0.02)


def own_outputs(policy, observations):
    state, outputs = policy.initial_state(1), []
    for obs in observations:
        row, state = policy(torch.as_tensor(obs)[None] / 255, state)
        outputs.append(row[0].numpy())
    return np.array(outputs)


def swayed(obs, step):
    """Brightens the left and the right half in turn. Random noise need not change an action, and so raise an alarm."""
    lean = np.where(np.arange(obs.shape[-1]) < 11, 6, -6) * (-1) ** step
    return (obs + lean).clip(0, 255).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_memory_holds_only_what_the_guard_let_through(guard, preset, runtime):
    guard = vf.Guard(guard.file, guard.policy, preset, runtime=runtime)
    for seed in (0, 1):
        guard.reset()
        delivered, decisions = [], []

        def act(obs, delivered=delivered, decisions=decisions):
            delivered.append(swayed(obs, len(delivered)))
            decisions.append(guard.step(delivered[-1]))
            return decisions[-1].action

        played(Catch(), act, seed)
        outputs = np.array([each.outputs for each in decisions])
        assert np.allclose(outputs, own_outputs(guard.policy, [each.observation for each in decisions]), atol=1e-3)
        assert not np.allclose(outputs, own_outputs(guard.policy, delivered), atol=0.1)


def test_each_env_of_a_batch_has_a_memory_of_its_own(guard):
    observations = played(Catch(), lambda obs: 1, 3)[0]
    batched, rows = vf.Guard(guard.file, guard.policy, monitor=True).batched(2), []
    for step, obs in enumerate(observations[:10]):
        rows.append(batched.step([obs, observations[(step - 3) % 10]], first=[step == 0, step in (0, 3)]).outputs)
    wanted = own_outputs(guard.policy, observations[:10])
    assert np.allclose(np.array(rows)[:, 0], wanted, atol=1e-5)
    assert np.allclose(np.array(rows)[3:, 1], wanted[:7], atol=1e-5)


def test_the_clean_reference_keeps_a_memory_of_its_own(guard):
    steps = []
    attacker = vf.Attacker("pgd", "16/255", steps=2, aware=True)
    vf.evaluate(guard.policy, Catch, guard=guard, attacker=attacker, episodes=1, watch=steps.append)
    seen = [(each.response.observation[0] * 255).round() for each in steps]
    for outputs, frames in (("clean_outputs", [each.observations[0] for each in steps]), ("outputs", seen)):
        found = np.array([getattr(each, outputs)[0] for each in steps])
        assert np.allclose(found, own_outputs(guard.policy, frames), atol=1e-4)


def test_the_wrappers_play_as_evaluate_does(guard):
    attacker, steps = vf.Attacker("fgsm", "8/255", objective="worst", aware=True), []
    vf.evaluate(guard.policy, Catch(), guard=guard, attacker=attacker, episodes=2, watch=steps.append)
    env, actions = vf.guard_env(vf.attack_env(Catch(), guard.policy, attacker, guard=guard), guard), iter(steps)
    seen = [obs for seed in (0, 1) for obs in played(env, lambda obs: int(next(actions).executed[0]), seed)[0]]
    assert np.array_equal(seen, [(each.response.observation[0] * 255).round() for each in steps])


@pytest.mark.slow
def test_an_export_carries_the_policys_state(guard, tmp_path):
    export(guard, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    given = {each.name: np.zeros(each.shape, types[each.type]) for each in session.get_inputs()}
    assert {"state.policy.0", "state.policy.1"} <= set(given)
    for seed in (0, 1):
        guard.reset()
        for step, obs in enumerate(played(Catch(), lambda obs: 1, seed)[0][:7]):
            given |= {"observation": obs[None] / np.float32(255), "first": np.array([step == 0])}
            found = dict(zip([each.name for each in session.get_outputs()], session.run(None, given), strict=True))
            assert np.allclose(found["outputs"][0], guard.step(obs).outputs, atol=1e-3)
            given |= {name: found[name.replace("state.", "next.")] for name in given if name.startswith("state.")}
            given["executed"] = found["action"]


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_fit_and_audit_take_a_policy_with_a_state(name):
    policy = POLICIES[name]()
    guard = vf.fit(policy, Catch, steps=400, rate=0.02)
    attacks = ["aware pgd", "universal", "stealth", "poison", "plant"]
    report = vf.audit(
        policy, Catch, guard=guard, baselines=[], standard_attacks=attacks, skip_paper=True, eps="16/255",
        episodes=2, max_steps=6, attack_steps=2, jobs=1,
    )  # fmt: skip
    assert not report["failures"]
    assert {row["attack"] for row in report["screening"]["rows"]} == set(attacks)
    assert max(row["action_loss"]["mean"] for row in report["screening"]["rows"] if row["defence"] == "none") > 0.3


def test_a_chunk_is_played_out_before_the_policy_looks_again():
    observations = played(Catch(), lambda obs: 1, 0)[0][:9]
    plans = Planning()(torch.as_tensor(np.array(observations[::4])) / 255)[:, :4].flatten(0, 1)[:9].detach()
    for policy in (logits(Planning(), chunk=4), logits(OwnChunks())):
        assert np.allclose(own_outputs(policy, observations), plans, atol=1e-5)
        assert vf.evaluate(policy, Catch)["mean_return"] == 1


class LateLook(torch.nn.Module):
    """The first action of each plan hardly depends on the image, and the later ones do."""

    def forward(self, obs):
        brightness = 50 * (obs.mean((1, 2, 3)) - 0.16)
        lead = torch.stack([1 - 0.01 * brightness, *[1 + brightness] * 3], dim=1)
        return torch.stack([lead, 0 * lead, 0 * lead], dim=2)


def test_an_attack_aims_at_every_action_of_a_chunk():
    result = vf.evaluate(logits(LateLook(), chunk=4), Catch, attacker=vf.Attacker("pgd", "32/255", steps=3), episodes=1)
    assert result["action_loss"]["mean"] == pytest.approx(0.75)


def test_an_attack_goes_on_while_a_policy_does_not_look():
    def own(context):
        pixels = context.clean.requires_grad_()
        left, _, right = context.logits(pixels).sum(0)
        return pixels + context.eps * torch.autograd.grad(left - right, pixels)[0].sign()

    for attack in ("fgsm", own):
        result = vf.evaluate(logits(OwnChunks()), Catch, attacker=vf.Attacker(attack, "32/255"), episodes=3)
        assert result["mean_return"] < 0.5


class LayersFirst(Remembering):
    def initial_state(self, envs):
        return torch.zeros(2, envs, 3)

    def forward(self, obs, state):
        return self.catcher(obs), state


class InPlace(Remembering):
    def forward(self, obs, state):
        state["leaning"] += 1
        return self.catcher(obs), state


class NoState(Remembering):
    def forward(self, obs, state):
        return self.catcher(obs)


@pytest.mark.parametrize(
    ("module", "options", "cause"),
    [
        (LayersFirst(), {}, "layers first"),
        (InPlace(), {}, "in place"),
        (NoState(), {}, r"pair \(outputs, state\)"),
        (Planning(), {}, "chunk="),
        (Planning(), {"chunk": 6}, "at least 6 steps"),
        (Remembering(), {"chunk": 2}, "state of its own"),
    ],
)
def test_a_misused_state_is_named(module, options, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.evaluate(logits(module, **options), Catch, episodes=1)


def test_a_memory_that_is_kept_out_of_the_state_is_noticed():
    queue = []

    def queued(obs):
        queue.extend([] if queue else Planning()(obs + 0.1).unbind(1))
        return queue.pop(0).mean(0).expand(len(obs), 3)

    with pytest.warns(vf.ForesightWarning, match="queue of actions"):
        vf.evaluate(logits(queued), Catch, episodes=1, max_steps=1)
