"""A study's page, figures and tables, from its stored results alone."""

import csv
import io
from pathlib import Path

from visual_foresight.files import Header
from visual_foresight.folders import write_unless_taken
from visual_foresight.report import study_tables as tables
from visual_foresight.report.pages import figure_bytes, render, svg_uri
from visual_foresight.report.study_figures import figures

PAGE = "report.html"


def write_study_report(study: Header, folder: Path, overwrite: bool = True) -> Header:
    drawn = figures(study)
    rows = {
        "claims": tables.claims_table(study),
        "detection": tables.detection_table(study),
        "recovery": tables.recovery_table(study),
        "quality": tables.quality_table(study),
    }
    files: dict[Path, bytes | str] = {
        folder / "figures" / f"{name}.{kind}": figure_bytes(figure, kind)
        for name, figure in drawn.items()
        for kind in ("svg", "pdf")
    }
    files |= {folder / "tables" / f"{name}.csv": _as_csv(table) for name, table in rows.items() if table}
    images, differences = {name: svg_uri(figure) for name, figure in drawn.items()}, tables.differences(study["design"])
    files[folder / PAGE] = render("study.html", study=study, tables=rows, images=images, differences=differences)
    write_unless_taken(files, overwrite)
    return {"page": str(folder / PAGE), "claims": rows["claims"]}


def _as_csv(table: list[Header]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()
