"""After `fit`: what the guard does on games that it has never seen."""

from functools import partial

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import metrics
from visual_foresight.evaluation.evaluate import evaluate
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.files import Header
from visual_foresight.guard.guard import Guard
from visual_foresight.progress import progress
from visual_foresight.training.held_out import predictor_problems
from visual_foresight.training.pace import step_seconds

GAMES, PLAYS, QUERIES = 3, 5, 10
GUARD_STEPS_PER_STEP = {True: 3.0, False: 5.0}  # what a step of all the plays costs, with and without gradients
HARMFUL_RETENTION, HARMFUL_ACTION_LOSS = 0.9, 0.02
LEAST_ATTACK_ALARM_RATE = 0.5


def steps_within(guard: Guard, seconds: float, env_seconds: float) -> int:
    """The cap on each game that lets a verdict end in time."""
    guarding = GUARD_STEPS_PER_STEP[guard.policy.gives_gradients(guard.file.spec)] * step_seconds(guard)
    return max(1, int(seconds / (GAMES * (guarding + PLAYS * env_seconds))))


def verdict(guard: Guard, pool: EnvPool, max_steps: int) -> Header:
    """On a log nothing can be played, so there are no scores, and actions are compared instead."""
    attacker = Attacker("square", "8/255", steps=QUERIES)
    if guard.policy.gives_gradients(pool.spec):
        attacker = Attacker("fgsm", "2/255", objective="worst")
    play = partial(evaluate, guard.policy, pool, episodes=GAMES, seed=TUNING_SEED + GAMES, max_steps=max_steps)
    settings: dict[str, Header] = {
        "random": {"explore": 1},
        "clean": {},
        "guarded": {"guard": guard},
        "attacked": {"attacker": attacker},
        "attacked_guarded": {"attacker": attacker, "guard": guard},
    }
    plays = {}
    with progress("Trying the guard") as report:
        for name, setting in settings.items():
            plays[name] = play(**setting)
            report(len(plays) / len(settings), name)
    scores = None if isinstance(pool, PlaybackPool) else {name: each["mean_return"] for name, each in plays.items()}
    found = {
        "games": len(plays["clean"]["returns"]),
        "max_steps": max_steps,
        "cut": any(plays["clean"]["cut"]),
        "scores": scores,
        "action_loss": {name: plays[name]["action_loss"]["mean"] for name in list(plays)[2:]},
        "false_alarm_rate": plays["guarded"]["guard"]["alarm_rate"],
        "attack": attacker.describe(),
        "attack_alarm_rate": plays["attacked_guarded"]["guard"]["alarm_rate"],
        "step_milliseconds": round(1000 * step_seconds(guard), 2),
    }
    return found | {"problems": _problems(guard, found, plays)}


def _problems(guard: Guard, found: Header, plays: dict[str, Header]) -> list[str]:
    problems = []
    kept = found["scores"] and metrics.retention(*(found["scores"][name] for name in ("guarded", "clean", "random")))
    # Three games are noisy, so a lower score counts only if the guard's best game is below the unguarded mean.
    scored_less = (
        kept is not None
        and kept < HARMFUL_RETENTION
        and max(plays["guarded"]["returns"]) < np.mean(plays["clean"]["returns"])
    )
    loss = plays["guarded"]["action_loss"]
    if scored_less or min(loss["interval"] or [loss["mean"]]) > HARMFUL_ACTION_LOSS:
        problems.append("The guard harms clean play. Train it for longer, or load it with monitor=True.")
    if errors := guard.file.training.get("held_out"):
        problems += predictor_problems(errors)
    if not guard.core.preset.calibration["supported"]:
        problems.append("Calibration had too little data to vouch for the false-alarm rate.")
    if found["attack_alarm_rate"] < LEAST_ATTACK_ALARM_RATE:
        problems.append(
            "Most attacked steps raise no alarm, since some clean frames look no better. "
            "If the recording missed later levels, lower `explore`."
        )
    return problems
