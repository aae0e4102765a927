"""The page of an audit."""

from copy import deepcopy

from visual_foresight.evaluation import metrics
from visual_foresight.files import Header
from visual_foresight.report.pages import render

GETS_THROUGH = 0.9  # retention below this


def audit_page(audit: Header) -> str:
    audit = _with_intervals(audit)
    final = audit["headline"] or audit["screening"]
    rows = audit["screening"]["rows"]
    grid: dict[str | None, dict[str, dict[str, Header]]] = {}
    for row in rows:
        grid.setdefault(row["eps"], {}).setdefault(row["attack"], {})[row["defence"]] = row
    defences = [
        name
        for name in ("none", "dead_band", "gray_levels", "paper", "default")
        if any(row["defence"] == name for row in rows)
    ]
    return render(
        "audit.html", audit=audit, clean=final["clean"], grid=grid, defences=defences, through=gets_through(audit)
    )


def _with_intervals(audit: Header) -> Header:
    """A copy whose intervals come from the games' scores, since older files hold ones that are too narrow."""
    audit = deepcopy(audit)
    final = audit["headline"] or audit["screening"]
    for stage in filter(None, (audit["screening"], audit["headline"])):
        clean, floor = stage["clean"]["none"], stage["clean"]["random"]
        worst = [case["worst"] for case in audit["worst"] if stage is final]
        for row in (*stage["clean"].values(), *stage["rows"], *worst):
            row["retention_interval"] = metrics.retention_interval(row["returns"], clean["returns"], floor["returns"])
        clean["retention_interval"] = floor["retention_interval"] = None  # 100% and 0% by definition
    return audit


def gets_through(audit: Header) -> list[Header]:
    """The attacks and faults under which `default` loses play, the worst first. Whole games overrule the screening."""
    stages = (audit["screening"], audit["headline"] or {"rows": []})
    rows = {
        (row["eps"], row["attack"]): row for stage in stages for row in stage["rows"] if row["defence"] == "default"
    }
    losing = [row for row in rows.values() if row["retention"] is not None and row["retention"] < GETS_THROUGH]
    return sorted(losing, key=lambda row: row["retention"])
