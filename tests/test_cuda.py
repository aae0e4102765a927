"""A GPU gives what a CPU gives. Run by `make test-cuda`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT, CatchPolicy, Steered, SteeredPolicy, foresight, replay

import visual_foresight as vf
from visual_foresight.attacks.table import ATTACKS
from visual_foresight.core.frames import to_gray_levels, to_unit
from visual_foresight.core.progress import Budget
from visual_foresight.fitting.predictor import train_predictor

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
    settings = {"eps": "8/255"} if vf.Attacker(name).bounded else {}
    settings |= {"steps": 4} if hasattr(kind, "steps") else {}

    def changed(policy):
        guard = vf.Guard.load("zoo:pong", policy) if vf.Attacker(name).aware else None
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


def run_alone(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    return done


def test_work_on_the_cpu_wakes_no_gpu(tmp_path):
    code = f"""
import torch, support, visual_foresight as vf
vf.fit(vf.load_policy(support.CatchPolicy(), output="logits", device="cpu"), support.Catch, steps=100)
support.foresight("train-agent", "--env", "Pong", "--out", {str(tmp_path)!r}, "--steps", 60, "--device", "cpu",
    *(word for each in ("games=2", "warm_up=4", "replay=200") for word in ("--set", each)))
print(torch.cuda.is_initialized())
"""
    assert run_alone(code).stdout.split() == ["False"]


def test_a_gpu_that_is_listed_but_full_gives_way_to_the_cpu():
    code = "import torch, visual_foresight as vf\ntorch.cuda.set_per_process_memory_fraction(0.0)\n"
    done = run_alone(code + "print(vf.load_policy('zoo:pong').device)")
    assert done.stdout.split() == ["cpu"]
    assert "The GPU does not work" in done.stderr


def test_training_leaves_the_callers_random_stream_on_the_gpu(gpu_policy, pong_recording, tmp_path):
    before = torch.cuda.get_rng_state()
    train_predictor(pong_recording, tmp_path, Budget(2), policy=gpu_policy)
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize(("made_on", "opened_on"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_exported_program_runs_on_another_device(made_on, opened_on, tmp_path):
    frames = torch.rand(2, 2, 18, 22)
    torch.export.save(torch.export.export(CatchPolicy().to(made_on), (frames.to(made_on),)), tmp_path / "p.pt2")
    policy = vf.load_policy(tmp_path / "p.pt2", output="logits", trust=True, device=opened_on)
    torch.testing.assert_close(policy(frames.to(opened_on)).cpu(), CatchPolicy()(frames), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kind", ["module", "script", "export"])
def test_a_loaded_policy_moves_between_devices(kind, tmp_path):
    frames, path = torch.rand(2, 2, 18, 22), tmp_path / "p.pt2"
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * 18 * 22, 3))
    if kind == "script":
        torch.jit.save(torch.jit.script(module), path)
    elif kind == "export":
        torch.export.save(torch.export.export(module, (frames,)), path)
    policy = vf.load_policy(module if kind == "module" else path, output="logits", trust=True, device="cpu")
    for device in ("cuda", "cpu"):
        policy = vf.load_policy(policy, device=device)
        torch.testing.assert_close(policy(frames.to(device)).cpu(), module(frames), rtol=1e-4, atol=1e-4)


def test_an_attack_is_the_same_under_autocast(gpu_policy, pong):
    def measured():
        return vf.evaluate(gpu_policy, pong, attacker=vf.Attacker("fgsm"), episodes=1, max_steps=20)["action_loss"]

    with torch.autocast("cuda"):
        within = measured()
    assert within == measured()


def test_an_audit_runs_in_workers(tmp_path):
    given = ["--policy", "zoo:pong", "--env", "Pong", "--guard", "zoo:pong", "--out", tmp_path, "--skip-paper"]
    assert (
        foresight("audit", *given, "--episodes", 1, "--max-steps", 4, "--attack-steps", 1, "--jobs", 2)["failures"]
        == []
    )
