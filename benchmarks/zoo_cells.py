"""The measurements behind docs/results.md. Each is stored when it ends, and is not run again.

    python benchmarks/zoo_cells.py [PART OF A NAME ...]

A name is like pong/fgsm-1_default. Start it once for each core: the processes share out the cells.
Delete a game's folder in results after changing its weights.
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
from visual_foresight import zoo
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.files import Header, load_json, save_json
from visual_foresight.guard.baselines import RECOVERING, defence
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import split
from visual_foresight.studies.audit import run_audit
from visual_foresight.studies.info import describe
from visual_foresight.studies.study_training import best_level
from visual_foresight.studies.subject import Subject
from visual_foresight.training.held_out import held_out_errors

RESULTS = Path(__file__).parent.parent / "results"
GAMES = [name.removeprefix(zoo.PREFIX) for name in zoo.shipped("guard")]
TEST_SEED = 200  # move it on when a guard changes: test games must be new to it
TUNING: Header = {"seed": TUNING_SEED, "episodes": 3, "max_steps": 300}

ATTACKS: dict[str, dict[str, Any]] = {"fgsm-1": {"attack": "fgsm", "eps": "1/255", "objective": "worst"}}
DETECTORS = ("paper", "default", "copy_last_frame", "background")
PAPER_GUARDS = ("none", "paper")


@cache
def pool(game: str, sticky: float = PROTOCOL_STICKY) -> EnvPool:
    return EnvPool(game, sticky)


@cache
def shipped_guard(game: str) -> vf.Guard:
    return vf.Guard.load(zoo.PREFIX + game)


def play(game: str, name: str, attack: Header, sticky: float = PROTOCOL_STICKY, **setting: Any) -> Header:
    guard = None if name == "none" else defence(shipped_guard(game), name, setting.pop("level", None))
    attacker = vf.Attacker(**attack) if attack else None
    return vf.evaluate(zoo.PREFIX + game, pool(game, sticky), guard=guard, attacker=attacker, seed=TEST_SEED, **setting)


def best_baseline(game: str, attack: Header) -> Header:
    tuning = {
        name: best_level(shipped_guard(game), name, pool(game), vf.Attacker(**attack), TUNING) for name in RECOVERING
    }
    name = min(tuning, key=tuning.__getitem__)
    return play(game, name, attack, level=tuning[name][1]) | {"baseline": name, "tuning": tuning}


def screening(game: str, eps: str) -> Header:
    name, folder = zoo.PREFIX + game, Path(tempfile.gettempdir(), f"foresight-screening-{game}")
    subject = Subject(name, game, name, varied=True)
    found = run_audit(subject, folder, skip_paper=True, epsilons=[eps], episodes=3, max_steps=200, jobs=1)
    if found["failures"]:
        raise SystemExit(f"Cells of {game} failed: {found['failures']}")
    return {key: found[key] for key in ("scale", "screening", "baseline_levels", "detection", "checks")}


def recovery(guard: str, surface: str | None) -> Header:
    attack = {"attack": "fgsm", "eps": 0.003, "surface": surface} if surface else {}
    return play("pong", guard, attack, 0.0, max_steps=10_000)  # without sticky actions, a rally can be endless


def detection(surface: str) -> Header:
    guards = {name: guard for name in DETECTORS if (guard := defence(shipped_guard("pong"), name))}
    attacker, policy = vf.Attacker("fgsm", 0.003, surface=surface, ratio=0.5), guards["paper"].policy
    logs, distinct = detector_logs(policy, pool("pong", 0.0), guards, attacker, episodes=5, seed=TEST_SEED)
    return {"distinct_games": distinct} | {name: steps.detection_figures(guards[name], logs[name]) for name in guards}


def prediction() -> Header:
    """On a new recording without sticky actions, with the seed 2; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record("zoo:pong", pool("pong", 0.0), folder, Budget(12_000), seed=2))
        return held_out_errors(shipped_guard("pong").core.predictor, windows, most=5000)


def cells() -> dict[str, Callable[[], Header]]:
    table: dict[str, Callable[[], Header]] = {}
    for game in GAMES:
        table[f"{game}/screening-8"] = partial(screening, game, "8/255")
        table[f"{game}/random"] = partial(play, game, "none", {}, explore=1.0)
        for label, attack in {"clean": {}, **ATTACKS}.items():
            for name in ("none", "default", "paper") if game == "pong" else ("none", "default"):
                table[f"{game}/{label}_{name}"] = partial(play, game, name, attack)
            if attack:
                table[f"{game}/{label}_baseline"] = partial(best_baseline, game, attack)
    table |= {"pong/blind": partial(play, "pong", "blind", {}), "pong/prediction": prediction}
    for surface in ("stack", "sensor"):
        table[f"pong/detection_{surface}"] = partial(detection, surface)
    table["pong/recovery_sensor_none"] = partial(recovery, "none", "sensor")
    for guard in PAPER_GUARDS:
        for each in (None, "stack"):
            table[f"pong/recovery_{each or 'clean'}_{guard}"] = partial(recovery, guard, each)
    return table


def weights(name: str, result: Header) -> dict[str, str]:
    """Checksums of the shipped files that a result rests on."""
    card, unguarded = describe(zoo.PREFIX + name.split("/")[0]), "returns" in result and not result["guard"]
    return {kind: card[kind]["sha256"] for kind in (["agent"] if unguarded else ["agent", "guard"])}


def stored(name: str) -> Header:
    result = load_json(RESULTS / f"{name}.json", "result")
    if result["weights"] != weights(name, result):
        raise SystemExit(f"results/{name}.json was measured with other weights. Delete it and measure again.")
    return result


def main(wanted: list[str]) -> None:
    torch.set_num_threads(1)
    for name, measure in cells().items():
        path = RESULTS / f"{name}.json"
        if wanted and not any(part in name for part in wanted):
            continue
        lock = Path(tempfile.gettempdir(), f"foresight-{name.replace('/', '-')}.lock")
        try:
            with filelock.FileLock(lock, timeout=0):
                if not path.exists():
                    result = measure()
                    save_json(path, "result", result | {"weights": weights(name, result)})
                    print(name, result.get("mean_return", ""), flush=True)
        except filelock.Timeout:
            continue  # another process has it


if __name__ == "__main__":
    main(sys.argv[1:])
