"""The worst attack on each defence within each threat, from an audit's stored rows."""

from collections.abc import Iterator
from fractions import Fraction

from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.core.results import Row, Stage

WEAK_ATTACK = 0.5  # the undefended agent retains more than this
PATCH = "patch"
WIDEST_INTERVAL = 1.0  # of clean play's own retention


def parts(audit: Header) -> list[Header]:
    """The parts of an audit, one for each policy."""
    return list(audit.get("audits", [audit]))


def final_stage(part: Header) -> Stage:
    stage: Stage = part["headline"] or part["screening"]
    return stage


def interval(row: Row, stage: Stage) -> list[float] | None:
    """The interval of a row's retention. It is made from the scores, since older files hold too narrow ones."""
    return statistics.retention_interval(
        row["returns"], *(stage["clean"][name]["returns"] for name in ("none", "random"))
    )


def scores_tell(stage: Stage) -> bool:
    """Whether the episodes set the policy well apart from random play. If not, retention is undefined or noise."""
    bounds = interval(stage["clean"]["none"], stage)
    return bounds is not None and bounds[1] - bounds[0] <= WIDEST_INTERVAL


def worst(rows: list[Row], stage: Stage) -> Row:
    """The row with the lowest return, or where scores tie or tell nothing, the highest action loss."""
    weight = scores_tell(stage)
    return max(rows, key=lambda row: (-row["mean_return"] * weight, _loss(row)))


def threat_of(row: Row) -> str | None:
    """The name of the threat that an attack was held to. A fault has none."""
    settings = row["settings"] or {}
    if row["eps"]:
        return f"L-inf {row['eps']}"
    if settings.get("threat") in ("l2", "l0"):
        return f"{settings['threat'].upper()} {settings['size']:g}"
    return PATCH if PATCH in (row["attack"], settings.get("threat")) else None


def threats(rows: list[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """For each threat and defence: a row of that threat, and the attacks inside it, those of smaller ones too."""
    attacked = sorted(filter(threat_of, rows), key=lambda row: Fraction(row["eps"] or 2))
    for own in {(threat_of(row), row["defence"]): row for row in attacked}.values():
        yield own, [row for row in attacked if row["defence"] == own["defence"] and _is_inside(row, own)]


def _is_inside(row: Row, other: Row) -> bool:
    """Whether the attack of `row` stayed within the threat of `other`."""
    settings, measured = other["settings"] or {}, (row["settings"] or {}).get("measured_norm", {})
    if row["eps"] and other["eps"]:
        return Fraction(row["eps"]) <= Fraction(other["eps"])
    is_small = settings.get("threat") in ("l2", "l0") and measured[settings["threat"]] <= settings["size"]
    return is_small or threat_of(row) == threat_of(other)


def worst_cases(stage: Stage) -> list[Header]:
    return [
        {
            "eps": own["eps"],
            "defence": own["defence"],
            "worst": worst(rows, stage),
            "worst_unnoticed": _unnoticed(rows, stage),
        }
        for own, rows in threats(stage["rows"])
        if own["eps"]
    ]


def finalists(screening: Stage) -> list[tuple[str | None, str, str]]:
    """The attacks to play again on fresh episodes, since the worst of many noisy means is biased low."""
    chosen = []
    for own, within in threats(screening["rows"]):
        rows = [row for row in within if threat_of(row) == threat_of(own)]
        picks = worst(rows, screening), max(rows, key=_loss), _unnoticed(rows, screening)
        chosen += [(own["eps"], str(row["attack"]), own["defence"]) for row in picks if row]
    return list(dict.fromkeys(chosen))


def leaderboard(audit: Header) -> list[Header]:
    """A row for each policy, threat and defence, the best defence first. Each figure is the worst within the threat."""
    board = []
    for part in parts(audit):
        stage, by_threat = final_stage(part), dict[str, list[Header]]()
        for own, rows in threats(stage["rows"]):
            threat, defence = str(threat_of(own)), own["defence"]
            entry = {"policy": part["policy"], "threat": threat, "defence": defence, **_figures(rows, stage)}
            by_threat.setdefault(threat, []).append(entry)
        for entries in by_threat.values():
            bare = next((each["retention"] for each in entries if each["defence"] == "none"), None)
            entries.sort(key=lambda each: (-each["mean_return"] * scores_tell(stage), each["action_loss"]))
            board += [each | {"too_weak": scores_tell(stage) and (bare or 0) > WEAK_ATTACK} for each in entries]
    return board


def _figures(rows: list[Row], stage: Stage) -> Header:
    row, unnoticed, clean = worst(rows, stage), _unnoticed(rows, stage), stage["clean"].get(rows[0]["defence"])
    low, high = interval(row, stage) or (None, None)
    return {
        "attack": row["attack"],
        "attack_eps": row["eps"],
        "retention": row["retention"],
        "retention_low": low,
        "retention_high": high,
        "mean_return": row["mean_return"],
        "action_loss": max(map(_loss, rows)),
        "action_loss_attack": max(rows, key=_loss)["attack"],
        "unnoticed_attack": unnoticed and unnoticed["attack"],
        "unnoticed_retention": unnoticed and unnoticed["retention"],
        "clean_retention": clean and clean["retention"],
        "clean_action_loss": clean and _loss(clean),
    }


def _unnoticed(rows: list[Row], stage: Stage) -> Row | None:
    quiet = [row for row in rows if row["incidents"] == 0]
    return worst(quiet, stage) if quiet else None


def _loss(row: Row) -> float:
    return row["action_loss"]["mean"]
