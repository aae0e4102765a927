"""The page of an audit."""

from visual_foresight.files import Header
from visual_foresight.report.pages import render

GETS_THROUGH = 0.9  # retention below this


def audit_page(audit: Header) -> str:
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


def gets_through(audit: Header) -> list[Header]:
    """The attacks and faults under which `default` loses play, the worst first. Whole games overrule the screening."""
    stages = (audit["screening"], audit["headline"] or {"rows": []})
    rows = {
        (row["eps"], row["attack"]): row for stage in stages for row in stage["rows"] if row["defence"] == "default"
    }
    losing = [row for row in rows.values() if row["retention"] is not None and row["retention"] < GETS_THROUGH]
    return sorted(losing, key=lambda row: row["retention"])
