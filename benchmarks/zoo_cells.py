"""The measurements of the shipped guards. Each is stored when it ends, and is not run again.

    python benchmarks/zoo_cells.py [PART OF A NAME ...]

A name is like pong/fgsm-1_default. Start it once for each core: the processes share out the cells.
Delete a game's folder in results after changing its weights.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sharing import TEST_SEED, TUNING_GAMES, measure_missing
from shipped import GAMES, guard_of, pool, weights

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.record import record
from visual_foresight.files import Header
from visual_foresight.guard.baselines import RECOVERING, defence
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import split
from visual_foresight.studies.audit import run_audit
from visual_foresight.studies.study_training import best_level
from visual_foresight.studies.subject import Subject
from visual_foresight.training.held_out import held_out_errors

Cells = dict[str, Callable[[], Header]]

AWARE_PGD: Header = {"attack": "pgd", "steps": 20, "aware": True}
WHOLE_GAME_ATTACKS: dict[str, Header] = {
    "fgsm-1": {"attack": "fgsm", "eps": "1/255", "objective": "worst"},
    "pgd-8": AWARE_PGD | {"eps": "8/255"},
}
UNAWARE_ATTACKS: dict[str, Header] = {
    "fgsm-1": {"attack": "fgsm", "eps": "1/255"},
    "sparse-8": {"attack": "sparse", "eps": "8/255", "objective": "margin", "steps": 5},
}
BURSTS: dict[str, Header] = {"fgsm-1": WHOLE_GAME_ATTACKS["fgsm-1"], "frozen": {"attack": "frozen"}}
SHORT_GAMES: Header = {"episodes": 5, "max_steps": 1000}
STALLED_STEPS = 6000  # under attack, some undefended games of Seaquest go on far longer
MANY_GAMES: Header = {"episodes": 35}  # 300,000 steps over the five titles
DETECTORS = ("paper", "default", "copy_last_frame", "background")
PAPER_GUARDS = ("none", "paper")


def play(game: str, name: str, attack: Header, sticky: float = PROTOCOL_STICKY, **setting: Any) -> Header:
    guard = defence(guard_of(game), name, setting.pop("level", None))
    attacker = vf.Attacker(**attack if guard else attack | {"aware": False}) if attack else None
    return vf.evaluate(zoo.PREFIX + game, pool(game, sticky), guard=guard, attacker=attacker, seed=TEST_SEED, **setting)


def best_baseline(game: str, attack: Header) -> Header:
    quick = vf.Attacker(**attack | {"steps": 2} if "steps" in attack else attack)
    tuning = {name: best_level(guard_of(game), name, pool(game), quick, TUNING_GAMES) for name in RECOVERING}
    name = min(tuning, key=tuning.__getitem__)
    return play(game, name, attack, level=tuning[name][1]) | {"baseline": name, "tuning": tuning}


def screening(game: str, eps: str) -> Header:
    name, folder = zoo.PREFIX + game, Path(tempfile.gettempdir(), f"foresight-screening-{game}")
    subject = Subject(name, game, name, varied=True)
    found = run_audit(subject, folder, skip_paper=True, epsilons=[eps], episodes=3, max_steps=200, jobs=1)
    if found["failures"]:
        raise SystemExit(f"Cells of {game} failed: {found['failures']}")
    return {key: found[key] for key in ("scale", "screening", "baseline_levels", "detection", "checks")}


def detection(game: str, attack: Header, sticky: float = PROTOCOL_STICKY, **games: Any) -> Header:
    guards = {name: guard for name in DETECTORS if (guard := defence(guard_of(game), name))}
    attacker, policy = vf.Attacker(**attack, ratio=0.5), guards["paper"].policy
    logs, distinct = detector_logs(policy, pool(game, sticky), guards, attacker, seed=TEST_SEED, **games)
    return {"distinct_games": distinct} | {name: steps.detection_figures(guards[name], logs[name]) for name in guards}


def recovery(guard: str, surface: str | None) -> Header:
    attack = {"attack": "fgsm", "eps": 0.003, "surface": surface} if surface else {}
    return play("pong", guard, attack, 0.0, max_steps=10_000)  # without sticky actions, a rally can be endless


def always_up() -> Header:
    """In Freeway this scores well with no sight at all, so it is a second floor."""
    policy = vf.load_policy(lambda frames: torch.tensor([0.0, 1.0, 0.0]).expand(len(frames), -1), output="q_values")
    return vf.evaluate(policy, pool("freeway"), seed=TEST_SEED)


def prediction() -> Header:
    """On a new recording without sticky actions, with the seed 2; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record("zoo:pong", pool("pong", 0.0), folder, Budget(12_000), seed=2))
        return held_out_errors(guard_of("pong").core.predictor, windows, most=5000)


def cells_of(game: str) -> Cells:
    cells: Cells = {"screening-8": partial(screening, game, "8/255")}
    for label, games in (("", {}), ("many-", MANY_GAMES)):
        cells[f"{label}random"] = partial(play, game, "none", {}, explore=1.0, **games)
        cells |= {f"{label}clean_{name}": partial(play, game, name, {}, **games) for name in ("none", "default")}
    for label, attack in WHOLE_GAME_ATTACKS.items():
        cells[f"{label}_none"] = partial(play, game, "none", attack, max_steps=STALLED_STEPS)
        cells[f"{label}_default"] = partial(play, game, "default", attack)
        cells[f"{label}_baseline"] = partial(best_baseline, game, attack)
    for label, attack in UNAWARE_ATTACKS.items():
        cells[f"detection_{label}"] = partial(detection, game, attack, **SHORT_GAMES)
    for label, attack in BURSTS.items():
        cells[f"bursts_{label}"] = partial(play, game, "default", attack | {"burst": 50}, **SHORT_GAMES)
    return cells


def cells_of_pong_alone() -> Cells:
    cells: Cells = {
        "clean_paper": partial(play, "pong", "paper", {}),
        "fgsm-1_paper": partial(play, "pong", "paper", WHOLE_GAME_ATTACKS["fgsm-1"]),
        "blind": partial(play, "pong", "blind", {}),
        "prediction": prediction,
        "recovery_sensor_none": partial(recovery, "none", "sensor"),
    }
    for surface in ("stack", "sensor"):
        attack = {"attack": "fgsm", "eps": 0.003, "surface": surface}
        cells[f"detection_{surface}"] = partial(detection, "pong", attack, 0.0, episodes=5)
    for guard in PAPER_GUARDS:
        cells |= {f"recovery_{each or 'clean'}_{guard}": partial(recovery, guard, each) for each in (None, "stack")}
    return cells


def with_weights(name: str, measure: Callable[[], Header]) -> Header:
    result = measure()
    return result | {"weights": weights(name, result)}


if __name__ == "__main__":
    named = {f"{game}/{name}": cell for game in GAMES for name, cell in cells_of(game).items()}
    named |= {f"pong/{name}": cell for name, cell in cells_of_pong_alone().items()}
    named["freeway/always_up"] = always_up
    measure_missing({name: partial(with_weights, name, cell) for name, cell in named.items()}, sys.argv[1:])
