"""After `fit`: what the guard does on games that it has never seen."""

from functools import partial

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.evaluate import evaluate
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.files import Header
from visual_foresight.guard.guard import Guard
from visual_foresight.progress import progress
from visual_foresight.recordings.recording import Recording
from visual_foresight.training.held_out import predictor_problems
from visual_foresight.training.pace import step_seconds
from visual_foresight.training.restoration_choice import ended_episodes

GAMES, PLAYS, QUERIES = 3, 5, 10
GUARD_STEPS_PER_STEP = {True: 3.0, False: 5.0}  # what a step of all the plays costs, with and without gradients
LEAST_ATTACK_ALARM_RATE, NOTICEABLE_LOSS = 0.5, 0.02


def steps_within(guard: Guard, seconds: float, env_seconds: float) -> int:
    """The cap on each game that lets a verdict's plays end in time."""
    guarding = GUARD_STEPS_PER_STEP[guard.policy.gives_gradients(guard.file.spec)] * step_seconds(guard.core)
    return max(1, int(seconds / (GAMES * (guarding + PLAYS * env_seconds))))


def false_alarms(guard: Guard, held_out: Recording, noise: float) -> Header:
    """Later levels alarm more than first steps, so a bound is given only if some episode was played to its end."""
    pool = PlaybackPool(held_out).with_noise(noise)
    seen = evaluate(guard.policy, pool, guard=guard, episodes=len(held_out.games))["guard"]
    ended = ended_episodes(held_out)
    return {
        "alarms": seen["alarms"],
        "steps": len(held_out),
        "ended_episodes": ended,
        "rate_at_least": seen["alarm_rate_interval"][0],
        "rate_at_most": seen["alarm_rate_interval"][1] if ended else None,
    }


def verdict(guard: Guard, pool: EnvPool, max_steps: int, alarms: Header) -> Header:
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
        "steps": sum(plays["guarded"]["steps"]),
        "scores": scores,
        "action_loss": {name: plays[name]["action_loss"]["mean"] for name in list(plays)[2:]},
        "false_alarm_rate": alarms["alarms"] / alarms["steps"],
        "false_alarms": alarms,
        "attack": attacker.describe(),
        "attack_alarm_rate": plays["attacked_guarded"]["guard"]["alarm_rate"],
        "step_milliseconds": round(1000 * step_seconds(guard.core), 2),
    }
    return found | {"problems": _problems(guard, found)}


def _problems(guard: Guard, found: Header) -> list[str]:
    problems = []
    if found["action_loss"]["attacked_guarded"] > found["action_loss"]["attacked"] + NOTICEABLE_LOSS:
        problems.append("Under the attack that was tried, the policy acts worse with the guard than without.")
    if errors := guard.file.training.get("held_out"):
        problems += predictor_problems(errors)
    if found["false_alarms"]["rate_at_least"] > guard.core.preset.calibration["rate"]:
        problems.append("Held-out play raises more false alarms than were asked for. Calibrate on more episodes.")
    elif not guard.core.preset.calibration["supported"]:
        problems.append("Calibration had too little data to vouch for the false-alarm rate.")
    if found["attack_alarm_rate"] < LEAST_ATTACK_ALARM_RATE:
        problems.append(
            "Most attacked steps raise no alarm, since some clean frames look no better. "
            "If the recording missed later levels, lower `explore`."
        )
    return problems
