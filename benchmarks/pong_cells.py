"""The measurements behind docs/results.md. Each is stored when it ends, and is not run again.

    python benchmarks/pong_cells.py [PART OF A NAME ...]

Start it once for each core: the processes share out the cells. Delete results/pong after changing the zoo.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import filelock
import torch

import visual_foresight as vf
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.files import Header, load_json, save_json
from visual_foresight.guard.baselines import defence
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import split
from visual_foresight.studies.info import describe
from visual_foresight.training.held_out import held_out_errors

RESULTS = Path(__file__).parent.parent / "results/pong"
TEST_SEED = 100  # move it on when the guard changes: test games must be new to it
STICKY = 0.25

ATTACKS: dict[str, dict[str, Any]] = {
    "none": {},
    "fgsm-1": {"attack": "fgsm", "eps": "1/255", "objective": "worst"},
}
# Each baseline is tuned for each attack, so it is told what the guards are not: epsilon.
BASELINES = {"dead_band": (2, 8, 16), "gray_levels": (4, 8, 16)}
DEFENCES = ("none", "default", "paper", *BASELINES)
DETECTORS = ("paper", "default", "copy_last_frame", "background")
PAPER_GUARDS = ("none", "paper")


@cache
def pool(sticky: float) -> EnvPool:
    return EnvPool("Pong", sticky)


@cache
def guard_named(name: str, level: int | None = None) -> vf.Guard | None:
    return defence(vf.Guard.load("zoo:pong"), name, level)


def play(sticky: float, guard: vf.Guard | None, attack: dict[str, Any], **setting: Any) -> Header:
    attacker = vf.Attacker(**attack) if attack else None
    setting.setdefault("seed", TEST_SEED)
    return vf.evaluate("zoo:pong", pool(sticky), guard=guard, attacker=attacker, **setting)


def defended(name: str, attack: str) -> Header:
    if name not in BASELINES:
        return play(STICKY, guard_named(name), ATTACKS[attack])
    short: Header = {"seed": TUNING_SEED, "episodes": 4, "max_steps": 500}
    tuning = {
        each: play(STICKY, guard_named(name, each), ATTACKS[attack], **short)["mean_return"] for each in BASELINES[name]
    }
    best = max(tuning, key=lambda level: tuning[level])
    return play(STICKY, guard_named(name, best), ATTACKS[attack]) | {"setting": best, "tuning": tuning}


def recovery(guard: str, surface: str | None) -> Header:
    attack = {"attack": "fgsm", "eps": 0.003, "surface": surface} if surface else {}
    return play(0.0, guard_named(guard), attack, max_steps=10_000)  # without sticky actions, a rally can be endless


def detection(surface: str) -> Header:
    guards = {name: guard for name in DETECTORS if (guard := guard_named(name))}
    attacker, policy = vf.Attacker("fgsm", 0.003, surface=surface, ratio=0.5), guards["paper"].policy
    logs, distinct = detector_logs(policy, pool(0.0), guards, attacker, episodes=5, seed=TEST_SEED)
    return {"distinct_games": distinct} | {name: steps.detection_figures(guards[name], logs[name]) for name in guards}


def prediction(sticky: float) -> Header:
    """On a new recording, with the seed 2; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record("zoo:pong", pool(sticky), folder, Budget(12_000), seed=2))
        return held_out_errors(vf.Guard.load("zoo:pong").core.predictor, windows, most=5000)


def cells() -> dict[str, Callable[[], Header]]:
    table: dict[str, Callable[[], Header]] = {
        "random": partial(play, STICKY, None, {}, explore=1.0),
        "blind": partial(defended, "blind", "none"),
    }
    for sticky in (0.0, STICKY):
        table[f"prediction_sticky-{sticky}"] = partial(prediction, sticky)
    for surface in ("stack", "sensor"):
        table[f"detection_{surface}"] = partial(detection, surface)
    table["recovery_sensor_none"] = partial(recovery, "none", "sensor")
    for guard in PAPER_GUARDS:
        for each in (None, "stack"):
            table[f"recovery_{each or 'clean'}_{guard}"] = partial(recovery, guard, each)
    for attack in ATTACKS:
        for name in DEFENCES:
            if attack != "none" or name not in BASELINES:
                table[f"headline_{attack}_{name}"] = partial(defended, name, attack)
    return table


def weights(result: Header) -> dict[str, str]:
    """Checksums of the shipped files that a result rests on."""
    card, unguarded = describe("zoo:pong"), "returns" in result and not result["guard"]
    return {kind: card[kind]["sha256"] for kind in (["agent"] if unguarded else ["agent", "guard"])}


def stored(name: str) -> Header:
    result = load_json(RESULTS / f"{name}.json", "result")
    if result["weights"] != weights(result):
        raise SystemExit(f"{name} was measured with other weights. Delete {RESULTS} and measure again.")
    return result


def main(wanted: list[str]) -> None:
    torch.set_num_threads(1)
    for name, measure in cells().items():
        path = RESULTS / f"{name}.json"
        if wanted and not any(part in name for part in wanted):
            continue
        try:
            with filelock.FileLock(Path(tempfile.gettempdir(), f"foresight-pong-{name}.lock"), timeout=0):
                if not path.exists():
                    result = measure()
                    save_json(path, "result", result | {"weights": weights(result)})
                    print(name, result.get("mean_return", ""), flush=True)
        except filelock.Timeout:
            continue  # another process has it


if __name__ == "__main__":
    main(sys.argv[1:])
