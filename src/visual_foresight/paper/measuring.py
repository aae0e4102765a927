"""The tasks of a study that measure. All play without sticky actions, as the paper does."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.defending import baseline
from visual_foresight.evaluation.run import Run, observe, run
from visual_foresight.paper.baselines import Detectors
from visual_foresight.predictors.stored import load_predictor

TIMELINE_BURSTS = 3
pool_of_game = lru_cache(maxsize=1)(EnvPool)


def detection(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 4. Each run is one episode."""
    detectors, tuned = _open(inputs)
    guards = {name: _tuned(detectors, tuned, name) for name in detectors.names}
    logs, distinct = _logs(settings, detectors, guards)
    found = {name: {**steps.detection_figures(each), **_curve(each)} for name, each in logs.items()}
    if "default" in logs:
        found["default"] |= _changed_actions(np.concatenate(logs["default"]))
    return {"distinct_games": distinct, "detectors": found}


def timeline(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 5."""
    detectors, tuned = _open(inputs)
    guards = {name: _tuned(detectors, tuned, name) for name in ("paper", "default")}
    episodes = settings["games"] | {"episodes": 1, "max_steps": 2 * TIMELINE_BURSTS * settings["attack"]["burst"]}
    logs, _ = _logs(settings | {"games": episodes}, detectors, guards)
    scores = {name: [float(f"{score:.3g}") for score in log["score"]] for name, (log,) in logs.items()}
    return {"attacked": [list(run) for run in statistics.runs(logs["paper"][0]["attacked"])], "scores": scores}


def recovery(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 6."""
    detectors, tuned = _open(inputs)
    name = settings["defence"].removesuffix("_random")
    plan = Run(
        detectors.policy, pool_of_game(settings["game"]), attacker=Attacker(**settings["attack"]), **settings["games"]
    )
    if name in tuned["recovery_thresholds"]:
        core = detectors.detector(name, tuned["recovery_temperatures"][name], tuned["recovery_thresholds"][name])
        plan = replace(plan, defence=core, on_alarm="recover" if name == settings["defence"] else "random")
    elif name == "default":
        plan = replace(plan, defence=detectors.detector(name, None))
    elif name != "none":
        plan = replace(plan, defence=baseline(name, tuned["levels"][name], plan.policy, plan.env, detectors.sample))
    result: Header = dict(run(plan))
    return {key: result[key] for key in ("returns", "mean_return", "interval", "cut", "distinct_games")}


def quality(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    """Figure 7: the paper's detector on each snapshot of one predictor."""
    detectors, tuned = _open(inputs)
    snapshots = {name: load_predictor(path) for name, path in inputs.items() if name.endswith(".safetensors")}
    temperature = tuned["temperatures"]["paper"]
    guards = {name: detectors.detector("paper", temperature, predictor=each[0]) for name, each in snapshots.items()}
    logs, _ = _logs(settings, detectors, guards)
    points = [
        {
            "updates": header["training"]["updates"],
            "mse": header["training"]["held_out"]["mse"],
            "average_precision": steps.detection_figures(logs[name])["average_precision"],
        }
        for name, (_, _, header) in snapshots.items()
    ]
    return {"snapshots": sorted(points, key=lambda point: point["updates"])}


def _open(inputs: Mapping[str, Path]) -> tuple[Detectors, Header]:
    guard = Guard.load(inputs["guard"], inputs["policy"])
    return Detectors(guard, inputs.get("autoencoder")), json.loads(inputs["tuned"].read_bytes())


def _tuned(detectors: Detectors, tuned: Header, name: str) -> Core:
    return detectors.detector(name, tuned["temperatures"].get(name), tuned["thresholds"].get(name, np.inf))


def _logs(settings: Header, detectors: Detectors, guards: Mapping[str, Core]) -> tuple[dict[str, list[Array]], int]:
    attacker = Attacker(**settings["attack"])
    plan = Run(detectors.policy, pool_of_game(settings["game"]), attacker=attacker, detection=True, observers=guards)
    return observe(replace(plan, **settings["games"]))


def _changed_actions(log: Array) -> Header:
    """A guard that undoes an attack need not see it. These shares tell a harmless attack from a missed one."""
    return {
        "changed_on_positives": statistics.share(log["strayed"][log["attacked"] & log["fooled"]]),
        "changed_on_negatives": statistics.share(log["strayed"][~log["attacked"]]),
    }


def _curve(logs: list[Array]) -> Header:
    curves = [statistics.precision_by_recall(log["score"], log["attacked"], log["fooled"]) for log in logs]
    return {"curves": [curve.round(3).tolist() for curve in curves if curve is not None]}
