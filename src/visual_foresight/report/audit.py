"""An audit's page, tables and figures, from its stored results alone."""

from pathlib import Path
from typing import Any

from visual_foresight.core.files import Header
from visual_foresight.core.folders import write_unless_taken
from visual_foresight.report import leaderboard as board
from visual_foresight.report.audit_figures import figures, title
from visual_foresight.report.pages import as_csv, figure_files, render, svg_uri

PAGE = "audit.html"
COPIED = ("defence", "attack", "eps", "mean_return", "retention", "alarm_rate", "incidents", "steps", "distinct_games")
LATEX = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"${each}$" for each in "<>|[]*"}
)


def write_audit_report(audit: Header, folder: Path, overwrite: bool = True) -> Header:
    rows, parts, drawn = board.leaderboard(audit), board.parts(audit), figures(audit)
    files, table = figure_files(drawn, folder), wide_table(audit)
    if rows:
        files |= {folder / "tables/leaderboard.csv": as_csv(rows), folder / "tables/leaderboard.tex": _as_latex(table)}
    files[folder / "tables/runs.csv"] = as_csv([_run(part, stage, row) for part in parts for stage, row in _runs(part)])
    images = {name: svg_uri(figure) for name, figure in drawn.items()}
    helpers = {"board": board, "title": title, "figure_of": figure_of}
    files[folder / PAGE] = render("audit.html", audit=audit, parts=parts, rows=rows, images=images, **helpers)
    write_unless_taken(files, overwrite)
    return {"page": str(folder / PAGE)}


def figure_of(entry: Header, by_score: bool) -> str:
    """Retention with its interval, or where the scores tell nothing, the action loss."""
    if not by_score:
        return f"{entry['action_loss']:.3f}"
    bounds = f" ({round(100 * entry['retention_low'])} to {round(100 * entry['retention_high'])})"
    return f"{round(100 * entry['retention'])}%{bounds}"


def wide_table(audit: Header) -> list[list[str]]:
    """A heading, and a row for each policy and defence, with a column for each threat."""
    rows, parts = board.leaderboard(audit), board.parts(audit)
    by_score = all(board.scores_tell(board.final_stage(part)) for part in parts)
    threats = list(dict.fromkeys(row["threat"] for row in rows))
    found: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        clean = row["clean_retention" if by_score else "clean_action_loss"]
        shown = {"No attack": "not run" if clean is None else f"{clean:.0%}" if by_score else f"{clean:.3f}"}
        is_weak = row["too_weak"] and row["defence"] == "none"
        shown[row["threat"]] = figure_of(row, by_score) + ", attack too weak" * is_weak
        found.setdefault((row["policy"], row["defence"]), {}).update(shown)
    return [
        ["Retention" if by_score else "Action loss", "No attack", *threats],
        *(
            [
                f"{policy}: " * (len(parts) > 1) + title(defence),
                *(each.get(name, "not run") for name in ("No attack", *threats)),
            ]
            for (policy, defence), each in found.items()
        ),
    ]


def _as_latex(table: list[list[str]]) -> str:
    """The table in LaTeX, for the package booktabs."""
    head, *body = (" & ".join(each.translate(LATEX) for each in row) + r" \\" for row in table)
    columns = "l" + "r" * (len(table[0]) - 1)
    rows = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *rows, r"\end{tabular}", ""])


def _runs(part: Header) -> list[tuple[str, Any]]:
    stages = {name: part[name] for name in ("headline", "screening") if part[name]}
    found = [(name, row | {"defence": key}) for name, stage in stages.items() for key, row in stage["clean"].items()]
    found += [(name, row) for name, stage in stages.items() for row in stage["rows"]]
    return found + [("sweep", row) for row in part.get("sweep", [])]


def _run(part: Header, stage: str, row: Header) -> Header:
    return {
        "policy": part["policy"],
        "stage": stage,
        **{name: row.get(name) for name in COPIED},
        "action_loss": row["action_loss"]["mean"],
        "cause": next(iter((row.get("causes") or {}).get("steps", ())), None),
        "returns": " ".join(f"{each:g}" for each in row["returns"]),
    }
