"""What is noted at each step of a measurement, and the figures made from those notes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from visual_foresight.evaluation import metrics
from visual_foresight.evaluation.game import Game
from visual_foresight.evaluation.rollout import Tick
from visual_foresight.frames import Array
from visual_foresight.guard.core import Verdict
from visual_foresight.guard.guard import Guard

STEP_LOG = np.dtype(
    [
        ("attacked", bool),
        ("altered", bool),  # the newest frame is not the env's
        ("fooled", bool),  # the unguarded policy would act otherwise
        ("linf", float),  # the largest change to a frame of the stack, as a share of the pixel range
        ("l2", float),
        ("l0", int),
        ("warm_up", bool),  # no earlier frame to predict from
        ("loss", float),
        ("score", float),
        ("alarm", bool),
        ("incident", bool),
    ]
)
PROMPT_OPENING, PROMPT_CLOSING = 10, 20  # steps


class StepLogs:
    """Follows a rollout, with one log for each game and each of its guards."""

    def __init__(self, colours: int) -> None:
        self.games: dict[int, Game] = {}  # by seed
        self._colours = colours
        self._rows: dict[tuple[int, int], list[tuple[Any, ...]]] = defaultdict(list)

    def note(self, tick: Tick, verdicts: Sequence[Verdict | None]) -> None:
        """`None` stands for the unguarded policy."""
        meaning, blank = tick.policy.meaning, torch.zeros(len(tick.games))
        self.games |= {game.seed: game for game in tick.games}
        altered = fooled = tick.attacked
        norms = (blank,) * 3
        if tick.attacked.any():
            change = (tick.delivered - tick.clean).abs().unflatten(1, (-1, self._colours))  # by frame of the stack
            pixels = change.amax(2).flatten(2).count_nonzero(2)
            altered = pixels[:, -1] > 0
            norms = change.flatten(1).amax(1), change.flatten(2).norm(dim=2).amax(1), pixels.amax(1)
            fooled = fooled & meaning.differ(tick.unguarded_actions, meaning.actions(tick.clean_outputs))
        for place, verdict in enumerate(verdicts):
            loss = blank
            if verdict or tick.delivered is not tick.clean:
                loss = meaning.action_loss(verdict.action if verdict else tick.unguarded_actions, tick.clean_logits)
            judged = (verdict.score, verdict.alarm, verdict.incident) if verdict else (blank,) * 3
            columns = (
                column.tolist() for column in (tick.attacked, altered, fooled, *norms, tick.first, loss, *judged)
            )
            for game, *row in zip(tick.games, *columns, strict=True):
                self._rows[place, game.seed].append(tuple(row))

    def by_game(self, place: int = 0) -> list[Array]:
        """Of the guard at that place among the verdicts, in the order in which the games began."""
        return [np.array(self._rows[place, seed], STEP_LOG) for seed in self.games]

    @property
    def distinct_games(self) -> int:
        return len({game.fingerprint for game in self.games.values()})


def action_loss(logs: list[Array]) -> dict[str, Any]:
    totals, counts = [log["loss"].sum() for log in logs], [len(log) for log in logs]
    return {"mean": float(sum(totals) / sum(counts)), "interval": metrics.interval(totals, counts)}


def attack_figures(logs: list[Array]) -> dict[str, Any]:
    steps = np.concatenate(logs)
    attacked = steps[steps["attacked"]]
    return {
        "attacked_steps": len(attacked),
        "altered_steps": int(attacked["altered"].sum()),
        "actions_changed": metrics.share(attacked["fooled"]),
        "measured_norm": {name: steps[name].max().item() for name in ("linf", "l2", "l0")},
    }


def guard_figures(guard: Guard, logs: list[Array]) -> dict[str, Any]:
    steps = np.concatenate(logs)
    return {
        "preset": guard.preset,
        "monitor": guard.core.monitor,
        "threshold": guard.threshold if math.isfinite(guard.threshold) else None,
        "alarms": int(steps["alarm"].sum()),
        "alarm_rate": metrics.share(steps["alarm"]),
        "warm_up_steps": int(steps["warm_up"].sum()),
        "alarm_rate_interval": metrics.rate_interval([log["alarm"].sum() for log in logs], [len(log) for log in logs]),
        "incidents": sum(len(metrics.runs(log["incident"])) for log in logs),
    }


def burst_figures(logs: list[Array]) -> dict[str, int]:
    """How promptly incidents follow bursts. Time counts from a burst's first altered frame."""
    figures = dict.fromkeys(("onsets", "opened_promptly", "ends", "closed_promptly"), 0)
    for log in logs:
        for start, end in metrics.runs(log["attacked"]):
            onset = start + int(log["altered"][start:end].argmax())
            if log["altered"][onset] and onset + PROMPT_OPENING <= end:
                figures["onsets"] += 1
                figures["opened_promptly"] += bool(log["incident"][onset : onset + PROMPT_OPENING].any())
            if log["incident"][end - 1] and end + PROMPT_CLOSING <= len(log):
                figures["ends"] += 1
                figures["closed_promptly"] += not log["incident"][end : end + PROMPT_CLOSING].all()
    return figures


def detection_figures(guard: Guard, logs: list[Array]) -> dict[str, Any]:
    def scored(log: Array) -> dict[str, Any]:
        return metrics.detection(log["score"], log["attacked"], log["fooled"], guard.threshold)

    return scored(np.concatenate(logs)) | {"by_game": [scored(log)["average_precision"] for log in logs]}
