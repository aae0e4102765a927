"""The last part of `fit`: how the guard does on episodes that it has never seen."""

from dataclasses import replace
from functools import partial
from statistics import fmean

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.files import Header
from visual_foresight.core.progress import progress
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.pace import step_seconds
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import Transition
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.fitting.held_out import predictor_problems

EPISODES, PLAYS, QUERIES = 3, 5, 10
GUARD_STEPS_PER_STEP = {True: 3.0, False: 5.0}  # what a step of all the plays costs, with and without gradients
LEAST_ATTACK_ALARM_RATE, NOTICEABLE_LOSS = 0.5, 0.02


def steps_within(guard: Guard, seconds: float, env_seconds: float) -> int:
    """The step limit of each episode that lets a verdict's plays end in time."""
    guarding = GUARD_STEPS_PER_STEP[guard.policy.gives_gradients(guard.file.spec)] * step_seconds(guard.core)
    return max(1, int(seconds / (EPISODES * (guarding + PLAYS * env_seconds))))


def verdict(guard: Guard, pool: EnvPool, max_steps: int, alarms: Header) -> Header:
    """Try the guard, clean and under attack. On a log only actions are compared, and with no policy only pixels."""
    acts, attacker = guard.file.has_policy, Attacker("noise", "8/255")
    if guard.policy.gives_gradients(pool.spec):
        attacker = Attacker("fgsm", "2/255", objective="worst")
    elif acts:
        attacker = Attacker("square", "8/255", steps=QUERIES)
    clean = Run(guard.policy, pool, episodes=EPISODES, seed=TUNING_SEED + EPISODES, max_steps=max_steps)
    runs = {
        "random": replace(clean, explore=1),
        "clean": clean,
        "guarded": replace(clean, defence=guard.core),
        "attacked": replace(clean, attacker=attacker),
        "attacked_guarded": replace(clean, defence=guard.core, attacker=attacker),
    }
    plays, compared = {}, list(runs)[2:]
    levels: dict[str, list[float]] = {name: [] for name in runs}
    with progress("Trying the guard") as report:
        for name, plan in runs.items():
            plays[name] = run(plan, None if acts else partial(_note_pixel_error, levels[name]))
            report(len(plays) / len(runs), name)
    has_scores = acts and not isinstance(pool, PlaybackPool)
    found = {
        "games": len(plays["clean"]["returns"]),
        "max_steps": max_steps,
        "cut": any(plays["clean"]["cut"]),
        "steps": sum(plays["guarded"]["steps"]),
        "scores": {name: each["mean_return"] for name, each in plays.items()} if has_scores else None,
        "action_loss": {name: plays[name]["action_loss"]["mean"] for name in compared} if acts else None,
        "pixel_error": None if acts else {name: fmean(levels[name]) for name in compared},
        "false_alarm_rate": alarms["alarms"] / alarms["steps"],
        "false_alarms": alarms,
        "attack": attacker.describe(),
        "attack_alarm_rate": (seen := plays["attacked_guarded"]["guard"]) and seen["alarm_rate"],
        "step_milliseconds": round(1000 * step_seconds(guard.core), 2),
    }
    return found | {"problems": _problems(guard, found)}


def _note_pixel_error(levels: list[float], step: Transition) -> None:
    levels += ((step.response.observation - step.clean).abs().mean((1, 2, 3)) * 255).tolist()


def _problems(guard: Guard, found: Header) -> list[str]:
    problems, losses = [], found["action_loss"]
    if losses and losses["attacked_guarded"] > losses["attacked"] + NOTICEABLE_LOSS:
        problems.append("Under the attack that was tried, the policy acts worse with the guard than without.")
    if errors := guard.file.training.get("held_out"):
        problems += predictor_problems(errors)
    if guard.core.preset.calibration.get("refitted"):
        problems.append(
            "Held-out play raised too many false alarms, so the threshold was raised to suit that play. "
            "No other play has checked it. Calibrate on more episodes."
        )
    elif found["false_alarms"]["rate_at_least"] > guard.core.preset.calibration["rate"]:
        problems.append("Held-out play raises more false alarms than were asked for. Calibrate on more episodes.")
    elif not guard.core.preset.calibration["supported"]:
        problems.append("Calibration had too little data to vouch for the false-alarm rate.")
    if (norms := guard.core.preset.norms) and norms.delay_steps is None:
        problems.append("The actions hardly show in the frames, so delays will be slow to find.")
    if found["attack_alarm_rate"] < LEAST_ATTACK_ALARM_RATE:
        problems.append(
            "Most attacked steps raise no alarm, since some clean frames look no better. "
            "If the recording missed later levels, lower `explore`."
        )
    return problems
