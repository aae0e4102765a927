"""A damaged file is read, or refused with one of our errors. Nothing else may come out of a reader."""

import json
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from support import Catch

import visual_foresight as vf
from visual_foresight.core import files
from visual_foresight.core.progress import Budget
from visual_foresight.evaluation.record import record
from visual_foresight.logs.importing import as_recording
from visual_foresight.logs.recording import Recording
from visual_foresight.paper.design import read_design

ODD_VALUES = [None, -1, 0, 1.5, 10**12, "x", [], {}, [[]], True]
ROUNDS = 150


def spoilt_bytes(data, rng):
    spoilt = bytearray(data[: rng.integers(len(data))] if rng.random() < 0.2 else data)
    for _ in range(3 if spoilt else 0):  # the structure of these formats lies near their ends
        spoilt[int(rng.integers(-min(400, len(spoilt)), min(400, len(spoilt))))] = rng.integers(256)
    return bytes(spoilt)


def spoilt_json(document, rng):
    node = document = json.loads(json.dumps(document))
    while True:
        key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else rng.integers(len(node))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
            node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            return document
        node = node[key]


def fuzz(write, read):
    refused, rng = 0, np.random.default_rng(0)
    for _ in range(ROUNDS):
        write(rng)
        try:
            with warnings.catch_warnings(action="ignore"):
                read()
        except vf.ForesightError:
            refused += 1
    assert refused > ROUNDS / 10


def test_guard_headers(tmp_path, catch_guard_file, catch_policy):
    (header, tensors), path, (obs, _) = files.load_tensors(catch_guard_file), tmp_path / "g", Catch().reset(seed=0)
    settings = {key: header.pop(key) for key in ("spec", "predictor", "presets")}

    def write(rng):
        metadata = {files.HEADER_KEY: json.dumps(header | spoilt_json(settings, rng))}
        path.write_bytes(safetensors.torch.save(tensors, metadata))

    fuzz(write, lambda: [vf.Guard.load(path, catch_policy, preset=name).step(obs) for name in ("default", "paper")])


def test_recording_manifests(tmp_path, catch_policy):
    record(catch_policy, Catch(), tmp_path, Budget(40))
    manifest = json.loads((tmp_path / "recording.json").read_text())

    def read():
        recording = Recording.open(tmp_path)
        return recording.summary(), recording.settings["env"], len(recording) and recording.frames[-1]

    fuzz(lambda rng: (tmp_path / "recording.json").write_text(json.dumps(spoilt_json(manifest, rng))), read)


def test_sb3_headers(tmp_path):
    from test_policy_files import PPO, STEERING, model_of

    model_of(PPO, STEERING, features_extractor_kwargs={"features_dim": 4}).save(path := tmp_path / "model.zip")
    with zipfile.ZipFile(path) as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    data = {key: data[key] for key in ("policy_class", "policy_kwargs", "observation_space", "action_space")}

    def write(rng):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("data", json.dumps(spoilt_json(data, rng)))
            archive.writestr("policy.pth", weights)

    fuzz(write, lambda: vf.load_policy(path))


@pytest.mark.parametrize("kind", ["weights", "log", "study"])
def test_damaged_bytes(tmp_path, catch_policy, kind):
    path, folders = tmp_path / "file.npz", iter(range(ROUNDS))
    write, read = {
        "weights": (lambda: torch.save({"a": torch.ones(2)}, path), lambda: vf.load_policy(path)),
        "log": (
            lambda: np.savez_compressed(path, obs=np.zeros((3, 2, 18, 22), np.uint8), actions=np.arange(3)),
            lambda: as_recording(path, tmp_path / str(next(folders)), catch_policy),
        ),
        "study": (
            lambda: path.write_text('games = ["Pong"]\neps = "1/255"\nruns = 3'),
            lambda: read_design("smoke", path),
        ),
    }[kind]
    write()
    whole = path.read_bytes()
    fuzz(lambda rng: path.write_bytes(spoilt_bytes(whole, rng)), read)
