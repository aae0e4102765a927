"""Checkpoints as training scripts leave them, whole files of other kinds, and the options of `load_policy`."""

import argparse
import collections
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from support import CatchPolicy, foresight
from test_policy_files import BATCH, PPO, Payload, cleanrl_checkpoint, model_of, to_onnx
from torch import nn
from torch._export.serde import schema, serialize

import visual_foresight as vf
from visual_foresight.cli.info import describe
from visual_foresight.core.files import load_tensors, prefixed
from visual_foresight.policies.loading import _moved

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

WEIGHTS, Q_VALUES = cleanrl_checkpoint("dqn")
OTHER = {key: -value for key, value in WEIGHTS.items()}
TRAINING_STATE = {
    "optimizer": {"state": {0: {"step": torch.tensor(3.0), "exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]},
    "step": np.int64(7),
    "best": torch.tensor(1.5),
    "args": argparse.Namespace(folder=Path("runs"), seed=1),
    "returns": collections.deque([np.float32(1)], 10),
    "counts": collections.defaultdict(int, a=1),
    "rng": np.random.RandomState(0).get_state(),
    "payload": Payload(),
}


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize(
    "stored",
    [
        prefixed("module", WEIGHTS),
        prefixed("_orig_mod.agent", WEIGHTS),
        {key.replace("network.", "network._orig_mod."): value for key, value in WEIGHTS.items()},
        {"target_network": OTHER, "q_network": prefixed("module", WEIGHTS), **TRAINING_STATE},
        prefixed("target", OTHER) | prefixed("actor_critic", WEIGHTS),
        {"model": WEIGHTS, "best_model": WEIGHTS},
        (WEIGHTS, 1000),
    ],
)
def test_weights_are_found_under_a_prefix_and_beside_training_state(tmp_path, monkeypatch, stored, as_zip):
    monkeypatch.chdir(tmp_path)
    torch.save(stored, "model", _use_new_zipfile_serialization=as_zip)
    torch.testing.assert_close(vf.load_policy("model", device="cpu")(BATCH / 255), Q_VALUES)
    assert not Path("opened").exists()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"model": WEIGHTS, "ema": OTHER}, r"several networks that differ \(model, ema\)"),
        (WEIGHTS | {"network.11.weight": torch.ones(5, 5)}, "network.11.weight"),
        (WEIGHTS | {"value.weight": torch.ones(1, 512)}, "value.weight"),
        (prefixed("agent", WEIGHTS) | {"pixel_mean": torch.ones(1)}, "pixel_mean"),
        ({"model": WEIGHTS, "adapter": nn.Linear(5, 5).state_dict()}, "adapter/weight"),
        ({"model": WEIGHTS, "obs_rms": argparse.Namespace(mean=0.5)}, "obs_rms"),
        (WEIGHTS | {"network.0.weight": torch.ones(32, 4, 5, 5)}, "8x8 kernel"),
    ],
)
def test_weights_that_may_act_are_never_left_out(tmp_path, stored, cause):
    torch.save(stored, tmp_path / "model")
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(tmp_path / "model")


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    ("save", "kind"),
    [
        (lambda path: h5py.File(path, "w").close(), "HDF5"),
        (lambda path: write_zip(path, {"config.json": "{}", "model.weights.h5": ""}), "Keras"),
        (lambda path: np.savez(path, kernel=np.ones(3)), "NumPy .npz"),
        (lambda path: path.write_bytes(b"\x83\xa4step\x01\xa6params\x80\xa9opt_state\x80"), "Flax"),
        (lambda path: path.write_bytes(b"\x92\x81\xa4seed\x01\x81\xa6params\x80"), "Flax"),
        (lambda path: path.write_bytes(pickle.dumps({"kernel": np.ones(3)})), "Python pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda path: write_zip(path, {"run/code/train.py": ""}), "zip of run/code/train.py"),
        (lambda path: path.write_bytes(bytes(range(200, 256))), "unknown format"),
    ],
)
def test_whole_files_are_named_and_not_called_damaged(tmp_path, save, kind):
    save(path := tmp_path / "file.npz")
    assert kind in describe(path)["kind"]
    for read in (vf.load_policy, load_tensors):
        with pytest.raises(vf.ForesightError, match=kind) as refusal:
            read(path)
        assert not any(word in str(refusal.value) for word in ("cut short", "damaged"))


