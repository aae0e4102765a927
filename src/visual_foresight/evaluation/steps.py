"""What is noted at each step of a run, and the figures made from those notes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from visual_foresight.core import statistics
from visual_foresight.core.causes import CAUSES
from visual_foresight.core.frames import Array
from visual_foresight.core.results import ActionLoss, AlarmFigures, Causes, Detection
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.rollout import Transition

STEP_LOG = np.dtype(
    [
        ("attacked", bool),
        ("altered", bool),  # the newest frame is not the env's
        ("fooled", bool),  # the unguarded policy would act otherwise
        ("strayed", bool),  # an observer would act otherwise than the policy does on clean frames
        ("linf", float),  # the largest change to a frame of the stack, as a share of the pixel range
        ("l2", float),
        ("l0", int),
        ("warm_up", bool),  # no earlier frame to predict from
        ("loss", float),
        ("score", float),
        ("alarm", bool),
        ("incident", bool),
        ("cause", np.uint8),
    ]
)
JUDGED = ("score", "alarm", "incident", "cause")
PROMPT_OPENING, PROMPT_CLOSING = 10, 20  # steps


class StepLogs:
    """Follows a rollout, with one log for each episode, for its defence and for each observer."""

    def __init__(self, colours: int) -> None:
        self.episodes: dict[int, Episode] = {}  # by seed
        self.given: set[str] = set()  # which of `JUDGED` the defence gives
        self._colours = colours
        self._rows: dict[tuple[int, int], list[tuple[Any, ...]]] = defaultdict(list)

    def note(self, step: Transition) -> None:
        meaning, blank = step.policy.meaning, torch.zeros(len(step.episodes))
        self.episodes |= {episode.seed: episode for episode in step.episodes}
        self.given = {name for name in JUDGED if getattr(step.response, name) is not None}
        altered = fooled = step.attacked
        norms, loss = (blank,) * 3, blank
        if step.attacked.any():
            change = (step.delivered - step.clean).abs().unflatten(1, (-1, self._colours))  # by frame of the stack
            pixels = change.amax(2).flatten(2).count_nonzero(2)
            altered = pixels[:, -1] > 0
            norms = change.flatten(1).amax(1), change.flatten(2).norm(dim=2).amax(1), pixels.amax(1)
            fooled = fooled & meaning.differ(*map(meaning.actions, (step.unguarded_outputs, step.clean_outputs)))
        if step.response.observation is not step.clean or step.policy.sample or step.policy is not step.reference:
            loss = step.action_loss
        for place, response in enumerate([step.response, *step.observed]):
            judged = (blank if (given := getattr(response, name)) is None else given for name in JUDGED)
            strayed = blank
            if place and response.outputs is not None:
                strayed = meaning.differ(*map(meaning.actions, (response.outputs, step.clean_outputs)))
            flags = step.attacked, altered, fooled, strayed
            columns = (each.tolist() for each in (*flags, *norms, step.first, loss, *judged))
            for episode, *row in zip(step.episodes, *columns, strict=True):
                self._rows[place, episode.seed].append(tuple(row))

    def by_episode(self, place: int = 0) -> list[Array]:
        """The logs of the defence (place 0) or of an observer (from 1), in the order in which the episodes began."""
        return [np.array(self._rows[place, seed], STEP_LOG) for seed in self.episodes]

    @property
    def distinct(self) -> int:
        return len({episode.fingerprint for episode in self.episodes.values()})


def action_loss(logs: list[Array]) -> ActionLoss:
    totals, counts = [log["loss"].sum() for log in logs], [len(log) for log in logs]
    bounds = statistics.interval(totals, counts)
    return {"mean": float(sum(totals) / sum(counts)), "interval": bounds and np.clip(bounds, 0, 1).tolist()}


def attack_figures(logs: list[Array], episodes: list[Episode]) -> dict[str, Any]:
    steps = np.concatenate(logs)
    attacked, wins = steps[steps["attacked"]], sum((each.attack_state.wins for each in episodes), Counter[str]())
    return {
        "attacked_steps": len(attacked),
        "altered_steps": int(attacked["altered"].sum()),
        "actions_changed": statistics.share(attacked["fooled"]),
        "measured_norm": {name: steps[name].max().item() for name in ("linf", "l2", "l0")},
        **({"wins": dict(wins.most_common())} if wins else {}),
    }


def alarm_figures(logs: list[Array], threshold: float, has_incidents: bool) -> AlarmFigures:
    steps, alarms = np.concatenate(logs), [log["alarm"].sum() for log in logs]
    return {
        "threshold": threshold if math.isfinite(threshold) else None,
        "alarms": int(sum(alarms)),
        "alarm_rate": float(steps["alarm"].mean()),
        "alarm_rate_interval": statistics.rate_interval(alarms, [len(log) for log in logs]),
        "warm_up_steps": int(steps["warm_up"].sum()),
        "incidents": sum(len(statistics.runs(log["incident"])) for log in logs) if has_incidents else None,
    }


def usual_cause(codes: Array) -> int:
    """The cause that most steps of an incident had."""
    return int(np.bincount(codes[codes > 0], minlength=1).argmax())


def cause_figures(logs: list[Array]) -> Causes:
    """Time counts from an episode's first altered frame."""

    def counted(codes: Iterable[int]) -> dict[str, int]:
        return dict(Counter(name for code in codes if (name := CAUSES[code])).most_common())

    def steps_until(flags: Array, log: Array) -> int | None:
        since = flags[log["altered"].argmax() :]
        return int(since.argmax()) + 1 if since.any() else None

    causes, hit = np.concatenate(logs)["cause"], [log for log in logs if log["altered"].any()]
    incidents = (log["cause"][start:end] for log in logs for start, end in statistics.runs(log["incident"]))
    usual = usual_cause(causes)
    return {
        "steps": counted(causes),
        "incidents": counted(map(usual_cause, incidents)),
        "named_after": [steps_until((log["cause"] == usual) & (usual > 0), log) for log in hit],
        "incident_after": [steps_until(log["incident"], log) for log in hit],
    }


def burst_figures(logs: list[Array]) -> dict[str, int]:
    """How promptly incidents follow bursts. Time counts from a burst's first altered frame."""
    figures = dict.fromkeys(("onsets", "opened_promptly", "ends", "closed_promptly"), 0)
    for log in logs:
        for start, end in statistics.runs(log["attacked"]):
            onset = start + int(log["altered"][start:end].argmax())
            if log["altered"][onset] and onset + PROMPT_OPENING <= end:
                figures["onsets"] += 1
                figures["opened_promptly"] += bool(log["incident"][onset : onset + PROMPT_OPENING].any())
            if log["incident"][end - 1] and end + PROMPT_CLOSING <= len(log):
                figures["ends"] += 1
                figures["closed_promptly"] += not log["incident"][end : end + PROMPT_CLOSING].all()
    return figures


def detection_figures(logs: list[Array]) -> Detection:
    def scored(log: Array) -> Detection:
        return statistics.detection(log["score"], log["attacked"], log["fooled"], log["alarm"])

    found = scored(np.concatenate(logs))
    found["by_game"] = [scored(log)["average_precision"] for log in logs]
    return found
