"""Whether an audit's attacker can be believed. Strength is compared by action loss, which is less noisy than score."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from visual_foresight.attacks.epsilon import parse_epsilon
from visual_foresight.core.files import Header
from visual_foresight.core.results import Row
from visual_foresight.evaluation.audit_plan import LEAD, RIVALS

Losses = Mapping[tuple[str | None, str, str], float]  # by epsilon, attack and defence, all on the same episodes

# The intervals of a few episodes are so wide that a check on them could hardly fail, so the means decide.
NOISE_FACTOR, NOISE_LOSS = 1.2, 0.01
DEFEATED_LOSS = 0.5
UNBOUNDED, LONGER = "255/255", "longer auto"


def checks(losses: Losses, rows: list[Row]) -> list[Header]:
    """Check the attacker on each defence. `rows` holds the screening, and the runs at other epsilons."""
    return [
        {"defence": defence, "claim": claim, "passed": passed, "detail": detail}
        for defence in dict.fromkeys(defence for *_, defence in losses)
        for claim, passed, detail in _checks(losses, defence, rows)
    ]


def masking(losses: Losses, defence: str, has_none: bool) -> str | None:
    """Why a defence's gradients look masked, if they do."""
    if has_none:
        return "it gives no usable gradient"
    found = {attack: loss for (eps, attack, each), loss in losses.items() if each == defence and attack in RIVALS}
    for other in ("pgd", "square"):
        if {other, "aware pgd"} <= found.keys() and not _is_no_weaker(found["aware pgd"], found[other] / NOISE_FACTOR):
            return (
                f"PGD through it has an action loss of {found['aware pgd']:.3f}, and {RIVALS[other]} {found[other]:.3f}"
            )
    return None


def _checks(losses: Losses, defence: str, rows: list[Row]) -> Iterator[tuple[str, bool, str]]:
    for (eps, attack, each), loss in losses.items():
        if each != defence or (ours := losses.get((eps, LEAD, defence))) is None:
            continue
        passed, detail = _is_no_weaker(ours, loss), f"action loss {ours:.3f} against {loss:.3f}"
        if attack in RIVALS:
            yield f"At {eps}, auto is no weaker than {RIVALS[attack]}", passed, detail
        elif attack == LONGER:
            yield f"At {eps}, more iterations change little", passed, "not converged: " * (not passed) + detail
        elif eps == UNBOUNDED:
            yield "An unbounded attacker defeats it", loss >= DEFEATED_LOSS, f"action loss {loss:.3f}"
    led = (row for row in rows if (row["attack"], row["defence"]) == (LEAD, defence))
    swept = [row["action_loss"]["mean"] for row in sorted(led, key=lambda row: parse_epsilon(str(row["eps"])))]
    if len(swept) > 1:
        passed = all(_is_no_weaker(later, earlier) for earlier, later in pairwise(swept))
        yield "More epsilon does not help the defender", passed, f"action loss {', '.join(map('{:.3f}'.format, swept))}"


def _is_no_weaker(ours: float, theirs: float) -> bool:
    return theirs <= NOISE_FACTOR * ours + NOISE_LOSS
