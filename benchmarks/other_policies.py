"""The default `fit` on policies that the recipe was not tuned on, with clean play and a screening under `auto`.

python benchmarks/other_policies.py FOLDER [NAME ...]

FOLDER holds the weights, and gets the guards. docs/results.md says where each policy comes from.
"""

import json
import runpy
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from formatting import RESULTS, points, table

import visual_foresight as vf
from visual_foresight.core import statistics
from visual_foresight.core.files import Header, write_atomically
from visual_foresight.evaluation.seeds import TUNING_SEED

EXAMPLES, STORED = Path(__file__).parent.parent / "examples", RESULTS / "other_policies"
# The name of a file of weights, less its suffix: its title, its env, and the example and function that load it.
POLICIES = {
    "Pong_ppo": ("Pong, PPO", "Pong", ("own_agent.py", "load")),
    "Seaquest_ppo": ("Seaquest, PPO", "Seaquest", ("own_agent.py", "load")),
    "MsPacman_a2c": ("MsPacman, A2C", "MsPacman", ("own_agent.py", "load")),
    "qbert": ("Qbert, DQN", "Qbert", None),
    "car_racing": ("CarRacing, cloned", "CarRacing-v3", ("car_racing.py", "policy")),
}
THREATS: dict[str, Header] = {
    "8/255": {"eps": "8/255"},
    "16/255": {"eps": "16/255"},
    "a patch of 8x8": {"threat": "patch"},
    "30 pixels": {"threat": "l0"},
}
WHOLE: Header = {"episodes": 10, "seed": 100, "max_steps": 2000}
SCREENING: Header = {"episodes": 3, "seed": TUNING_SEED, "max_steps": 160}


def measure(folder: Path, name: str) -> Header:
    (_, env, loader), weights, path = POLICIES[name], folder / f"{name}.safetensors", folder / f"{name}.guard"
    policy = runpy.run_path(str(EXAMPLES / loader[0]))[loader[1]](weights) if loader else vf.load_policy(weights)
    if not path.exists():
        vf.fit(policy, env).save(path)
    guard = vf.Guard.load(path, policy)
    assert guard.verdict
    play = partial(vf.evaluate, policy, env, sticky=None if env.endswith("-v3") else 0.25)
    guarded = play(guard=guard, **WHOLE)
    attackers = {label: vf.Attacker("auto", steps=5, **threat) for label, threat in THREATS.items()}
    return {
        "restores": guard.verdict["restoration"]["restores"],
        "returns": {"guarded": guarded["returns"], "bare": play(**WHOLE)["returns"]}
        | {"random": play(explore=1, **WHOLE)["returns"]},
        "alarms": guarded["guard"],
        "attacked": {
            label: {"bare": _harm(play(attacker=each, **SCREENING))}
            | {"guarded": _harm(play(guard=guard, attacker=each, **SCREENING))}
            for label, each in attackers.items()
        },
    }


def _harm(result: Mapping[str, Any]) -> Header:
    waits = result["causes"]["incident_after"] if result["guard"] else []
    return {"action_loss": result["action_loss"]["mean"], "with_incident": sum(each is not None for each in waits)}


def _column(found: Header) -> dict[str, str]:
    returns = [found["returns"][each] for each in ("guarded", "bare", "random")]
    guarded, bare, random = (sum(each) / len(each) for each in returns)
    bounds = statistics.retention_interval(*returns)
    within = " ({:.0%} to {:.0%})".format(*bounds) if bounds else ""
    attacked = {
        f"Action loss under {label}": "{:.2f} → **{:.2f}**".format(*(side["action_loss"] for side in each.values()))
        for label, each in found["attacked"].items()
    }
    with_incident = sum(each["guarded"]["with_incident"] for each in found["attacked"].values())
    return {
        "It restores": found["restores"] or "nothing",
        "Clean score": f"{points(bare)} → **{points(guarded)}**",
        "Clean retention": f"{statistics.retention(guarded, bare, random):.0%}{within}",
        "False alarms": f"{found['alarms']['alarm_rate']:.2%}",
        "False incidents": str(found["alarms"]["incidents"]),
        **attacked,
        "Attacked episodes with an incident": f"{with_incident} of {len(attacked) * SCREENING['episodes']}",
    }


def other_policies() -> str:
    columns = [_column(json.loads((STORED / f"{name}.json").read_text())) for name in POLICIES]
    rows = ([label, *(each[label] for each in columns)] for label in columns[0])
    return table(["Bare → **guarded**", *(title for title, *_ in POLICIES.values())], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for each in sys.argv[2:] or POLICIES:
        write_atomically(STORED / f"{each}.json", json.dumps(measure(Path(sys.argv[1]), each)) + "\n")