META = torch.device("meta")  # the only other device that every machine has
STACKS = torch.rand(3, 2, 18, 22)


@pytest.mark.parametrize(
    ("save", "kind", "policy"),
    [
        (lambda path: model_of(PPO).save(path), "Stable-Baselines3", "can be loaded"),
        (lambda path: torch.save(WEIGHTS, path), "torch checkpoint", "can be loaded"),
        (lambda path: torch.save(WEIGHTS, path, _use_new_zipfile_serialization=False), "torch", "can be loaded"),
        (lambda path: safetensors.torch.save_file(WEIGHTS, path), "safetensors", "can be loaded"),
        (lambda path: to_onnx(CatchPolicy(), path), "ONNX", "needs --output"),
        (lambda path: torch.jit.trace(CatchPolicy(), STACKS).save(path), "TorchScript", "needs --trust"),
        (lambda path: torch.export.save(torch.export.export(CatchPolicy(), (STACKS,)), path), "export", "--trust"),
    ],
)
def test_info_describes_a_policy_and_half_of_one_is_cut_short(tmp_path, save, kind, policy):
    save(path := tmp_path / "policy.pt2")
    described = foresight("info", path)
    assert kind in described["kind"]
    assert policy in described["policy"]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(vf.ForesightError, match="cut short"):
        vf.load_policy(path, output="logits", trust=True)


def test_info_does_not_run_a_factory(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit")
    assert describe(f"{tmp_path}/mine.py:build")["kind"] == "a Python file"


class MakesTensors(nn.Module):
    """Its export has a device written into the graph."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Linear(2 * 18 * 22, 3)

    def forward(self, stacks):
        return self.scores(stacks.flatten(1)) + torch.arange(3, device=stacks.device)


def test_an_export_in_the_format_of_torch_2_7(tmp_path):
    module = MakesTensors()
    parts = serialize.serialize(torch.export.export(module, (STACKS,)))
    members = {f"serialized_{name}.pt": getattr(parts, name) for name in ("state_dict", "constants", "example_inputs")}
    members["serialized_exported_program.json"] = parts.exported_program
    write_zip(path := tmp_path / "old.pt2", members | {"version": ".".join(map(str, schema.SCHEMA_VERSION))})
    torch.testing.assert_close(vf.load_policy(path, output="logits", trust=True, device="cpu")(STACKS), module(STACKS))
    write_zip(path, members | {"version": "5.1"})
    with pytest.raises(vf.ForesightError, match=r"torch\.export program.*Export it again"):
        vf.load_policy(path, output="logits", trust=True)


def test_an_export_from_a_gpu_opens_on_any_device(tmp_path, monkeypatch):
    module, path = MakesTensors(), tmp_path / "a.pt2"
    program = torch.export.export(module, (STACKS,))
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        patch.setattr(serialize, "Device", lambda **_: schema.Device("cuda", 7))
        torch.export.save(program, path)
    assert b'"cuda"' in path.read_bytes()
    policy = vf.load_policy(path, output="logits", trust=True, device="cpu")
    assert _moved(policy, META)(STACKS.to(META)).is_meta
    torch.testing.assert_close(policy(STACKS), module(STACKS))


def test_options_apply_to_a_loaded_policy_or_are_refused(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch, visual_foresight as vf\n"
        "def build():\n    return vf.load_policy(torch.nn.Linear(2, 2), output='logits', device='cpu')\n"
    )
    policy = vf.load_policy(factory := f"{tmp_path}/mine.py:build")
    assert vf.load_policy(policy) is vf.load_policy(policy, output="logits", input_range=1, device="cpu") is policy
    for source in (factory, policy):
        assert vf.load_policy(source, device="cpu:0").device.index == 0
        for option, given in (("output", "probs"), ("input_range", 255), ("device", "cuda:99")):
            with pytest.raises(vf.ForesightError, match=str(given)):
                vf.load_policy(source, **{option: given})
    assert _moved(policy, META).network.weight.is_meta
    assert policy.device.type == policy.network.weight.device.type == "cpu"
