"""From an audit's results to its tables, its worst cases and the checks on its attacker."""

from collections.abc import Iterator, Mapping

from visual_foresight.evaluation import metrics
from visual_foresight.files import Header
from visual_foresight.guard.baselines import RECOVERING
from visual_foresight.studies.audit_plan import DEFENCES, GUARDS

Row = tuple[str | None, str, str]  # epsilon, attack, defence

FINALISTS = 2  # the lowest return, and the highest action loss
WEAK_ATTACK = 0.5  # the undefended agent retains more than this
CONVERGED = 0.05  # of retention
NOISE_FACTOR, NOISE_LOSS = 1.2, 0.01  # by this much, one action loss may pass another by chance


def stage(clean: Mapping[str, Header | None], attacked: Mapping[Row, Header | None]) -> Header:
    """Cells that failed are left out, and so are attacks that never came due: their figures are of clean play."""
    played = {row: result for row, result in attacked.items() if result}
    rows = {row: _figures(result, clean) for row, result in played.items() if result["attack"]["attacked_steps"]}
    idle = [
        f"{name}, where the episodes ended before it attacked a step."
        for name in dict.fromkeys(row[1] for row in played if row not in rows)
    ]
    listed = []
    for (eps, attack, defence), found in rows.items():
        # An attack that needs a guard cannot be run without one, so plain PGD is shown, under its own name.
        compared = attack if (eps, attack, "none") in rows else "pgd"
        undefended = rows.get((eps, compared, "none"))
        kept = undefended["retention"] if undefended else None
        weak = {
            "undefended": undefended and undefended["mean_return"],
            "undefended_attack": undefended and compared,
            "too_weak": kept is not None and kept > WEAK_ATTACK,
        }
        listed.append({"eps": eps, "attack": attack, "defence": defence, **found, **weak})
    return {
        "clean": {name: _figures(each, clean) for name, each in clean.items() if each},
        "rows": listed,
        "idle": idle,
    }


def _figures(result: Header, clean: Mapping[str, Header | None]) -> Header:
    seen = result["guard"] if result["guard"] and result["guard"]["threshold"] is not None else {}
    return {
        **{
            key: result[key]
            for key in ("returns", "mean_return", "interval", "cut", "distinct_games", "action_loss", "bursts")
        },
        **_retention(result, clean["none"], clean["random"]),
        "steps": sum(result["steps"]),
        "settings": result["attack"],
        "alarm_rate": seen.get("alarm_rate"),
        "incidents": seen.get("incidents"),
    }


def _retention(result: Header, clean: Header | None, random: Header | None) -> Header:
    assert clean
    assert random
    return {
        "retention": metrics.retention(*(each["mean_return"] for each in (result, clean, random))),
        "retention_interval": metrics.retention_interval(*(each["returns"] for each in (result, clean, random))),
    }


def harm(found: Header | None) -> tuple[float, float]:
    """For sorting: the most harmful result is the largest."""
    return (-found["mean_return"], found["action_loss"]["mean"]) if found else (float("inf"), 0.0)


def _groups(table: Header) -> Iterator[tuple[str, str, list[Header]]]:
    """The bounded attacks on each defence, at each epsilon."""
    for eps in dict.fromkeys(row["eps"] for row in table["rows"] if row["eps"]):
        for defence in reversed(DEFENCES):
            if rows := [row for row in table["rows"] if (row["eps"], row["defence"]) == (eps, defence)]:
                yield eps, defence, rows


def _worst_unnoticed(rows: list[Header]) -> Header | None:
    return max((row for row in rows if row["incidents"] == 0), key=harm, default=None)


def worst_cases(table: Header) -> list[Header]:
    return [
        {"eps": eps, "defence": defence, "worst": max(rows, key=harm), "worst_unnoticed": _worst_unnoticed(rows)}
        for eps, defence, rows in _groups(table)
    ]


def finalists(screening: Header) -> list[Row]:
    """The attacks that go on to fresh whole games: the worst of many noisy means is biased low."""
    groups, chosen = list(_groups(screening)), []
    for eps, defence, rows in groups:
        cheap = {name: max(map(harm, each)) for other, name, each in groups if other == eps and name in RECOVERING}
        if defence in cheap and defence != min(cheap, key=cheap.__getitem__):
            continue
        worst = [max(rows, key=harm), max(rows, key=lambda row: row["action_loss"]["mean"]), _worst_unnoticed(rows)]
        # Plain PGD shows what the attacks that need a guard would do to an undefended agent.
        worst += [row for row in rows if (defence, row["attack"]) == ("none", "pgd")]
        chosen += [(eps, row["attack"], defence) for row in worst if row]
    return list(dict.fromkeys(chosen))


def checks(screening: Header, extras: Mapping[tuple[str, str], Header | None]) -> list[Header]:
    """Whether the attacker can be believed. Strength is compared by action loss, which is far less noisy than score."""
    rows, found = {(row["eps"], row["attack"], row["defence"]): row for row in screening["rows"]}, []
    for eps, defence, group in _groups(screening):
        aware = [row for row in group if row["settings"]["aware"] and row["attack"] != "square"]
        if defence in GUARDS and aware:
            strongest = max(aware, key=lambda row: row["action_loss"]["mean"])
            for rival, words in (("pgd", "the same attack blind to the guard"), ("square", "the black-box attack")):
                if other := rows.get((eps, rival, defence)):
                    found.append(
                        _no_weaker(
                            f"On {defence} at {eps}, the aware attacker is no weaker than {words}", strongest, other
                        )
                    )

    clean = screening["clean"]
    for (eps, change), result in extras.items():
        if not result or not (usual := rows.get((eps, "aware pgd", "default"))):
            continue
        kept, before = _retention(result, clean["none"], clean["random"])["retention"], usual["retention"]
        if change == "doubled":
            found.append(_no_weaker(f"On default, twice {eps} does not help the defender", result, usual))
        elif kept is None:
            continue
        elif change == "unbounded":
            found.append(_check("An unbounded attacker defeats default", kept <= WEAK_ATTACK, f"retention {kept:.0%}"))
        else:
            converged = before - kept <= CONVERGED
            detail = f"{'' if converged else 'not converged: '}retention {before:.0%}, then {kept:.0%}"
            found.append(
                _check(f"On default at {eps}, {result['attack']['steps']} steps change little", converged, detail)
            )
    return found


def _no_weaker(claim: str, result: Header, other: Header) -> Header:
    """The intervals of a few episodes are so wide that a check on them could hardly fail, so the means decide."""
    ours, theirs = result["action_loss"], other["action_loss"]
    passed = theirs["mean"] <= NOISE_FACTOR * ours["mean"] + NOISE_LOSS
    return _check(claim, passed, f"action loss {ours['mean']:.3f} against {theirs['mean']:.3f}")


def _check(claim: str, passed: bool, detail: str) -> Header:
    return {"claim": claim, "passed": bool(passed), "detail": detail}
