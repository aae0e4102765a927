"""One file of every stored format, as a release wrote them. Run this file when a format gets a new version.

An archive is never written again: each stands for what some user has on disk.
"""

import json
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from support import Catch, catch_policy, foresight

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core import files

ARCHIVES = Path(__file__).parent / "released"
CATCH = ["--policy", "support.py:catch_policy", "--env", "support.py:Catch"]
TRAIN_AGENT = ["train-agent", "--env", "Pong", "--out", "agent", "--set", "games=2", "--set", "batch=4"]
TRAIN_AGENT += ["--set", "warm_up=4", "--set", "refill=4", "--set", "replay=200"]
TRAIN_PREDICTOR = ["train-predictor", "--recording", "recording", "--out", "predictor"]
RECORD = ["record", *CATCH, "--out", "recording"]
LARGEST_KEPT = 20_000  # numbers in a tensor


def decisions(guard_file):
    """Of both presets, on a fixed game whose later frames are noisy."""
    found = {}
    for preset in ("default", "paper"):
        guard, env = vf.Guard.load(guard_file, catch_policy(), preset=preset), Catch()
        obs, found[preset] = env.reset(seed=0)[0], []
        for step in range(15):
            checkered = np.indices(obs.shape).sum(0).astype(np.uint8) % 2 * 5 * (step > 6)
            decision = guard.step(obs + checkered, executed=(step - 1) % 3)
            found[preset].append([decision.action, decision.alarm, decision.incident, decision.score])
            obs = env.step(step % 3)[0]
    return found


def coarsen(path):
    """Weights are what takes room, so they lose their last bits, and the largest become one repeated number."""
    header, tensors = files.load_tensors(path)
    for tensor in tensors.values():
        if tensor.is_floating_point():
            tensor.copy_(tensor.bfloat16() if tensor.numel() <= LARGEST_KEPT else 2**-10)
    files.save_tensors(path, header["format"], header, tensors)


def write_all():
    foresight(*RECORD, "--steps", 300)
    foresight(*TRAIN_PREDICTOR, "--steps", 100)
    foresight(*TRAIN_AGENT, "--steps", 60)
    for path in Path().rglob("*.safetensors"):
        path.unlink() if path.name.startswith("snapshot") else coarsen(path)
    guard = ["--guard", "catch.guard"]
    fit = ["--predictor", "predictor/predictor.safetensors", "--steps", 600, "--rate", 0.02]
    foresight("fit", *CATCH, *fit, "--out", "catch.guard")
    Path("decisions.json").write_text(json.dumps(decisions("catch.guard")))
    Path("result.json").write_text(json.dumps(foresight("evaluate", *CATCH, *guard, "--attack", "fgsm", "--detection")))
    foresight("export", *CATCH[:2], *guard, "--out", "catch.onnx")
    foresight("scan", "recording", *CATCH[:2], *guard, "--out", "scan")
    foresight("audit", *CATCH, *guard, "--out", "audit", "--episodes", 2, "--attack-steps", 1, "--jobs", 1)
    foresight("demo", "--max-steps", 5, "--out", "demo")
    foresight("reproduce", "--scale", "smoke", "--out", "study", "--jobs", 1)
    shutil.copy(zoo.FOLDER / "pong" / zoo.CARD, "card.json")


def kept_paths():
    folders = [path for name in ("recording", "predictor", "agent") for path in Path(name).glob("[!.]*.*")]
    results = [Path(name, f"{name}.json") for name in ("scan", "audit", "demo", "study")]
    return sorted(
        [*folders, *results, *Path().glob("*.json"), *Path().glob("catch.*"), min(Path("study").glob("cells/*"))]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        archive = ARCHIVES.resolve() / f"formats-{sys.argv[1]}.tar.xz"
        assert not archive.exists(), f"{archive.name} is taken."
        shutil.copy(Path(__file__).with_name("support.py"), folder)
        os.chdir(folder)
        write_all()
        with tarfile.open(archive, "x:xz", preset=9 | lzma.PRESET_EXTREME) as tar:
            for path in kept_paths():
                tar.add(path)
