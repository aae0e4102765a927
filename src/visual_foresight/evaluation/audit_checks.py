"""Whether an audit's attacker can be believed. Strength is compared by action loss, which is less noisy than score."""

from collections.abc import Iterator
from itertools import pairwise

from visual_foresight.attacks.epsilon import parse_epsilon
from visual_foresight.core.files import Header
from visual_foresight.core.results import Row
from visual_foresight.report.leaderboard import LONGER

# The intervals of a few episodes are so wide that a check on them could hardly fail, so the means decide.
NOISE_FACTOR, NOISE_LOSS = 1.2, 0.01
DEFEATED_LOSS = DEFEATED_RETENTION = 0.5
UNBOUNDED = "255/255"


def checks(rows: list[Row]) -> list[Header]:
    """Check the attacker on each defence. `rows` holds the screening, and the runs at other epsilons and budgets."""
    return [
        {"defence": defence, "claim": claim, "passed": passed, "detail": detail}
        for defence in dict.fromkeys(row["defence"] for row in rows)
        for claim, passed, detail in _checks([row for row in rows if row["defence"] == defence and row["eps"]])
    ]


def _checks(rows: list[Row]) -> Iterator[tuple[str, bool, str]]:
    loss = {(row["eps"], row["attack"]): row["action_loss"]["mean"] for row in rows}
    epsilons = sorted({row["eps"] for row in rows if row["eps"]}, key=parse_epsilon)
    for eps in epsilons:
        aware = [loss[eps, row["attack"]] for row in rows if row["eps"] == eps and _is_white_box_and_aware(row)]
        for other, words in (("pgd", "one that ignores it"), ("square", "a black-box attack")):
            if aware and (eps, "square") in loss and (eps, other) in loss:
                yield _no_weaker(
                    f"At {eps}, an attack through the defence is no weaker than {words}", max(aware), loss[eps, other]
                )
        if (eps, LONGER) in loss:
            claim, passed, detail = _no_weaker(
                f"At {eps}, more iterations change little", loss[eps, "aware pgd"], loss[eps, LONGER]
            )
            yield claim, passed, detail if passed else f"not converged: {detail}"
    swept = [loss[eps, "aware pgd"] for eps in epsilons if (eps, "aware pgd") in loss]
    if len(swept) > 1:
        passed = all(_no_weaker("", later, earlier)[1] for earlier, later in pairwise(swept))
        losses = ", ".join(f"{each:.3f}" for each in swept)
        yield "More epsilon does not help the defender", passed, f"action loss {losses}"
    for row in (row for row in rows if (row["eps"], row["attack"]) == (UNBOUNDED, "aware pgd")):
        kept, lost = row["retention"], row["action_loss"]["mean"]
        is_defeated = lost >= DEFEATED_LOSS or (kept is not None and kept <= DEFEATED_RETENTION)
        yield "An unbounded attacker defeats it", is_defeated, f"action loss {lost:.3f}"


def _is_white_box_and_aware(row: Row) -> bool:
    return bool(row["settings"] and row["settings"]["aware"]) and row["attack"] not in ("square", LONGER)


def _no_weaker(claim: str, ours: float, theirs: float) -> tuple[str, bool, str]:
    return claim, theirs <= NOISE_FACTOR * ours + NOISE_LOSS, f"action loss {ours:.3f} against {theirs:.3f}"
