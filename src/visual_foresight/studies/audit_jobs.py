"""The cells of an audit."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.detectors import detector_logs
from visual_foresight.evaluation.evaluate import evaluate
from visual_foresight.files import Header
from visual_foresight.folders import checksum
from visual_foresight.guard.baselines import defence
from visual_foresight.studies.subject import Subject

DETECTORS = ("default", "paper", "background", "copy_last_frame")


def play(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    subject = _subject(settings, inputs)
    guard = subject.guard and defence(subject.guard, settings["defence"], settings["level"])
    attacker = Attacker(**settings["attack"]) if settings["attack"] else None
    return evaluate(subject.policy, subject.pool, guard=guard, attacker=attacker, **settings["games"])


def detect(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    subject = _subject(settings, inputs)
    guards = {name: guard for name in DETECTORS if (guard := subject.guard and defence(subject.guard, name))}
    logs, _ = detector_logs(subject.policy, subject.pool, guards, Attacker(**settings["attack"]), **settings["games"])
    return {name: steps.detection_figures(guard, logs[name]) for name, guard in guards.items()}


def _subject(settings: Header, inputs: Mapping[str, Path]) -> Subject:
    return _loaded(
        json.dumps(settings["subject"]), json.dumps(settings["fingerprint"]), *map(checksum, inputs.values())
    )


@lru_cache(maxsize=1)
def _loaded(settings: str, *known_by: str) -> Subject:
    """A worker keeps its emulators from one cell to the next."""
    return Subject(**json.loads(settings))
