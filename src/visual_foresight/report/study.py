"""A study's page, figures and tables, from its stored results alone."""

from pathlib import Path

from visual_foresight.core.files import Header
from visual_foresight.core.folders import write_unless_taken
from visual_foresight.report import study_tables as tables
from visual_foresight.report.pages import as_csv, figure_files, render, svg_uri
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
    files = figure_files(drawn, folder)
    files |= {folder / "tables" / f"{name}.csv": as_csv(table) for name, table in rows.items() if table}
    images, differences = {name: svg_uri(figure) for name, figure in drawn.items()}, tables.differences(study["design"])
    files[folder / PAGE] = render("study.html", study=study, tables=rows, images=images, differences=differences)
    write_unless_taken(files, overwrite)
    return {"page": str(folder / PAGE), "claims": rows["claims"]}
