"""The cells of a study that measure. All play without sticky actions, as the paper does."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import metrics, steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.evaluate import evaluate
from visual_foresight.files import Header
from visual_foresight.frames import Array
from visual_foresight.guard.baselines import defence
from visual_foresight.guard.guard import Guard
from visual_foresight.predictors.stored import load_predictor
from visual_foresight.studies.contenders import Contenders

TIMELINE_BURSTS = 3
pool_of_game = lru_cache(maxsize=1)(EnvPool)


def detection(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 4. Each run is one game."""
    contenders, tuned = _open(inputs)
    guards = {name: _tuned(contenders, tuned, name) for name in contenders.names}
    logs, distinct = _logs(settings, contenders, guards)
    found = {name: steps.detection_figures(guard, logs[name]) | _curve(logs[name]) for name, guard in guards.items()}
    return {"distinct_games": distinct, "detectors": found}


def timeline(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 5."""
    contenders, tuned = _open(inputs)
    guards = {name: _tuned(contenders, tuned, name) for name in ("paper", "default")}
    games = settings["games"] | {"episodes": 1, "max_steps": 2 * TIMELINE_BURSTS * settings["attack"]["burst"]}
    logs, _ = _logs(settings | {"games": games}, contenders, guards)
    scores = {name: [float(f"{score:.3g}") for score in log["score"]] for name, (log,) in logs.items()}
    return {"attacked": [list(run) for run in metrics.runs(logs["paper"][0]["attacked"])], "scores": scores}


def recovery(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 6."""
    contenders, tuned = _open(inputs)
    name = settings["defence"].removesuffix("_random")
    guard: Guard | None
    if name in tuned["recovery_thresholds"]:
        guard = contenders.detector(name, tuned["recovery_temperatures"][name], tuned["recovery_thresholds"][name])
    else:
        guard = defence(contenders.detector("default", None), name, tuned["levels"].get(name))
    result = evaluate(
        contenders.policy,
        pool_of_game(settings["game"]),
        guard=guard,
        attacker=Attacker(**settings["attack"]),
        on_alarm="recover" if name == settings["defence"] else "random",
        **settings["games"],
    )
    return {key: result[key] for key in ("returns", "mean_return", "interval", "cut", "distinct_games")}


def quality(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 7: the paper's detector on each snapshot of one predictor."""
    contenders, tuned = _open(inputs)
    snapshots = {name: load_predictor(path) for name, path in inputs.items() if name.endswith(".safetensors")}
    temperature = tuned["temperatures"]["paper"]
    guards = {name: contenders.detector("paper", temperature, predictor=each[0]) for name, each in snapshots.items()}
    logs, _ = _logs(settings, contenders, guards)
    points = [
        {
            "updates": header["training"]["updates"],
            "mse": header["training"]["held_out"]["mse"],
            "average_precision": steps.detection_figures(guards[name], logs[name])["average_precision"],
        }
        for name, (_, _, header) in snapshots.items()
    ]
    return {"snapshots": sorted(points, key=lambda point: point["updates"])}


def _open(inputs: Mapping[str, Path]) -> tuple[Contenders, Header]:
    guard = Guard.load(inputs["guard"], inputs["policy"])
    return Contenders(guard, inputs.get("autoencoder")), json.loads(inputs["tuned"].read_bytes())


def _tuned(contenders: Contenders, tuned: Header, name: str) -> Guard:
    return contenders.detector(name, tuned["temperatures"].get(name), tuned["thresholds"].get(name, np.inf))


def _logs(settings: Header, contenders: Contenders, guards: Mapping[str, Guard]) -> tuple[dict[str, list[Array]], int]:
    attacker = Attacker(**settings["attack"])
    return detector_logs(contenders.policy, pool_of_game(settings["game"]), guards, attacker, **settings["games"])


def _curve(logs: list[Array]) -> Header:
    curves = [metrics.precision_by_recall(log["score"], log["attacked"], log["fooled"]) for log in logs]
    return {"curves": [curve.round(3).tolist() for curve in curves if curve is not None]}
