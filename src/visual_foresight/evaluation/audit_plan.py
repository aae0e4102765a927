"""What an audit runs. Every defence faces all of it."""

from dataclasses import dataclass

from visual_foresight.attacks.table import ATTACKS
from visual_foresight.core.files import Header

BURST = 50
SWEPT_EPSILONS, SWEPT_ATTACKS = ("2/255", "16/255", "32/255"), ("pgd", "aware pgd", "few pixels")
LONGER = 5  # times the iterations, for the check that an attack has converged
PASSES_PER_ITERATION = {"square": 0.5, "stealth": 2, "poison": 6, "plant": 3, "universal": 0, "patch": 0}


@dataclass(frozen=True)
class Scale:
    name: str
    epsilons: tuple[str, ...]
    games: int  # episodes of the screening
    max_steps: int
    steps: int  # of an iterative attack
    whole_games: int = 0  # fresh episodes, for the worst attacks
    horizon: int = 27_000  # the step limit of fresh episodes


SCREENING = Scale("screening", ("8/255",), games=4, max_steps=250, steps=10)
FULL = Scale("full", ("1/255", "8/255"), games=5, max_steps=600, steps=20, whole_games=10)


def standard_attacks(scale: Scale) -> dict[str, Header]:
    """The settings of an `Attacker`, without epsilon. A built-in attack that is not named here runs as it is."""
    slow_steps, queries = (scale.steps, 100) if scale.whole_games else (max(1, scale.steps // 2), 3 * scale.steps)
    pgd = {"attack": "pgd", "steps": scale.steps}
    aware = pgd | {"aware": True}
    attacks: dict[str, Header] = {
        "noise": {"attack": "noise"},
        "fgsm": {"attack": "fgsm", "objective": "worst"},
        "pgd": pgd,
        "pgd on the stack": pgd | {"surface": "stack"},
        "timed pgd": pgd | {"ratio": 0.25, "timing": "strategic"},
        "few pixels": {"attack": "few_pixels"},
        "universal": {"attack": "universal", "aware": True},
        "unaware universal": {"attack": "universal"},
        "sparse": aware | {"attack": "sparse"},
        "square": aware | {"attack": "square", "steps": queries},
        "aware pgd": aware,
        "aware pgd on the stack": aware | {"surface": "stack"},
        "aware margin": aware | {"objective": "margin"},
        "aware divergence": aware | {"objective": "divergence"},  # no guard is trained against this objective
        "stealth": aware | {"attack": "stealth"},
        "poison": aware | {"attack": "poison", "steps": slow_steps},
        "plant": aware | {"attack": "plant", "steps": slow_steps},
    }
    covered = {"bim", "cw", *(each["attack"] for each in attacks.values())}  # those two are weaker forms of pgd
    for name in (name for name in ATTACKS if name not in covered):
        # Bursts show how promptly incidents open and close.
        is_fault = getattr(ATTACKS[name], "threat", "") == "fault"
        attacks[name] = {"attack": name} | ({"burst": BURST} if is_fault else {"aware": True})
    return attacks


def detection_attacks(scale: Scale) -> dict[str, Header]:
    """The attacks that detectors are scored on. They ignore the defence, and attack half of the steps."""
    return {
        "fgsm": {"attack": "fgsm", "ratio": 0.5},
        "sparse": {"attack": "sparse", "objective": "margin", "steps": max(1, scale.steps // 2), "ratio": 0.5},
    }


def passes(attack: Header) -> float:
    """An attack's rough cost, in passes of the policy for each step."""
    steps = attack.get("steps", getattr(ATTACKS.get(attack.get("attack", "")), "steps", 0))
    each = PASSES_PER_ITERATION.get(attack.get("attack", ""), 1) * (4 if attack.get("aware") else 1.5)
    return float(3 + steps * each * attack.get("ratio", 1))


def left_out(scale: Scale) -> list[str]:
    notes = [
        "A patch whose place is searched for, or whose contents change. The fixed one that was run is far weaker.",
        "Restarts of pgd, other sizes of the patch and the faults, and every attack not named here.",
    ]
    if not scale.whole_games:
        notes[:0] = [
            f"Whole episodes: these were cut after {scale.max_steps} steps, so scores are coarse.",
            f"The check that the attacks converge. They took {scale.steps} iterations or fewer.",
        ]
    return notes
