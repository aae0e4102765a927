"""The shipped agents and guards, and their audits. Run as a script, it keeps an audit for the tables.

python benchmarks/shipped.py pong runs/audit-pong/audit.json
"""

import json
import sys
from functools import cache
from pathlib import Path

from formatting import RESULTS

from visual_foresight import zoo
from visual_foresight.cli.info import describe
from visual_foresight.core.files import Header, load_json, load_tensors, write_atomically

GAMES, CLONED = ("chopper_command", "freeway", "ms_pacman", "pong", "seaquest"), ("arm", "doom")
ENVS = ("pong", "freeway", "ms_pacman", "seaquest", "chopper_command", "arm", "doom")


@cache
def card(env: str) -> Header:
    return describe(zoo.PREFIX + env)


def selecting() -> list[str]:
    """The envs whose guards have a `flow` predictor."""
    return [
        env for env in ENVS if load_tensors(zoo.resolve(zoo.PREFIX + env, "guard"))[0]["predictor"]["kind"] == "flow"
    ]


def _checksums(env: str) -> dict[str, str]:
    return {kind: card(env)[kind]["sha256"] for kind in ("agent", "guard")}


@cache
def audited(env: str) -> Header:
    audit = load_json(RESULTS / "audits" / f"{env}.json", "audit")
    if audit["shipped"] != _checksums(env):
        raise SystemExit(f"results/audits/{env}.json was measured with other weights. Run make audits.")
    return audit


def keep(env: str, path: Path) -> None:
    """The frames are left out: they are most of the file, and no table uses them."""
    audit = load_json(path, "audit") | {"frames": [], "shipped": _checksums(env)}
    write_atomically(RESULTS / "audits" / f"{env}.json", json.dumps(audit, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    keep(sys.argv[1], Path(sys.argv[2]))
