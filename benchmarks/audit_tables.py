"""The tables that come from the audits of the shipped guards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from formatting import points, table
from shipped import ENVS, audited, card

from visual_foresight.core.files import Header
from visual_foresight.defences.baselines import BASELINES
from visual_foresight.report.audit_figures import TITLES
from visual_foresight.report.leaderboard import interval, leaderboard, threat_of, threats

THREATS: dict[str, tuple[str, str | None]] = {
    "Every pixel, by 8/255": ("auto", "8/255"),
    "Every pixel, by 16/255": ("auto", "16/255"),
    "A patch of 8x8 pixels": ("auto patch", None),
    "Any change of length 1 (L2)": ("auto l2", None),
    "30 pixels, by any amount": ("auto l0", None),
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


def _loss(env: str, defence: str, threat: str) -> float:
    """The highest of the attacks inside the threat."""
    rows: Any = _rows(env)
    wanted = defence, threat_of(rows[defence, *THREATS[threat]])
    inside = next(each for own, each in threats(list(rows.values())) if (own["defence"], threat_of(own)) == wanted)
    return max(row["action_loss"]["mean"] for row in inside)


def headline() -> str:
    def cell(env: str, threat: str) -> str:
        if threat not in THREATS:
            return f"0 → **{audited(env)['screening']['clean']['default']['action_loss']['mean']:.2f}**"
        return f"{_loss(env, 'none', threat):.2f} → **{_loss(env, 'default', threat):.2f}**"

    return _by_env("Action loss, bare → **guarded**", ["No attack", *THREATS], cell)


def _kept(retention: float, bounds: Sequence[Any] | None = None) -> str:
    within = "" if not bounds or bounds[0] is None else " ({:.0%} to {:.0%})".format(*bounds)
    return f"{retention:.0%}{within}".replace("-0%", "0%")


def _whole_episodes(env: str) -> Iterator[list[str]]:
    stage, found = audited(env)["headline"], defaultdict[str, Header](dict)
    bare, guarded, random = (stage["clean"][name] for name in ("none", "default", "random"))
    best = max(stage["clean"][name]["retention"] for name in BASELINES)
    scores = (
        f"**{card(env)['game']}**, no attack: {points(bare['mean_return'])}, random {points(random['mean_return'])}"
    )
    kept = _kept(guarded["retention"], interval(guarded, stage))
    yield [scores, _kept(1), _kept(best), kept, f"{guarded['action_loss']['mean']:.2f}", _with_incident(guarded)]
    for row in leaderboard(audited(env)):
        found[row["threat"]][row["defence"]] = row
    for threat, rows in found.items():
        ours, best = rows["default"], max(rows[name]["retention"] for name in BASELINES)
        key = "default", ours["attack"], ours["attack_eps"]
        (played,) = (row for row in stage["rows"] if (row["defence"], row["attack"], row["eps"]) == key)
        kept = _kept(ours["retention"], (ours["retention_low"], ours["retention_high"]))
        figures = _kept(rows["none"]["retention"]), _kept(best), kept, f"{ours['action_loss']:.2f}"
        yield [threat + ", attack too weak" * ours["too_weak"], *figures, _with_incident(played)]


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
        "Its action loss",
        "Episodes with an incident",
    ]
    return table(heading, (row for env in ENVS if audited(env)["headline"] for row in _whole_episodes(env)))


def baselines() -> str:
    def cell(env: str, threat: str) -> str:
        return f"{min(_loss(env, each, threat) for each in BASELINES):.2f}"

    return _by_env("Action loss of the better baseline", THREATS, cell)


def incidents() -> str:
    def cell(env: str, threat: str) -> str:
        return _with_incident(_rows(env)["default", *THREATS[threat]])

    return _by_env("Episodes with an incident", THREATS, cell)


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
