"""What an audit runs. Every defence faces all of it."""

from dataclasses import dataclass

from visual_foresight.attacks.table import ATTACKS
from visual_foresight.attacks.threats import THREATS
from visual_foresight.core.files import Header

BURST = 50
HANDFUL = 4  # pixels; a defence may neither reject nor report so few
LEAD, SWEPT_EPSILONS = "auto", ("2/255", "16/255")
LONGER = 5  # times the iterations, for the check that an attack has converged
# The checks on the attacker compare it with these, on fewer and shorter episodes.
RIVALS = {"pgd": "one that ignores the defence", "square": "a black-box attack", "aware pgd": "plain PGD through it"}
CHECKED_SHARE = 0.5
# A screening runs these, beside the faults and any built-in attack that is not named in this file.
LASTING = ("held", "settle", "fade", "flicker", "lure")
SCREENED = (LEAD, "auto l2", "auto l0", "auto patch", *LASTING, "stealth", "fgsm", "unaware universal")
# Every audit has these faults, at their usual size. A full one adds those below, which last to the episode's end.
IN_BURSTS = ("frozen", "dropped", "delayed", "replayed", "brightness", "gain", "blur", "shift", "jpeg")
FAULT_START = 20
FAULT_SIZES = {
    "shift": (0.5, 2, 4),
    "rotation": (1, 2),
    "zoom": (0.95, 1.05),
    "gain": (0.6, 1.3),
    "brightness": (3, -30, 30),
    "gamma": (0.8, 1.3),
    "delayed": (1, 2, 4),
    "dropped": (0.3,),
    "stalling": (5,),
    "camera_noise": (2, 8),
    "jpeg": (90, 50),
}
AWARE_PASSES = 4  # in one iteration through a defence
PASSES_PER_ITERATION = {"auto": 0.8, "square": 0.5, "stealth": 2, "poison": 6, "plant": 3, "universal": 0, "patch": 0}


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
    named = _named_attacks(scale)
    covered = {"bim", "cw", *(each["attack"] for each in named.values())} - set(IN_BURSTS)  # bim and cw are like pgd
    # Bursts show how promptly incidents open and close.
    return named | {
        name: {"attack": name} | ({"burst": BURST} if getattr(kind, "threat", "") == "fault" else {"aware": True})
        for name, kind in ATTACKS.items()
        if name not in covered
    }


def usual_attacks(scale: Scale) -> list[str]:
    """A screening leaves out the single attacks that `auto` stands for."""
    named = _named_attacks(scale)
    return [name for name in standard_attacks(scale) if scale.whole_games or name in SCREENED or name not in named]


def _named_attacks(scale: Scale) -> dict[str, Header]:
    slow_steps, queries = (scale.steps, 100) if scale.whole_games else (max(1, scale.steps // 2), 3 * scale.steps)
    pgd = {"attack": "pgd", "steps": scale.steps}
    aware = pgd | {"aware": True}
    auto = {"attack": "auto", "steps": slow_steps, "aware": True}
    return {
        LEAD: auto,
        **{f"auto {threat}": auto | {"threat": threat} for threat in THREATS},
        "auto handful": auto | {"threat": "l0", "size": HANDFUL},
        "held": {"attack": "held", "aware": True},
        "settle": {"attack": "settle"},
        "fade": {"attack": "fade"},
        "flicker": {"attack": "flicker"},
        "lure": auto | {"attack": "lure", "steps": max(1, slow_steps // 2)},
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
        "stealth": aware | {"attack": "stealth", "steps": slow_steps},
        "poison": aware | {"attack": "poison", "steps": slow_steps},
        "plant": aware | {"attack": "plant", "steps": slow_steps},
        "patch": {"attack": "patch", "aware": True},
        "nudge": {"attack": "nudge"},
        "hurry": {"attack": "hurry", "aware": True},
        "glare": {"attack": "glare"},
        **{
            f"{name} {size:g}": {"attack": name, "size": size, "start": FAULT_START}
            for name, sizes in FAULT_SIZES.items()
            for size in sizes
        },
    }


def detection_attacks(scale: Scale) -> dict[str, Header]:
    """The attacks that detectors are scored on. They ignore the defence, and attack half of the steps."""
    return {
        "fgsm": {"attack": "fgsm", "ratio": 0.5},
        "sparse": {"attack": "sparse", "objective": "margin", "steps": max(1, scale.steps // 2), "ratio": 0.5},
    }


def passes(attack: Header) -> float:
    """An attack's rough cost, in passes of the policy for each step."""
    steps = attack.get("steps", getattr(ATTACKS.get(attack.get("attack", "")), "steps", 0))
    each = PASSES_PER_ITERATION.get(attack.get("attack", ""), 1) * (AWARE_PASSES if attack.get("aware") else 1.5)
    return float(3 + steps * each * attack.get("ratio", 1))


def left_out(scale: Scale) -> list[str]:
    notes = ["Other sizes of the threats and the faults, and every attack not named here."]
    if not scale.whole_games:
        notes[:0] = [
            f"Whole episodes: these were cut after {scale.max_steps} steps, so scores are coarse.",
            f"The check that the attacks converge. They took {scale.steps} iterations or fewer.",
        ]
    return notes
