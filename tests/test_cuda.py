"""A GPU gives what a CPU gives. Run by `make test-cuda`."""

import numpy as np
import pytest
import torch
from support import Steered, SteeredPolicy, foresight, replay

import visual_foresight as vf
from visual_foresight.attacks.table import ATTACKS, THROUGH_A_GUARD, UNBOUNDED
from visual_foresight.frames import to_gray_levels, to_unit
from visual_foresight.progress import Budget
from visual_foresight.training.predictor import train_predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def gpu_policy():
    policy = vf.load_policy("zoo:pong")
    assert policy.device.type == "cuda"
    return policy


def test_rounding_leaves_an_eight_bit_frame_as_it_is():
    levels = to_unit(np.arange(256, dtype=np.uint8), torch.device("cuda"))
    assert torch.equal(to_gray_levels(levels), levels)


def test_the_policy_keeps_full_precision_and_torchs_setting(gpu_policy, pong_policy, pong_play):
    stacks, before = to_unit(np.stack(pong_play[0]), torch.device("cpu")), torch.backends.cudnn.allow_tf32
    torch.testing.assert_close(gpu_policy(stacks.cuda()).cpu(), pong_policy(stacks), rtol=0, atol=1e-5)
    assert torch.backends.cudnn.allow_tf32 == before


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_guard_decides_as_on_a_cpu(preset, runtime, gpu_policy, pong_policy, pong_play):
    observations = [None if step == 40 else obs for step, obs in enumerate(pong_play[0])]
    gpu, cpu = (
        replay(vf.Guard.load("zoo:pong", policy, preset=preset, runtime=runtime), observations, pong_play[1])
        for policy in (gpu_policy, pong_policy)
    )
    assert np.mean([ours.action == theirs.action for ours, theirs in zip(gpu, cpu, strict=True)]) > 0.95
    assert [each.alarm for each in gpu] == [each.alarm for each in cpu]


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_does_as_much_harm_as_on_a_cpu(name, gpu_policy, pong_policy, pong):
    kind = ATTACKS[name]
    settings = {} if kind in UNBOUNDED else {"eps": "8/255"}
    settings |= {"steps": 4} if hasattr(kind, "steps") else {}

    def changed(policy):
        guard = vf.Guard.load("zoo:pong", policy) if kind in THROUGH_A_GUARD else None
        attacker = vf.Attacker(name, **settings)
        result = vf.evaluate(policy, pong, guard=guard, attacker=attacker, episodes=4, max_steps=50)
        return result["attack"]["actions_changed"]

    assert changed(gpu_policy) == pytest.approx(changed(pong_policy), abs=0.15)


@pytest.mark.parametrize("kind", ["compact", "paper", "autoencoder"])
def test_a_network_learns_and_resumes(kind, gpu_policy, pong_recording, tmp_path):
    first, later = (
        train_predictor(pong_recording, tmp_path, Budget(n), policy=gpu_policy, kind=kind) for n in (16, 300)
    )
    assert later["updates"] == 300
    assert later["held_out"]["mse"] < first["held_out"]["mse"]


def test_a_guard_fitted_on_a_gpu_opens_on_a_cpu(tmp_path):
    vf.fit(vf.load_policy(SteeredPolicy(), output="actions"), Steered, steps=2000, rate=0.02).save(tmp_path / "guard")
    policy = vf.load_policy(SteeredPolicy(), output="actions", device="cpu")
    result = vf.evaluate(policy, Steered, guard=vf.Guard.load(tmp_path / "guard", policy), episodes=40)
    assert result["guard"]["alarm_rate"] < 0.1


def test_the_study_runs(tmp_path):
    assert foresight("reproduce", "--scale", "smoke", "--out", tmp_path, "--jobs", 1)["failures"] == []
