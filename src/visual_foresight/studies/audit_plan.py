"""What an audit runs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from visual_foresight.attacks.table import FAULTS
from visual_foresight.guard.baselines import RECOVERING

GUARDS = ("default", "paper")
DEFENCES = ("none", *RECOVERING, *GUARDS)
GUARDED = DEFENCES[1:]
BURST = 50


@dataclass(frozen=True)
class Scale:
    name: str
    epsilons: tuple[str, ...]
    games: int  # of the screening
    max_steps: int
    steps: int  # of an iterative attack
    whole_games: int = 0  # for the worst attacks
    skip_paper: bool = False  # it is still measured without an attack, and as a detector


SCREENING = Scale("screening", ("8/255",), games=4, max_steps=250, steps=10)
FULL = Scale("full", ("1/255", "8/255"), games=5, max_steps=600, steps=20, whole_games=10)


class Trial(NamedTuple):
    settings: dict[str, Any]  # of an `Attacker`, without epsilon
    against: tuple[str, ...]
    passes: float  # of the policy, forward and back, for each frame against a guard: a rough cost
    needs_gradients: bool = True


def bounded_trials(scale: Scale) -> dict[str, Trial]:
    steps, is_full = scale.steps, bool(scale.whole_games)
    some, aware = DEFENCES if is_full else ("none", *GUARDS), GUARDED if is_full else GUARDS
    slow_steps, queries = (steps, 100) if is_full else (max(1, steps // 2), 3 * steps)
    pgd = {"attack": "pgd", "steps": steps}
    trials = {
        "noise": Trial({"attack": "noise"}, some, 0, needs_gradients=False),
        "fgsm": Trial({"attack": "fgsm", "objective": "worst"}, DEFENCES, 1),
        "pgd": Trial(pgd, DEFENCES, steps),
        "pgd on the stack": Trial(pgd | {"surface": "stack"}, some, steps),
        "timed pgd": Trial(pgd | {"ratio": 0.25, "timing": "strategic"}, some, steps / 4),
        "universal": Trial({"attack": "universal", "aware": True}, some, 1),
        "unaware universal": Trial({"attack": "universal"}, some, 1),
        "sparse": Trial(pgd | {"attack": "sparse", "aware": True}, some, 3 * steps),
        "few pixels": Trial({"attack": "few_pixels"}, some, 3),
        "square": Trial(
            {"attack": "square", "steps": queries, "aware": True}, some, 1.5 * queries, needs_gradients=False
        ),
        "aware pgd": Trial(pgd | {"aware": True}, GUARDED, 3 * steps),
        # The others act on their own history, so for them the stack's older frames add nothing.
        "aware pgd on the stack": Trial(pgd | {"aware": True, "surface": "stack"}, ("paper",), 3 * steps),
        "aware margin": Trial(pgd | {"aware": True, "objective": "margin"}, aware, 3 * steps),
        # No guard is trained against this objective.
        "aware divergence": Trial(pgd | {"aware": True, "objective": "divergence"}, aware, 3 * steps),
        "stealth": Trial({"attack": "stealth", "steps": steps}, GUARDS, 4 * steps + 30),
        "poison": Trial({"attack": "poison", "steps": slow_steps}, GUARDS, 17 * slow_steps),
        "plant": Trial({"attack": "plant", "steps": slow_steps}, GUARDS, 9 * slow_steps),
    }
    return _within(scale, trials)


def unbounded_trials(scale: Scale) -> dict[str, Trial]:
    """In bursts, which show how promptly incidents open and close."""
    against = DEFENCES if scale.whole_games else ("none", *GUARDS)
    faults = {name: Trial({"attack": name, "burst": BURST}, against, 0, needs_gradients=False) for name in FAULTS}
    return _within(scale, {"patch": Trial({"attack": "patch", "burst": BURST}, against, 1), **faults})


def _within(scale: Scale, trials: dict[str, Trial]) -> dict[str, Trial]:
    return {
        name: trial._replace(against=against)
        for name, trial in trials.items()
        if (against := tuple(each for each in trial.against if each != "paper" or not scale.skip_paper))
    }


def detection_trials(scale: Scale) -> dict[str, dict[str, Any]]:
    """Attacks that know nothing of the guard, on half of the steps."""
    return {
        "fgsm": {"attack": "fgsm", "ratio": 0.5},
        "sparse": {"attack": "sparse", "objective": "margin", "steps": max(1, scale.steps // 2), "ratio": 0.5},
    }


def left_out(scale: Scale, has_gradients: bool) -> list[str]:
    notes = ["Restarts of pgd, other sizes of the patch and the faults, and every attack not named here."]
    if not scale.whole_games:
        notes[:0] = [
            f"Whole games: these were cut after {scale.max_steps} steps, so scores are coarse.",
            f"Attacks of 20 steps or more, and the check that they converge: these took {scale.steps} or fewer.",
            "Most attacks on the cheap baselines, and other values of epsilon.",
        ]
    if scale.skip_paper:
        notes.insert(0, "Every attack on the preset paper.")
    if not has_gradients:
        notes.insert(
            0, "Every white-box attack, since the policy gives no gradients. This audit cannot show robustness."
        )
    return notes
