"""The shipped agents and guards, and their audits. Run as a script, it keeps an audit for the tables.

python benchmarks/shipped.py pong runs/audit-pong/audit.json SEED
"""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path

import torch
from formatting import RESULTS
from safetensors.torch import save

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.cli.info import describe
from visual_foresight.core.files import Header, load_json, load_tensors, write_atomically
from visual_foresight.defences.foresight.file import GuardFile
from visual_foresight.report.audit_figures import curves
from visual_foresight.report.pages import figure_bytes

GAMES, CLONED = ("chopper_command", "freeway", "ms_pacman", "pong", "seaquest"), ("arm", "doom")
ENVS = ("pong", "freeway", "ms_pacman", "seaquest", "chopper_command", "arm", "doom")
PLOTTED = ("pong", "arm")  # against epsilon


@cache
def card(env: str) -> Header:
    return describe(zoo.PREFIX + env)


def selecting() -> list[str]:
    """The envs whose guards have a `flow` predictor."""
    return [
        env for env in ENVS if load_tensors(zoo.resolve(zoo.PREFIX + env, "guard"))[0]["predictor"]["kind"] == "flow"
    ]


def _checksums(env: str) -> dict[str, str]:
    """Of the guard, only what these audits play counts. They skip the preset `paper`."""
    path = zoo.resolve(zoo.PREFIX + env, "guard")
    preset = json.dumps(GuardFile.load(path).presets["default"].to_header()).encode()
    guard = hashlib.sha256(preset + save(load_tensors(path)[1])).hexdigest()
    return {"agent": card(env)["agent"]["sha256"], "guard": guard}


@cache
def audited(env: str) -> Header:
    audit = load_json(RESULTS / "audits" / f"{env}.json", "audit")
    if audit["shipped"] != _checksums(env):
        raise SystemExit(f"results/audits/{env}.json was measured with other weights. Run make audits.")
    return audit


def _always_up(audit: Header, seed: int) -> list[float]:
    """In Freeway random play scores nothing, and a policy that ignores the screen scores well."""
    policy = vf.load_policy(lambda stacks: torch.tensor([0.0, 1.0, 0.0]).expand(len(stacks), 3), output="logits")
    episodes = {"episodes": audit["scale"]["whole_games"], "max_steps": audit["scale"]["horizon"], "seed": seed}
    return vf.evaluate(policy, "Freeway", sticky=audit["env"]["sticky"], **episodes)["returns"]


def keep(env: str, path: Path, seed: int) -> None:
    """The frames are left out: they are most of the file, and no table uses them."""
    audit = load_json(path, "audit") | {"frames": [], "shipped": _checksums(env), "seed": seed}
    if env == "freeway":
        audit["always_up"] = _always_up(audit, seed)
    write_atomically(RESULTS / "audits" / f"{env}.json", json.dumps(audit, separators=(",", ":")) + "\n")
    if env in PLOTTED:
        figure = curves([audited(each) | {"policy": card(each)["game"]} for each in PLOTTED])
        write_atomically(RESULTS.parent / "docs/epsilon.svg", figure_bytes(figure, "svg"))


if __name__ == "__main__":
    keep(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
