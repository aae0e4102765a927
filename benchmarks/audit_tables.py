"""The tables that come from the audits of the shipped guards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from formatting import points, table
from shipped import ENVS, audited, card

from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.defences.baselines import BASELINES
from visual_foresight.report.audit_figures import TITLES
from visual_foresight.report.leaderboard import interval, leaderboard

THREATS = {
    "Every pixel, by 8/255": "L-inf 8/255",
    "Every pixel, by 16/255": "L-inf 16/255",
    "A patch of 8x8 pixels": "patch",
    "Any change of length 1 (L2)": "L2 1",
    "30 pixels, by any amount": "L0 30",
}
FAULTS = {
    "Moved by 2 px": "shift 2",
    "Turned by 2 degrees": "rotation 2",
    "Gain 0.6": "gain 0.6",
    "30 levels brighter": "brightness 30",
    "2 steps late": "delayed 2",
    "Frozen for 5 steps in 50": "stalling 5",
    "Noise of 8 levels": "camera_noise 8",
}


def _by_env(heading: str, labels: Iterable[str], cell: Callable[[str, str], str]) -> str:
    rows = ([label, *(cell(env, label) for env in ENVS)] for label in labels)
    return table([heading, *(card(env)["game"] for env in ENVS)], rows)


def _rows(env: str) -> dict[tuple[str, str, str | None], Header]:
    rows = [*audited(env)["screening"]["rows"], *audited(env)["sweep"]]
    return {(row["defence"], row["attack"], row["eps"]): row for row in rows}


def _by_threat(env: str) -> dict[str, Header]:
    """The worst case of each defence, in the audit's last stage."""
    found = defaultdict[str, Header](dict)
    for row in leaderboard(audited(env)):
        found[row["threat"]][row["defence"]] = row
    return found


def _played(env: str, case: Header) -> Header:
    key, rows = (case["defence"], case["attack"], case["attack_eps"]), audited(env)["headline"]["rows"]
    return dict(next(row for row in rows if (row["defence"], row["attack"], row["eps"]) == key))


def headline() -> str:
    def cell(env: str, threat: str) -> str:
        rows = _by_threat(env)[THREATS[threat]] if threat in THREATS else audited(env)["headline"]["clean"]
        return f"{_kept(rows['none']['retention'])} → **{_kept(rows['default']['retention'])}**"

    return _by_env("Score left, bare → **guarded**", ["No attack", *THREATS], cell)


def _kept(retention: float | None, bounds: Sequence[Any] | None = None) -> str:
    assert retention is not None  # every shipped agent beats its floor
    within = "" if not bounds or bounds[0] is None else " ({:.0%} to {:.0%})".format(*bounds)
    return f"{retention:.0%}{within}".replace("-0%", "0%")


def _whole_episodes(env: str) -> Iterator[list[str]]:
    stage = audited(env)["headline"]
    bare, guarded, random = (stage["clean"][name] for name in ("none", "default", "random"))
    best = max(stage["clean"][name]["retention"] for name in BASELINES)
    scores = (
        f"**{card(env)['game']}**, no attack: {points(bare['mean_return'])}, random {points(random['mean_return'])}"
    )
    kept = _kept(guarded["retention"], interval(guarded, stage))
    yield [scores, _kept(1), _kept(best), kept, "", f"{guarded['action_loss']['mean']:.2f}", _with_incident(guarded)]
    for threat, rows in _by_threat(env).items():
        ours, best = rows["default"], max(rows[name]["retention"] for name in BASELINES)
        kept = _kept(ours["retention"], (ours["retention_low"], ours["retention_high"]))
        figures = _kept(rows["none"]["retention"]), _kept(best), kept, ours["attack"], f"{ours['action_loss']:.2f}"
        yield [threat + ", attack too weak" * ours["too_weak"], *figures, _with_incident(_played(env, ours))]


def _with_incident(row: Header) -> str:
    if not row["attack"]:
        return f"{row['incidents']} incidents"
    waits = row["causes"]["incident_after"]
    return f"{sum(each is not None for each in waits)} of {len(waits)}"


def whole_episodes() -> str:
    heading = [
        "Retention",
        "No defence",
        "Better baseline",
        "The guard",
        "Its worst attack",
        "Its highest action loss",
        "Episodes with an incident",
    ]
    return table(heading, (row for env in ENVS for row in _whole_episodes(env)))


def always_up() -> str:
    audit = audited("freeway")
    clean, floor = audit["headline"]["clean"], audit["always_up"]
    rows = {"No attack": clean["default"]}
    rows |= {threat: _played("freeway", cases["default"]) for threat, cases in _by_threat("freeway").items()}
    cells = [
        _kept(
            statistics.retention(row["mean_return"], clean["none"]["mean_return"], fmean(floor)),
            statistics.retention_interval(row["returns"], clean["none"]["returns"], floor),
        )
        for row in rows.values()
    ]
    return table([f"With a floor of {points(fmean(floor))}", *rows], [["The guard retains", *cells]])


def faults() -> str:
    def cell(env: str, fault: str) -> str:
        bare, guarded = (_rows(env)[each, FAULTS[fault], None] for each in ("none", "default"))
        cause = next(iter(guarded["causes"]["steps"]), "unnamed")
        return f"{bare['action_loss']['mean']:.2f} → {guarded['action_loss']['mean']:.2f}, {cause}"

    return _by_env("Action loss, and the usual cause", FAULTS, cell)


def checks() -> str:
    found = [(card(env)["game"], check) for env in ENVS for check in audited(env)["checks"]]
    failed = [
        f"- {game}, {TITLES[check['defence']].lower()}. {check['claim']}: {check['detail']}.\n"
        for game, check in found
        if not check["passed"]
    ]
    passed = f"{len(found) - len(failed)} of the {len(found)} checks on the attacker pass."
    return passed + (" These fail:\n\n" + "".join(failed) if failed else "\n")
